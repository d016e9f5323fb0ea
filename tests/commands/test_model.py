"""How `riparian model` reads its arguments. tests/kafka/test_operating.py has what it does."""

import time

import pytest

from streams.base.errors import RiparianError
from topologies.commands.model.configure import forgotten_values, values_of
from topologies.commands.model.versions import checked_tag, wanted_version

pytestmark = pytest.mark.own_kernels

NOON_MS = 1_772_366_400_000  # of 2026-03-01, UTC


@pytest.mark.parametrize(
    ("given", "values"),
    [
        (["members=20", " Alert-Rate = 1% "], {"members": 20, "alert_rate": 0.01}),
        (["RIPARIAN_IGNORE=phone, email"], {"ignore": ["email", "phone"]}),
        (["ignore=", "alert_rate=null"], {"ignore": (), "alert_rate": None}),
        (["entities=null", "members=", "delta="], {"entities": (), "members": 10, "delta": None}),
        (["date_order=", "preset=OZA"], {"date_order": None, "preset": "oza"}),
        (["label_wait_seconds=2h"], {"label_wait_seconds": 7_200}),
        (["waiting_rows=1,000,000", "explain=true"], {"waiting_rows": 10**6, "explain": 3}),
    ],
)
def test_a_setting_is_read_as_its_variable_would_be(given, values):
    assert values_of(given) == values


@pytest.mark.parametrize(
    ("given", "reason"),
    [
        (["members"], "Expected KEY=VALUE"),
        (["member=3"], "Did you mean members?"),
        (["max_leaves=0"], "^max_leaves is not valid"),
        (["broker=a:1"], "Change RIPARIAN_BROKER and restart"),
        (["ignore=a", "ignore=b"], "given twice"),
    ],
)
def test_a_wrong_setting_is_named(given, reason):
    with pytest.raises(RiparianError, match=reason):
        values_of(given)


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("12", {"wanted": 12}),
        ("v1.2", {"wanted": "v1.2"}),
        ("2026-03-01 12:00:00", {"before_ms": NOON_MS + 999}),
        ("2026-03-01T13:00+01:00", {"before_ms": NOON_MS + 999}),
        (str(NOON_MS), {"before_ms": NOON_MS + 999}),
        ("3h", {"before_ms": NOON_MS + 999}),
        ("180m ago", {"before_ms": NOON_MS + 999}),
    ],
)
def test_a_version_is_a_number_a_tag_a_time_or_an_age(text, wanted, monkeypatch):
    monkeypatch.setattr(time, "time", lambda: NOON_MS / 1_000 + 3 * 3_600)
    assert wanted_version(text) == wanted


@pytest.mark.parametrize(
    ("read", "given", "reason"),
    [
        (wanted_version, "03/04/2026", "is no tag, version or time"),
        (wanted_version, "2099-01-01", "in the future"),
        (checked_tag, "3h", "cannot be a tag"),
        (forgotten_values, ["card="], "has no value"),
        (forgotten_values, ["card=1"] * 1_001, "at most 1,000"),
    ],
)
def test_what_is_unclear_is_refused(read, given, reason):
    with pytest.raises(RiparianError, match=reason):
        read(given)
