"""A unified diff between a template and its tuned config."""

import io
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from difflib import Match, SequenceMatcher

_MOST_PAIRS_COMPARED = 1_000_000


def unified_diff(old_text: str, new_text: str, old_name: str, new_name: str) -> Iterator[str]:
    """Its lines, with their ends. There are none if the texts are the same."""
    if old_text == new_text:
        return
    # Only a line feed ends a line for `patch`.
    old, new = (io.StringIO(text, newline="\n").readlines() for text in (old_text, new_text))
    yield from (f"--- {old_name}\n", f"+++ {new_name}\n")
    for hunk in _AnchoredMatcher(old, new).get_grouped_opcodes():
        yield f"@@ -{_span(hunk[0][1], hunk[-1][2])} +{_span(hunk[0][3], hunk[-1][4])} @@\n"
        for kind, old_start, old_stop, new_start, new_stop in hunk:
            yield from _marked(" " if kind == "equal" else "-", old[old_start:old_stop])
            if kind != "equal":
                yield from _marked("+", new[new_start:new_stop])


def _span(start: int, stop: int) -> str:
    return f"{start + (start < stop)},{stop - start}"


def _marked(mark: str, lines: list[str]) -> Iterator[str]:
    for line in lines:
        if line.endswith("\n"):
            yield mark + line
        else:
            yield from (f"{mark}{line}\n", "\\ No newline at end of file\n")


class _AnchoredMatcher(SequenceMatcher[str]):
    """Lines that occur once, such as the names of features, are matched first.

    A config repeats most of its lines. On those, difflib alone either takes quadratic time or
    shows lines as changed that are not.
    """

    def __init__(self, old: list[str], new: list[str]) -> None:
        super().__init__(None, old, new)
        self._old, self._new = old, new

    def get_matching_blocks(self) -> list[Match]:
        pairs: list[tuple[int, int]] = []
        gaps = [(0, len(self._old), 0, len(self._new))]
        while gaps:
            old_start, old_stop, new_start, new_stop = gaps.pop()
            found = _anchors(self._old[old_start:old_stop], self._new[new_start:new_stop])
            old_next, new_next = old_start, new_start
            for old_at, new_at in ((old_start + old, new_start + new) for old, new in found):
                pairs.append((old_at, new_at))
                gaps.append((old_next, old_at, new_next, new_at))
                old_next, new_next = old_at + 1, new_at + 1
            if found:
                gaps.append((old_next, old_stop, new_next, new_stop))
        blocks = [Match(0, 0, 0)]
        for old_at, new_at in sorted(pairs):
            last = blocks[-1]
            if (old_at, new_at) == (last.a + last.size, last.b + last.size):
                blocks[-1] = Match(last.a, last.b, last.size + 1)
            else:
                blocks.append(Match(old_at, new_at, 1))
        return [*blocks, Match(len(self._old), len(self._new), 0)]


def _anchors(old: list[str], new: list[str]) -> list[tuple[int, int]]:
    """The places of some equal lines, rising in both."""
    if not old or not new:
        return []
    if old == new:
        return [(at, at) for at in range(len(old))]
    if unique := _unique_pairs(old, new):
        return unique
    is_large = len(old) * len(new) > _MOST_PAIRS_COMPARED
    blocks = SequenceMatcher(None, old, new, autojunk=is_large).get_matching_blocks()
    return [(each.a + at, each.b + at) for each in blocks for at in range(each.size)]


def _unique_pairs(old: list[str], new: list[str]) -> list[tuple[int, int]]:
    """The longest rising run among the lines that each side has once."""
    old_counts, new_counts = Counter(old), Counter(new)
    old_places = {line: at for at, line in enumerate(old) if old_counts[line] == 1}
    pairs = [
        (old_places[line], at)
        for at, line in enumerate(new)
        if line in old_places and new_counts[line] == 1
    ]
    ends: list[tuple[int, int]] = []  # of the best run of each length
    previous = {}
    for pair in pairs:
        length = bisect_left(ends, pair)
        previous[pair] = ends[length - 1] if length else None
        ends[length : length + 1] = [pair]
    run = ends[-1:]
    while run and (earlier := previous[run[-1]]):
        run.append(earlier)
    return run[::-1]
