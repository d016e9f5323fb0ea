"""A parent's state on its way to a new shard, in pieces that fit a message."""

import zlib
from collections import defaultdict

from streams.base.arrays import Bytes
from streams.base.state import State, under
from streams.events.codec import in_pieces
from streams.events.shards import Inheritance


def pieces_of(state: State) -> list[Inheritance]:
    settled = {
        f"settled.{at}.{name}": array
        for at, part in enumerate(state.settled.values())
        for name, array in part.items()
    }
    facts = state.facts | {"settled": list(state.settled)}
    content = State(facts, state.arrays | settled, {}).packed()
    checksum, pieces = zlib.crc32(content), in_pieces(content)
    return [Inheritance(checksum, at, len(pieces), each) for at, each in enumerate(pieces)]


class Heir:
    """A parent that crashes sends all again, so it goes by the first copy that is whole."""

    def __init__(self) -> None:
        self._copies: dict[int, dict[int, Bytes]] = defaultdict(dict)
        self._whole: dict[int, Bytes] = {}

    @property
    def has_all(self) -> bool:
        return bool(self._whole)

    def add(self, piece: Inheritance) -> None:
        copy = self._copies[piece.checksum]
        copy[piece.number] = piece.content
        if len(copy) == piece.pieces and not self._whole:
            self._whole = copy

    def state(self) -> State:
        state = State.unpacked(b"".join(self._whole[at].data for at in sorted(self._whole)), {})
        names = enumerate(state.facts["settled"])
        settled = {name: under(f"settled.{at}", state.arrays) for at, name in names}
        return state.without("settled")._replace(settled=settled)
