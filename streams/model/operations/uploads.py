"""Model files on their way to a command, which come through the log in pieces."""

from streams.base.state import Arrays, State
from streams.events.commands import FilePiece
from streams.store.store import Store

# A sender may have been killed half way, so the oldest makes room.
_MOST_AT_ONCE = 2


class Uploads:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._pieces: dict[str, list[Arrays]] = {}  # by command

    def add(self, piece: FilePiece) -> None:
        if piece.number == 0 and piece.command_id not in self._pieces:
            self._pieces[piece.command_id] = []
            self._pieces = dict(list(self._pieces.items())[-_MOST_AT_ONCE:])
        pieces = self._pieces.get(piece.command_id)
        if pieces is not None and piece.number == len(pieces):
            pieces.append(self._store.settled({"content": piece.content}))

    def take(self, command_id: str) -> bytes:
        return b"".join(each["content"].data for each in self._pieces.pop(command_id, []))

    def clear(self) -> None:
        self._pieces = {}

    def snapshot(self) -> State:
        settled = {
            f"{id_}-{at}": piece
            for id_, pieces in self._pieces.items()
            for at, piece in enumerate(pieces)
        }
        return State({id_: len(pieces) for id_, pieces in self._pieces.items()}, {}, settled)

    def restore(self, state: State) -> None:
        self._pieces = {
            id_: [self._store.settled(state.settled[f"{id_}-{at}"]) for at in range(count)]
            for id_, count in state.facts.items()
        }
