"""Numbers as spreadsheets write them, such as `1.234,5` and `(12.50)`, respelled plainly."""

import pyarrow as pa
import pyarrow.compute as pc

from streams.sources.cells import NUMBER

_NUMBERLIKE = r"^[^\pL]*\p{Nd}[^\pL]*([eE][+-]?[0-9]+)?$"
_SIGNS_AND_SYMBOLS = [
    ("\u2212", "-"),
    (r"\s*[\p{Sc}%]\s*", ""),
    (r"^\((.*)\)$", r"-\1"),
    (r"^([^-]*)-$", r"-\1"),
]
_ADDRESS = r"^([12][0-9][0-9]|[0-9]{1,2})(\.[12][0-9][0-9]){3}$"
_GROUP_MARKS = {".": "[, ']", ",": "[. ']"}
_PATTERNS = {
    mark: rf"^[+-]?(([0-9]+|[1-9][0-9]{{0,2}}({groups}[0-9]{{3}})+)([{mark}][0-9]*)?"
    rf"|[{mark}][0-9]+)([eE][+-]?[0-9]+)?$"
    for mark, groups in _GROUP_MARKS.items()
}


class UnclearNumberError(Exception):
    def __init__(self, index: int, text: str) -> None:
        super().__init__(
            f'the number "{text}", whose mark may be a decimal one or part thousands. '
            'Pass --decimal "." or --decimal ",".'
        )
        self.index = index


class NumberSpelling:
    """One file's spelling. Its decimal mark is settled by the first block that shows one."""

    def __init__(self, decimal: str | None, separator: str) -> None:
        self._separator = separator
        self.decimal = decimal

    def respell(self, strings: pa.Array) -> pa.Array:
        if len(strings := pc.utf8_trim_whitespace(strings)) == 0:
            return strings
        if self.decimal == ".":
            suspects = pc.invert(pc.match_substring_regex(strings, NUMBER))
            numberlike = pc.match_substring_regex(strings.filter(suspects), _NUMBERLIKE)
            suspects = pc.replace_with_mask(suspects, suspects, numberlike)
        else:
            suspects = pc.match_substring_regex(strings, _NUMBERLIKE)
        originals = strings.filter(suspects)
        if len(originals) == 0:
            return strings

        cleaned = pc.utf8_normalize(originals, "NFKC")
        for pattern, replacement in _SIGNS_AND_SYMBOLS:
            cleaned = pc.replace_substring_regex(cleaned, pattern, replacement)
        self.decimal = self.decimal or self._find_decimal_mark(cleaned, suspects)
        mark = self.decimal or "."
        plain = pc.replace_substring(
            pc.replace_substring_regex(cleaned, _GROUP_MARKS[mark], ""), mark, "."
        )
        is_number = pc.match_substring_regex(cleaned, _PATTERNS[mark])
        return pc.replace_with_mask(strings, suspects, pc.if_else(is_number, plain, originals))

    def _find_decimal_mark(self, strings: pa.Array, places: pa.Array) -> str | None:
        with_point, with_comma = (pc.match_substring_regex(strings, _PATTERNS[m]) for m in ".,")
        # Addresses such as 192.168.100.200 say nothing of the decimal mark.
        with_comma = pc.and_not(with_comma, pc.match_substring_regex(strings, _ADDRESS))
        only_point = pc.and_not(with_point, with_comma).true_count
        only_comma = pc.and_not(with_comma, with_point).true_count
        if only_point or only_comma:
            return "," if only_comma > only_point else "."
        # Decimal commas go with semicolons, so elsewhere 1.234 is taken as it stands.
        doubtful = pc.match_substring_regex(strings, "[.,]" if self._separator == ";" else ",")
        if (first := pc.index(pc.and_(with_point, doubtful), True).as_py()) >= 0:
            raise UnclearNumberError(pc.indices_nonzero(places)[first].as_py(), str(strings[first]))
        return None
