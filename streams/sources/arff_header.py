"""The attributes that an ARFF file declares, and how its values are quoted."""

import re
from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

from streams.errors import RiparianError, UnusableRecordError
from streams.sources.arff_dates import DatePattern
from streams.sources.cells import composed
from streams.sources.reading import Reading
from streams.sources.text_chunks import Chunk

_MAX_ATTRIBUTES = 1_000_000

QUOTED = r"""'(?:[^'\\\0]++|\\[^\0])*+'|"(?:[^"\\\0]++|\\[^\0])*+\""""
_BARE = r"""[^\s,{}%'"][^\s,{}%]*+"""
_DECLARATION = re.compile(rf"@(\w++)\s*+({QUOTED}|[^\s{{%]*+)\s*+(.*)")
_NOMINAL = re.compile(rf"\{{((?:{QUOTED}|{_BARE}|[\s,]++)*+)\}}\s*+(?:%.*)?", re.ASCII)
_VALUE = re.compile(f"{QUOTED}|{_BARE}", re.ASCII)
_TYPE = re.compile(rf"(\w*+)\s*+({QUOTED}|[^%]*+)")
_ESCAPE = re.compile(r"\\(u(?![dD][89a-fA-F])[0-9a-fA-F]{4}|.)")
_ESCAPED = {"n": "\n", "r": "\r", "t": "\t"}


class Kind(IntEnum):
    NUMERIC = 0
    NOMINAL = 1
    STRING = 2
    DATE = 3
    RELATIONAL = 4


_KIND_OF_WORD = {kind.name.lower(): kind for kind in Kind if kind != Kind.NOMINAL}
_KIND_OF_WORD |= dict.fromkeys(("real", "integer"), Kind.NUMERIC)


class Attribute(NamedTuple):
    name: str
    kind: Kind
    values: tuple[str, ...] = ()  # of a nominal one
    dates: DatePattern | None = None
    inner: tuple["Attribute", ...] = ()  # of a relational one


def unquoted(word: str) -> str:
    if len(word) < 2 or word[0] not in "'\"" or word[-1] != word[0]:
        return word
    return _ESCAPE.sub(_unescaped, word[1:-1])


def _unescaped(escape: re.Match[str]) -> str:
    code = escape[1]
    return chr(int(code[1:], 16) or 0xFFFD) if len(code) > 1 else _ESCAPED.get(code, code)


def read_header(reading: Reading, chunks: Iterator[Chunk]) -> tuple[list[Attribute], Chunk]:
    """Also returns what is left of the chunk in which the data starts."""
    header = _Header()
    for chunk in chunks:
        for number, line in enumerate(chunk.data.decode().split("\n"), chunk.first_line):
            try:
                if header.is_ended_by(line.strip()):
                    return list(header.attributes.values()), chunk.after(number)
            except UnusableRecordError as error:
                raise reading.error_at(number, f"{error}.") from None
    raise RiparianError(f"{reading.name} has no @data line, so it has no rows.")


class _Header:
    def __init__(self) -> None:
        self.attributes: dict[str, Attribute] = {}
        self._inner: dict[str, Attribute] | None = None  # while a relational attribute is open
        self._count = 0

    def is_ended_by(self, line: str) -> bool:
        if not line or line.startswith("%"):
            return False
        declaration = _DECLARATION.fullmatch(line)
        match declaration and (declaration[1].lower(), *declaration.groups()[1:]):
            case "relation", _, _:
                pass
            case "attribute", str(name), str(kind):
                self._add(_attribute(composed(unquoted(name).strip()), kind))
            case "end", _, _ if self._inner:
                name, outer = self.attributes.popitem()
                self.attributes[name] = outer._replace(inner=tuple(self._inner.values()))
                self._inner = None
            case "data", "", str(rest) if self._inner is None and rest[:1] in ("", "%"):
                if not self.attributes:
                    raise UnusableRecordError("no @attribute comes before @data")
                return True
            case _:
                last = "@data" if self._inner is None else "@end"
                raise UnusableRecordError(f"expected @attribute or {last}, not {line[:40]!r}")
        return False

    def _add(self, attribute: Attribute) -> None:
        attributes = self.attributes if self._inner is None else self._inner
        if attribute.name in attributes:
            raise UnusableRecordError(f'two attributes are named "{attribute.name}". Rename one')
        self._count += 1
        if self._count > _MAX_ATTRIBUTES:
            raise UnusableRecordError(f"more than {_MAX_ATTRIBUTES:,} attributes")
        attributes[attribute.name] = attribute
        if attribute.kind == Kind.RELATIONAL:
            if self._inner is not None:
                raise UnusableRecordError("a relational attribute cannot hold another")
            self._inner = {}


def _attribute(name: str, kind: str) -> Attribute:
    if name and (nominal := _NOMINAL.fullmatch(kind)):
        return Attribute(name, Kind.NOMINAL, tuple(map(unquoted, _VALUE.findall(nominal[1]))))
    found = _TYPE.match(kind)
    if not name or not found or found[1].lower() not in _KIND_OF_WORD:
        raise UnusableRecordError(
            f'attribute "{name}" has the type {kind[:40]!r}. Expected numeric, string, date, '
            "relational or values in braces; a name with spaces needs quotes"
        )
    if (known := _KIND_OF_WORD[found[1].lower()]) == Kind.DATE:
        return Attribute(name, known, dates=DatePattern(unquoted(found[2].strip())))
    return Attribute(name, known)
