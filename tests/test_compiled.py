import numba
import numpy as np

from streams.compiled import checked_once


class Counting:
    """A kernel that counts the calls which numba checks."""

    def __init__(self):
        self._dispatcher, self.checked = numba.njit(lambda values: values[1]), 0
        self.overloads = self._dispatcher.overloads

    def __call__(self, values):
        self.checked += 1
        return self._dispatcher(values)


def test_only_the_first_call_is_checked():
    call = checked_once(second := Counting())
    assert [call(np.arange(3.0) + each) for each in range(3)] == [1, 2, 3]
    assert second.checked == 1


def test_a_kernel_that_has_met_other_types_stays_checked():
    checked_once(second := Counting())(np.arange(3.0))
    call = checked_once(second)
    assert [call(np.arange(6.0)[::step]) for step in (2, 1, 3)] == [2, 1, 3]
    assert second.checked == 4


def test_every_call_is_checked_when_bounds_are(monkeypatch):
    call = checked_once(second := Counting())
    monkeypatch.setattr(numba.config, "BOUNDSCHECK", 1)
    monkeypatch.setenv("NUMBA_BOUNDSCHECK", "1")
    assert [call(np.arange(3.0)) for _ in range(2)] == [1, 1]
    assert second.checked == 2
