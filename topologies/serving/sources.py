"""The model that is served: a file's, or the live one."""

import asyncio
from collections.abc import Callable, Collection
from typing import NamedTuple, Protocol

import numpy as np

from streams.base.arrays import Int64s
from streams.base.errors import UnusableRecordError
from streams.events.predictions import PredictionBlock
from streams.events.rows import RowBlock
from streams.model.aggregator import Aggregator
from streams.model.implicit_zeros import ImplicitZeros
from streams.model.predictor import Predictor
from streams.model.saved_model import SavedShards
from streams.model.shards.merging import in_row_order
from streams.model.unknown_values import no_known_column
from streams.records.routing import Router
from streams.records.settings import FieldSettings
from topologies.boosted_vht.live import LiveModel
from topologies.boosted_vht.stored_settings import FoundModel
from topologies.serving.parsing import Parser
from topologies.serving.refusals import RequestError
from topologies.settings.environment import Settings

MOST_SECONDS_BEHIND = 1.0


class Served(NamedTuple):
    """The model as it is now. That of a live one holds only until the next `await`."""

    predictor: Predictor  # of the shard that knows the most columns, since one may have had no rows
    parser: Parser
    explain: int


class Source(Protocol):
    name: str

    @property
    def seconds_behind(self) -> float | None:
        """None for a file."""

    @property
    def problem(self) -> str | None:
        """Why it is not ready."""

    def current(self) -> Served:
        """Raises a `RequestError` until there is a model."""

    def check_columns(self, names: Collection[str]) -> None:
        """Of one row. Raises an `UnusableRecordError`."""

    def predict(self, block: RowBlock, first_seq: int, now_ms: int) -> list[bytes]:
        """The prediction events."""

    async def run(self) -> None:
        """For ever, beside the requests."""


class FileSource(Source):
    """It answers as `riparian predict` does."""

    def __init__(self, name: str, saved: SavedShards, fields: FieldSettings, explain: int) -> None:
        self.name, self._router = name, Router(saved.layout)
        self._predictors = list(map(Predictor, saved.models))
        predictor = max(self._predictors, key=_known_columns)
        self._served = Served(predictor, Parser(fields, predictor.is_regression), explain)
        for each in self._predictors:
            each.expect_single_rows()
        self._zeros = [
            ImplicitZeros(model.settings, each.vocabulary, model.arrays)
            for model, each in zip(saved.models, self._predictors, strict=True)
        ]
        self._columns = [*{name: 0 for each in self._predictors for name in each.given_columns}]
        # A time becomes columns such as `time.hour`.
        self._known = {*self._columns, *(each.rpartition(".")[0] for each in self._columns)}

    @property
    def seconds_behind(self) -> None:
        return None

    @property
    def problem(self) -> None:
        return None

    def current(self) -> Served:
        return self._served

    def check_columns(self, names: Collection[str]) -> None:
        if names and self._known and self._known.isdisjoint(names):
            raise UnusableRecordError(no_known_column("it", self._columns))

    def predict(self, block: RowBlock, first_seq: int, now_ms: int) -> list[bytes]:
        if self._router.layout.count == 1:
            return self._predict(0, block, first_seq).to_json()
        return _events_of(block, self._router.owners(block), self._predict, first_seq)

    def _predict(self, shard: int, block: RowBlock, first_seq: int) -> PredictionBlock:
        if block.rows > 1 or _has_a_zero(block):
            block = self._zeros[shard].table_to_predict(block)
        return self._predictors[shard].predict(block, self._served.explain, first_seq)

    async def run(self) -> None:
        await asyncio.Future()


class LiveSource(Source):
    """It answers as the model would if the row were produced now, and came next."""

    def __init__(self, settings: Settings) -> None:
        self.name, self._settings, self._live = settings.model, settings, LiveModel(settings)
        self._served: Served | None = None
        self._predictors: dict[int, tuple[int, Predictor]] = {}  # each after its shard's changes
        self._read_by: object = None  # what the parser of `_served` was made from

    @property
    def seconds_behind(self) -> float:
        return self._live.seconds_behind

    @property
    def problem(self) -> str | None:
        if self._live.aggregator is None:
            return "the server has yet to catch up with the model"
        if (seconds := self.seconds_behind) > MOST_SECONDS_BEHIND:
            return f"the server was last level with the model {seconds:,.1f} s ago"
        return None

    def current(self) -> Served:
        live, served = self._live, self._served
        if (aggregator := live.aggregator) is None:
            raise RequestError(503, "not_ready", str(self.problem))
        shards = live.aggregators
        predictor = self._predictor(max(shards, key=lambda at: _known_columns(shards[at])))
        read_by = live.found, (ignore := aggregator.operations.configuration.ignore)
        if served and read_by == self._read_by:
            parser = served.parser
        else:
            fields = fields_of(live.found, self._settings, ignore)
            parser = Parser(fields, aggregator.settings.is_regression)
        self._served = Served(predictor, parser, aggregator.explain)
        self._read_by = read_by
        return self._served

    def check_columns(self, names: Collection[str]) -> None:
        """It may be about to learn new ones."""

    def predict(self, block: RowBlock, first_seq: int, now_ms: int) -> list[bytes]:
        served, aggregator = self.current(), self._live.aggregator
        assert aggregator
        if not aggregator.settings.time_field:  # Kafka's timestamp is its time.
            block = block._replace(times=np.full(block.rows, float(now_ms)))
        if aggregator.layout.count == 1:
            return served.predictor.predict(block, served.explain, first_seq).to_json()

        def predict(shard: int, rows: RowBlock, seq: int) -> PredictionBlock:
            return self._predictor(shard).predict(rows, served.explain, seq)

        return _events_of(block, self._live.answerers(block), predict, first_seq)

    async def run(self) -> None:
        await self._live.run()

    def _predictor(self, shard: int) -> Predictor:
        changes = self._live.changes[shard]
        if shard not in self._predictors or self._predictors[shard][0] != changes:
            self._predictors[shard] = changes, Predictor(self._live.aggregators[shard])
        return self._predictors[shard][1]


def _known_columns(model: Predictor | Aggregator) -> int:
    return len(model.vocabulary.column_names)


def _events_of(
    block: RowBlock,
    shards: Int64s,
    predict: Callable[[int, RowBlock, int], PredictionBlock],
    first_seq: int,
) -> list[bytes]:
    """`shards` has each row's. As with no shards, `seq` is the row's place."""
    parts = []
    for shard in set(shards.tolist()):
        rows = np.flatnonzero(shards == shard)
        events = predict(shard, block.subset(rows), 0)._replace(shard=shard).to_json()
        # Only the id comes earlier, and a quote in that is escaped.
        for at, seq in enumerate((first_seq + rows).tolist()):
            events[at] = events[at].replace(b',"seq":%d' % at, b',"seq":%d' % seq, 1)
        parts.append((rows, events))
    return in_row_order(parts, block.rows)


def _has_a_zero(row: RowBlock) -> bool:
    """Most have none, and finding that out with arrays would be a tenth of a request's work."""
    cells = zip(row.cell_feature.tolist(), row.cell_number.tolist(), strict=True)
    return any(number == 0 and row.texts[at] is None for at, number in cells)


def fields_of(
    found: FoundModel, settings: Settings, configured_ignore: tuple[str, ...] | None
) -> FieldSettings:
    """What a command has set comes first, then the server's settings, then the model's first."""
    given = settings.model_dump(include=settings.model_fields_set & {*FieldSettings.model_fields})
    if configured_ignore is not None:
        given["ignore"] = configured_ignore
    return found.fields.model_copy(update=given)
