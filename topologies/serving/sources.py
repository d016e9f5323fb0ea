"""The model that is served: a file's, or the live one."""

import asyncio
from collections.abc import Collection
from typing import NamedTuple, Protocol

import numpy as np

from streams.base.errors import UnusableRecordError
from streams.events.predictions import PredictionBlock
from streams.events.rows import RowBlock
from streams.model.implicit_zeros import ImplicitZeros
from streams.model.predictor import Predictor
from streams.model.saved_model import SavedModel
from streams.model.unknown_values import no_known_column
from streams.records.settings import FieldSettings
from topologies.boosted_vht.live import LiveModel
from topologies.boosted_vht.stored_settings import FoundModel
from topologies.serving.parsing import Parser
from topologies.serving.refusals import RequestError
from topologies.settings.environment import Settings

MOST_SECONDS_BEHIND = 1.0


class Served(NamedTuple):
    """The model as it is now. That of a live one holds only until the next `await`."""

    predictor: Predictor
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

    def predict(self, block: RowBlock, first_seq: int, now_ms: int) -> PredictionBlock: ...

    async def run(self) -> None:
        """For ever, beside the requests."""


class FileSource(Source):
    """It answers as `riparian predict` does."""

    def __init__(self, name: str, saved: SavedModel, fields: FieldSettings, explain: int) -> None:
        self.name, predictor = name, Predictor(saved)
        self._served = Served(predictor, Parser(fields, predictor.is_regression), explain)
        self._zeros = ImplicitZeros(saved.settings, predictor.vocabulary, saved.arrays)
        self._columns = predictor.given_columns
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

    def predict(self, block: RowBlock, first_seq: int, now_ms: int) -> PredictionBlock:
        if block.rows > 1 or _has_a_zero(block):
            block = self._zeros.table_to_predict(block)
        return self._served.predictor.predict(block, self._served.explain, first_seq)

    async def run(self) -> None:
        await asyncio.Future()


class LiveSource(Source):
    """It answers as the model would if the row were produced now, and came next."""

    def __init__(self, settings: Settings) -> None:
        self.name, self._settings, self._live = settings.model, settings, LiveModel(settings)
        self._served: Served | None = None
        self._changes = -1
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
        if served and self._changes == live.changes:
            return served
        read_by = live.found, (ignore := aggregator.operations.configuration.ignore)
        if served and read_by == self._read_by:
            parser = served.parser
        else:
            fields = fields_of(live.found, self._settings, ignore)
            parser = Parser(fields, aggregator.settings.is_regression)
        self._served = Served(Predictor(aggregator), parser, aggregator.explain)
        self._changes, self._read_by = live.changes, read_by
        return self._served

    def check_columns(self, names: Collection[str]) -> None:
        """It may be about to learn new ones."""

    def predict(self, block: RowBlock, first_seq: int, now_ms: int) -> PredictionBlock:
        served, aggregator = self.current(), self._live.aggregator
        if aggregator and not aggregator.settings.time_field:  # Kafka's timestamp is its time.
            block = block._replace(times=np.full(block.rows, float(now_ms)))
        return served.predictor.predict(block, served.explain, first_seq)

    async def run(self) -> None:
        await self._live.run()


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
