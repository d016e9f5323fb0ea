from pathlib import Path

import pytest

from streams.errors import RiparianError
from topologies.settings import load_settings


@pytest.mark.parametrize(
    ("typed", "addresses"),
    [
        ("kafka-1:9092", ("kafka-1:9092",)),
        ("kafka://10.0.0.1:19092", ("10.0.0.1:19092",)),
        ("a:1, kafka://b:2;[::1]:3", ("a:1", "b:2", "[::1]:3")),
    ],
)
def test_broker_is_taken_with_or_without_a_scheme(monkeypatch, typed, addresses):
    monkeypatch.setenv("RIPARIAN_BROKER", typed)
    assert load_settings().broker == addresses


def test_roles_are_a_list_in_any_case(monkeypatch):
    assert load_settings().roles == ("ingest", "aggregator", "statistics")
    monkeypatch.setenv("RIPARIAN_ROLES", "Ingest, AGGREGATOR")
    assert load_settings().roles == ("ingest", "aggregator")


def test_flags_beat_variables_and_variables_beat_the_file(monkeypatch):
    Path("riparian.toml").write_text('seed = 1\nmembers = 1\nslices = 1\nroles = ["ingest"]')
    monkeypatch.setenv("RIPARIAN_SEED", "2")
    monkeypatch.setenv("RIPARIAN_MEMBERS", "2")
    settings = load_settings(seed=3, members=None)
    assert (settings.learner.seed, settings.learner.members, settings.slices) == (3, 2, 1)
    assert settings.roles == ("ingest",)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("BROKER", "localhost"),
        ("BROKER", "http://host:9092"),
        ("BROKER", "host:99999"),
        ("ROLES", "stats"),
        ("ROLES", ","),
        ("MODEL", "a b"),
        ("SLICES", "0"),
        ("DELTA", "nan"),
        ("WAITING_ROWS", "1,5"),
        ("WAITING_ROWS", "1.5e0"),
        ("WAITING_LEAF", "drop"),
    ],
)
def test_a_bad_variable_is_named(monkeypatch, name, value):
    monkeypatch.setenv(f"RIPARIAN_{name}", value)
    with pytest.raises(RiparianError, match=f"^RIPARIAN_{name} is not valid"):
        load_settings()


@pytest.mark.parametrize("typed", ["2500000", "2,500,000", "2_500_000", "2.5e6", " 25E+5 "])
def test_a_large_count_is_taken_as_people_type_it(monkeypatch, typed):
    monkeypatch.setenv("RIPARIAN_WAITING_ROWS", typed)
    assert load_settings().waiting_rows == 2_500_000


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("member = 3", 'has "member"'),
        ("members = 0", '"members" in'),
        ("members", "cannot be read"),
    ],
)
def test_a_bad_file_is_explained(text, message):
    Path("riparian.toml").write_text(text)
    with pytest.raises(RiparianError, match=message):
        load_settings()


def test_a_misspelt_variable_gets_a_suggestion(monkeypatch):
    for name in ("SLICE", "LABEL_WAIT", "SERVICE_HOST", "SERVICE_PORT", "PORT", "TEST_BROKER"):
        monkeypatch.setenv(f"RIPARIAN_{name}", "1")
    assert load_settings().doubts() == [
        "RIPARIAN_LABEL_WAIT is not a setting. Did you mean RIPARIAN_LABEL_WAIT_SECONDS?",
        "RIPARIAN_SLICE is not a setting. Did you mean RIPARIAN_SLICES?",
    ]


def test_a_settings_file_as_notepad_saves_it(tmp_path):
    (tmp_path / "riparian.toml").write_bytes(b'\xef\xbb\xbfroles = ["Ingest"]\r\n')
    assert load_settings().roles == ("ingest",)
