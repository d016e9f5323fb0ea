"""The short ways for one row give what the general ones give."""

import random

import numpy as np
import pytest

from streams.base.errors import Warnings
from streams.events.editing import cells_of
from streams.model.encoder import FeatureEncoder
from streams.model.single_row import encoded_alone
from streams.trees.settings import LearnerSettings
from streams.values.packing import pack_rows

ORDINARY = [
    *(1_700_000_000, 1_700_006_399.999_999_6, 1_700_006_399.999_995, 1_700_000_000_123),
    *("1700000000", "card-17", "3f2a1bcd-12ab-4c3d-9e8f-001122334455", "é", "a b", None),
    *("2024-02-29", "1969-12-31 23:59:59", "2026-01-31T23:30:00.1234567Z"),
    *("2026-01-31T00:30:00-08:00", "9999-12-31T23:59:59.5+05:30", "1000-01-01T00:00:00"),
]
ODD = [
    *(0, -1.5, True, 20260131, 202601311330, 4_111_111_111_111_111, 2**60, 10**400, 1e300, 5e9),
    *("01234", "1e5", "NA", "inf", "true", " x ", "1.50", "-0", "12345678901234567890", "\tx", "."),
    *("2023-02-29", "2026-01-31T24:00:00", "2026-01-31T10:00:60", "2026-01-31Z", "2026-01-31.5"),
    *("31/01/2026", "3 May 2026", "10:30", "20260131T103000", "2026-01-31\n", "x" * 200 + "10:30"),
]


@pytest.mark.slow
@pytest.mark.parametrize("first_time", ["2026-01-01", 20260101, 1_700_000_000])
def test_a_row_is_encoded_as_by_the_encoder_or_else_declined(first_time):
    settings = LearnerSettings(time_field="time", timestamps=["seen"], categorical=["zip"])
    rng, names = random.Random(0), ["time", "seen", "zip", "other"]
    alone = [{name: value} for name in names for value in ORDINARY + ODD]
    mixed = [{name: rng.choice(ORDINARY) for name in names} for _ in range(60)]
    first = pack_rows([0], [0], [{"time": first_time}], [None])
    for row in [*alone, *mixed, {}, {"time": "2024-02-29", "time.hour": 3}]:
        encoder, block = FeatureEncoder(settings, Warnings()), pack_rows([0], [0], [row], [None])
        if type(first_time) is int:
            encoder.take(first)
        short = encoded_alone(block, encoder._is_code, encoder._is_epoch, encoder._time)
        if short is None:
            assert row not in mixed or first_time == 20260101, row
            continue
        general = encoder.take(block)
        assert cells_of(short) == cells_of(general), row
        assert np.array_equal(short.times, general.times, equal_nan=True), row


def test_a_value_is_packed_alone_as_among_many():
    for value in ORDINARY + ODD:
        alone, many = (
            pack_rows(range(n), [0] * n, [{"a": value}] * n, [None] * n) for n in (1, 300)
        )
        assert cells_of(alone) == cells_of(many), value
