"""Names such as `f[1-13]`, which EasyRec reads as `f1` to `f13`."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

# As in EasyRec, the stem has no digits, and whatever follows the bracket is passed over.
_RANGE = re.compile(r"([A-Za-z_]+)\[([0-9]{1,18})-([0-9]{1,18})\]")
_MEMBER = re.compile(r"([A-Za-z_]+)(0|[1-9][0-9]{0,17})")


class NameRange(NamedTuple):
    stem: str
    numbers: range

    def names(self) -> list[str]:
        return [f"{self.stem}{number}" for number in self.numbers]

    def without(self, numbers: list[int]) -> list[str]:
        """The ranges and single names that are left. `numbers` are members, in order."""
        starts = [self.numbers.start, *(number + 1 for number in numbers)]
        return [
            f"{self.stem}{start}" if start + 1 == stop else f"{self.stem}[{start}-{stop - 1}]"
            for start, stop in zip(starts, [*numbers, self.numbers.stop], strict=True)
            if start < stop
        ]


def range_of(name: str) -> NameRange | None:
    found = _RANGE.match(name)
    return NameRange(found[1], range(int(found[2]), int(found[3]) + 1)) if found else None


class NumberedNames:
    """Tells which of some names a range covers, however long the range is."""

    def __init__(self, names: Iterable[str]) -> None:
        self._numbers: dict[str, list[int]] = defaultdict(list)
        for member in filter(None, map(_MEMBER.fullmatch, names)):
            self._numbers[member[1]].append(int(member[2]))
        for numbers in self._numbers.values():
            numbers.sort()

    def within(self, span: NameRange) -> list[int]:
        numbers, wanted = self._numbers[span.stem], span.numbers
        return numbers[bisect_left(numbers, wanted.start) : bisect_left(numbers, wanted.stop)]
