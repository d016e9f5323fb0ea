import threading

import pytest

from streams.base.errors import RiparianError
from streams.files import read_ahead as module
from streams.files.read_ahead import read_ahead
from streams.files.reading import STANDARD_INPUT, Reading


@pytest.fixture
def reading(tmp_path, monkeypatch):
    monkeypatch.setattr(module, "usable_cores", lambda: 2)
    (path := tmp_path / "rows.csv").touch()
    return Reading(path)


def test_an_error_comes_after_all_the_blocks_before_it(reading):
    def blocks():
        yield from range(20)
        raise RiparianError("line 21 is bad")

    taken = []
    with pytest.raises(RiparianError, match="line 21"):
        taken.extend(read_ahead(reading, blocks()))
    assert taken == list(range(20))


def test_reading_stays_a_few_blocks_ahead_and_stops_with_its_user(reading):
    blocks = iter(range(1_000))
    ahead = read_ahead(reading, blocks)
    assert next(ahead) == 0
    ahead.close()
    assert next(blocks) < 20
    assert not [each for each in threading.enumerate() if "reading" in each.name]


def test_a_file_is_read_on_another_thread_and_a_pipe_is_not(reading):
    for each, is_own in (reading, False), (Reading(STANDARD_INPUT), True):
        [thread] = read_ahead(each, (threading.get_ident() for _ in range(1)))
        assert (thread == threading.get_ident()) is is_own
