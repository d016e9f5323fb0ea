"""What a shard that runs in another process says of an input, and that as bytes."""

import math
import struct
from typing import Any, NamedTuple

import numpy as np
import orjson

from streams.base.arrays import Bytes, Floats, Int32s
from streams.base.errors import DataWarning
from streams.base.options import Message, Option, parts_of
from streams.events.predictions import PredictionBlock
from streams.events.public import DriftReport, Label

_LENGTH = struct.Struct("<Q")


class ShardVotes(NamedTuple):
    """All that scores need of a `PredictionBlock`. The classes are numbered by its shard."""

    labels: list[Label]
    class_names: list[str]
    predicted: Int32s
    classes_seen: Int32s
    probabilities: Floats
    alerts: Bytes
    bounds: Floats  # with no columns if there are no intervals

    @classmethod
    def of(cls, block: PredictionBlock) -> "ShardVotes":
        rows, classes = len(block.ids), int(block.classes_seen.max())
        return cls(
            block.labels[:classes],
            (block.class_names or [])[:classes],
            block.predicted,
            block.classes_seen,
            block.probabilities if block.class_names is None else block.probabilities[:, :classes],
            np.zeros(rows, np.uint8) if block.ranked is None else block.ranked["alert"],
            np.zeros((rows, 0)) if block.bounds is None else block.bounds,
        )


class Reply(NamedTuple):
    votes: list[ShardVotes]
    drifts: list[DriftReport]  # Their `rows_predicted` count from the start of the input.
    warnings: list[DataWarning]
    lines: bytes  # the prediction events, if they are wanted

    def encoded(self) -> bytes:
        """The length of a JSON header, the header, each array's bytes, and the lines."""
        arrays = [np.ascontiguousarray(array) for each in self.votes for array in each[2:]]
        header = orjson.dumps(
            [
                [[*each[:2], [(a.dtype.str, a.shape) for a in each[2:]]] for each in self.votes],
                [each.model_dump() for each in self.drifts],
                [(message_as_json(message), *rest) for message, *rest in self.warnings],
            ]
        )
        return b"".join([_LENGTH.pack(len(header)), header, *(a.data for a in arrays), self.lines])

    @classmethod
    def decoded(cls, content: bytes) -> "Reply":
        offset = _LENGTH.size + _LENGTH.unpack_from(content)[0]
        of_votes, drifts, warnings = orjson.loads(content[_LENGTH.size : offset])
        votes = []
        for labels, names, forms in of_votes:
            arrays: list[Any] = []
            for dtype, shape in forms:
                arrays.append(
                    np.frombuffer(content, dtype, math.prod(shape), offset).reshape(shape)
                )
                offset += arrays[-1].nbytes
            votes.append(ShardVotes(labels, names, *arrays))
        return cls(
            votes,
            list(map(DriftReport.model_validate, drifts)),
            [DataWarning(message_from_json(message), *rest) for message, *rest in warnings],
            content[offset:],
        )


def message_as_json(message: str) -> list[Any]:
    """With the options that it names."""
    return [part if isinstance(part, str) else tuple(part) for part in parts_of(message)]


def message_from_json(parts: list[Any]) -> str:
    return Message.of(part if isinstance(part, str) else Option(*part) for part in parts)
