import numpy as np
import pytest

from streams.kernels.bound import Bound, call
from streams.kernels.compiled import kernel


@kernel
def add_up(numbers, more):
    if numbers[0] < 0:
        raise ValueError
    return int(numbers.sum() * more[0]), len(numbers) + more[1]


@pytest.mark.slow
def test_a_bound_kernel_sees_its_arrays_change_and_is_chosen_by_their_types():
    floats, integers = np.array([1.5, 2.5]), np.arange(3)
    first, second = Bound(add_up, floats, (2.0, True)), Bound(add_up, integers, (2.0, False))
    assert (call(first.address), call(second.address)) == ((8, 3), (6, 3))
    floats[0] = 7.5
    assert call(first.address) == (20, 3)
    floats[0] = -1
    with pytest.raises(RuntimeError, match="has raised"):
        call(first.address)
