"""Running streams through the processors."""

import json
import re
from typing import NamedTuple

import numpy as np
import pytest

from streams.events.codec import decode, encode
from streams.events.predictions import PredictionBlock
from streams.model.aggregator import Aggregator
from streams.model.embedded import EmbeddedModel
from streams.records.ingest import Ingest
from streams.records.settings import FieldSettings
from streams.trees.learner import ForEverySlice, ForOneSlice
from streams.trees.settings import LearnerSettings
from streams.trees.statistics import LocalStatistics
from streams.values.packing import pack_rows
from tests.support.data import mixed_stream, numeric_stream

# Trees of the oza preset that grow within a few thousand rows.
EAGER = {"preset": "oza", "grace_period": 50, "delta": 0.01, "tie_threshold": 0.15}


class Record(NamedTuple):
    offset: int
    key: bytes | None
    value: bytes | None
    timestamp: int = 0
    headers: tuple[tuple[str, bytes | None], ...] = ()


def ingest_all(records, source=0, schemas=None, **fields):
    sources = np.full(len(records), source, np.int32)
    ingest = Ingest("m.instances", "m.labels", False, FieldSettings(**fields), schemas)
    return list(ingest.encoded(sources, records))


def blocks_of(stream, batch_size=4096):
    """Of (features, label) pairs, or of triples with a weight."""
    blocks = []
    for start in range(0, len(stream), batch_size):
        columns = zip(*stream[start : start + batch_size], strict=True)
        numbers = list(range(start, start + len(stream[start : start + batch_size])))
        blocks.append(pack_rows(numbers, numbers, *columns))
    return blocks


def lines_of(outputs):
    return [
        line for each in outputs if isinstance(each, PredictionBlock) for line in each.to_json()
    ]


def untimed(lines):
    """For comparing with rows that had other Kafka timestamps, or none."""
    return [re.sub(rb',"event_time_ms":\d+', b"", line, count=1) for line in lines]


def trained(stream, slices=1, **settings):
    model = EmbeddedModel(LearnerSettings(**settings), slices)
    list(model.run(blocks_of(stream)))
    return model


def prediction_lines(stream, slices=1, batch_size=4096, explain=0, **settings):
    model = EmbeddedModel(LearnerSettings(**settings), slices, explain=explain)
    return lines_of(model.run(blocks_of(stream, batch_size)))


def predictions(stream, **settings):
    return [json.loads(line) for line in prediction_lines(stream, **settings)]


def accuracy(stream, last, **settings):
    pairs = list(zip(predictions(stream, **settings), stream, strict=True))[-last:]
    return sum(event["prediction"] == label for event, (_, label) in pairs) / last


class Transcript:
    """Every event of a run, each of which has been through the codec."""

    def __init__(self, blocks, settings, slices):
        self.aggregator = Aggregator(settings, slices)
        self.statistics = [LocalStatistics(index, slices) for index in range(slices)]
        self.outputs = []
        self.inputs = [[] for _ in range(slices)]  # of each statistics processor
        self.answers = []
        for block in blocks:
            delivered = len(self.answers)
            self._route(self.aggregator.process(block))
            while delivered < len(self.answers):
                delivered += 1
                self._route(self.aggregator.process(self.answers[delivered - 1]))
        self._route(self.aggregator.learner.flush())

    def _route(self, outputs):
        for output in outputs:
            self.outputs.append(output)
            for index, statistics in enumerate(self.statistics):
                is_own_slice = isinstance(output, ForOneSlice) and output.slice == index
                if is_own_slice or isinstance(output, ForEverySlice):
                    self.inputs[index].append(decode(encode(output)))
                    answers = statistics.process(self.inputs[index][-1])
                    self.answers += [decode(encode(answer)) for answer in answers]


def behaviour_of(saved):
    """What a saved model goes on to predict. Two files of one model may differ in spare room."""
    stream = (numeric_stream if saved.settings.task == "regression" else mixed_stream)(600, seed=99)
    return lines_of(EmbeddedModel(saved, 1).run(blocks_of(stream)))


def assert_go_on_alike(lines, expected_lines):
    """A later algorithm has all that the earlier one knew, but learns on in its own way."""

    def numbers(line):
        event = json.loads(line)
        return (
            [*event["probabilities"].values()]
            if "probabilities" in event
            else [event["prediction"]]
        )

    pairs = zip(lines, expected_lines, strict=True)
    ours, theirs = np.hstack([(numbers(line), numbers(expected)) for line, expected in pairs])
    assert np.abs(ours - theirs).mean() < 0.1 * theirs.std()


def assert_nearly_equal(lines, expected_lines):
    """Another maths library may round the last digits of a prediction otherwise."""
    for line, expected in zip(lines, expected_lines, strict=True):
        event = json.loads(line)
        if b'"model_version"' not in expected:  # Format 1 had neither.
            assert event.pop("model_version") == 0
            event.pop("event_time_ms", None)
        assert event == json.loads(
            expected, parse_float=lambda text: pytest.approx(float(text), rel=1e-4)
        )
