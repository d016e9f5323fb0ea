"""Who may ask a server."""

import logging
import socket

import pytest

from streams.base.errors import RiparianError
from tests.support.serving import classifier, serving
from topologies.serving.access import Access
from topologies.settings.environment import load_settings

ROW, TOKEN = {"features": {"x": 1}}, "correct-horse-battery"


@pytest.mark.parametrize("address", ["0.0.0.0", "::", "", "192.0.2.1", "models.example"])
def test_beyond_loopback_a_token_is_needed(address):
    with pytest.raises(RiparianError, match="RIPARIAN_SERVE_TOKEN"):
        Access(address, None, None)


def test_with_a_token_only_probes_need_none(caplog):
    caplog.set_level(logging.DEBUG)
    with serving(classifier(), TOKEN) as client:
        for wrong in ("", TOKEN, f"Basic {TOKEN}", f"Bearer {TOKEN}x", "Bearer \xe9", "Bearer"):
            assert client.ask("/predict", ROW, Authorization=wrong)[0] == 401
        for path in ("/metrics", "/openapi.json", "/v2/models/m", "/other"):
            assert client.ask(path)[0] == 401
        assert client.ask("/v2/health/ready") == (200, {"ready": True})
        assert client.predict(ROW, Authorization=f"bearer {TOKEN}")["prediction"]
        paths = client.ask("/openapi.json", Authorization=f"Bearer {TOKEN}")[1]["paths"]
        assert paths["/predict"]["post"]["security"] == [{"token": []}]

        host, port = client.address.split(":")
        with socket.create_connection((host, int(port)), timeout=10) as connection:
            connection.sendall(f"GET /v2 HTTP/1.1\r\nAuthorization : {TOKEN}\r\n\r\n".encode())
            assert b" 400 " in connection.recv(20)
    assert TOKEN not in caplog.text


def test_a_token_that_fits_no_header_is_refused_unquoted(monkeypatch):
    monkeypatch.setenv("RIPARIAN_SERVE_TOKEN", f"{TOKEN}\n")
    assert load_settings().serve_token.get_secret_value() == TOKEN
    monkeypatch.setenv("RIPARIAN_SERVE_TOKEN", f"{TOKEN} staple")
    with pytest.raises(RiparianError, match="RIPARIAN_SERVE_TOKEN is not valid") as raised:
        load_settings()
    assert TOKEN not in str(raised.value)


def test_a_web_page_can_neither_post_nor_read():
    with serving(classifier(), public_name="models.example") as client:
        for origin in ("https://shop.example", "null", client.url):
            status, problem = client.ask("/predict", ROW, Origin=origin, Content_Type="text/plain")
            assert (status, problem["kind"]) == (403, "cross_site")
        assert client.ask("/metrics", Host="rebound.example")[1]["kind"] == "bad_host"
        assert client.metric("rows_total") == 0
        assert client.predict(ROW, Host="models.example") == client.predict(ROW, Host="localhost")
