"""Protobuf text format as a tree that holds every character, so that it prints as it was read."""

from collections.abc import Iterator
from dataclasses import dataclass, field


class ConfigError(Exception):
    """The caller adds the name of the file."""

    def __init__(self, line: int, problem: str) -> None:
        self.line = line
        self.problem = problem


@dataclass(eq=False, slots=True)
class Entry:
    """A field, or an item of a list. An item has the name of its field, which is not printed."""

    holder: "Block"
    line: int  # in the template; a new entry has that of its neighbour
    before: str  # whole lines of comments or blanks, and then the indentation
    name: str
    colon: str  # all between the name and the value
    value: "str | Block"  # a scalar as it is spelled
    separator: str = ""  # a comma or semicolon, with any space before it
    after: str = ""  # the rest of the line and its end, unless another token is on it

    @property
    def block(self) -> "Block":
        if isinstance(self.value, str):
            raise ConfigError(self.line, f"{self.name} takes a block. Write {self.name} {{ ... }}.")
        return self.value

    @property
    def spelling(self) -> str:
        if isinstance(self.value, Block):
            raise ConfigError(self.line, f"{self.name} takes a value. Write {self.name}: VALUE.")
        return self.value


@dataclass(eq=False, slots=True)
class Block:
    """A message in {} or <>, a list in [], or with no brackets the whole config."""

    owner: Entry | None
    opener: str
    after_opener: str = ""  # as `Entry.after`
    entries: list[Entry] = field(default_factory=list)
    before_closer: str = ""  # as `Entry.before`
    closer: str = ""

    @property
    def is_list(self) -> bool:
        return self.opener == "["

    def all(self, name: str, *inner_names: str) -> list[Entry]:
        """The values at a path, in order, whether they are in lists or in repeated fields."""
        found = [value for entry in self.entries if entry.name == name for value in _values(entry)]
        if inner_names:
            return [inner for entry in found for inner in entry.block.all(*inner_names)]
        return found

    def last(self, *path: str) -> Entry | None:
        """Of a field that is given twice and holds one value, the last counts."""
        return next(reversed(self.all(*path)), None)

    def walk(self) -> Iterator[Entry]:
        """The values at every depth."""
        for entry in self.entries:
            for value in _values(entry):
                yield value
                if isinstance(value.value, Block):
                    yield from value.value.walk()

    def text(self) -> str:
        pieces = [self.opener, self.after_opener]
        for entry in self.entries:
            value = entry.value if isinstance(entry.value, str) else entry.value.text()
            name = "" if self.is_list else entry.name
            pieces += entry.before, name, entry.colon, value, entry.separator, entry.after
        return "".join([*pieces, self.before_closer, self.closer])


@dataclass(frozen=True)
class Config:
    """Its tree has no byte order mark and ends in a newline, which spares the edits two cases."""

    root: Block
    byte_order_mark: str
    added_newline: str

    def text(self) -> str:
        return self.byte_order_mark + self.root.text().removesuffix(self.added_newline)


def _values(entry: Entry) -> list[Entry]:
    is_list = isinstance(entry.value, Block) and entry.value.is_list
    return entry.block.entries if is_list else [entry]
