"""Looking at a broker's apps, all at once and again and again. Each look reads only what is new."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Iterable, Sequence
from contextlib import asynccontextmanager
from typing import Any, Literal, NamedTuple, TypeVar

from streams.base.errors import RiparianError, listed, quoted
from topologies.kafka.batch_reader import BatchReader
from topologies.kafka.connection import Connection
from topologies.monitoring.status.app_watch import AppWatch
from topologies.monitoring.status.comparison import comparisons
from topologies.monitoring.status.history import History
from topologies.monitoring.status.model_watch import ModelWatch
from topologies.monitoring.status.models import Status
from topologies.monitoring.status.reports import MOST_RECORDS
from topologies.monitoring.status.work_watches import JobQueueWatch, KMeansWatch

MOST_NAMES = 100
MAX_MODELS_COMPARED = 12
# Of the metrics topics, shared among the models of a `status`. Reading them is most of its work.
_RECORDS_PER_STATUS = 12_000
_AGAIN_SECONDS = 0.25

Kind = Literal["models", "kmeans", "job_queues"]
Result = TypeVar("Result")

_WATCHES: dict[Kind, type[ModelWatch | KMeansWatch | JobQueueWatch]] = {
    "models": ModelWatch,
    "kmeans": KMeansWatch,
    "job_queues": JobQueueWatch,
}
# The topics that tell an app from any other program. The id of the first tells its lives apart.
_SUFFIXES: dict[Kind, tuple[str, ...]] = {
    "models": (".settings", ".sequenced", ".results"),
    "kmeans": (".kmeans.settings", ".kmeans.sequenced", ".kmeans.partitions"),
    "job_queues": (".scheduler.log", ".scheduler.snapshots"),
}


class App(NamedTuple):
    kind: Kind
    name: str

    @property
    def topics(self) -> list[str]:
        return [self.name + suffix for suffix in _SUFFIXES[self.kind]]


class Monitor:
    """Keep one. It holds no connection between calls, and raises `RiparianError`."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._watches: dict[App, tuple[str, AppWatch[Any]]] = {}  # after the id of its life
        self._turn = asyncio.Lock()

    async def status(self, names: Sequence[str] = (), is_only_look: bool = False) -> Status:
        """Of the apps with these names, or of all.

        Whether an agent is behind may show only at a later look. An only look waits to know.
        """
        async with self._reader() as reader:
            apps = found = apps_among(await reader.topics())
            names = list(dict.fromkeys(names))
            if (count := len(names or {each.name for each in found})) > MOST_NAMES:
                raise RiparianError(f"There are {count:,} names. Name up to {MOST_NAMES}.")
            if names:
                named = await _together(_named(reader, name, found) for name in names)
                apps = [app for each in named for app in each]
            watches = await self._watches_of(reader, apps, found)
            models = [each for each in watches.values() if isinstance(each, ModelWatch)]
            for model in models:
                model.most_records = min(MOST_RECORDS, _RECORDS_PER_STATUS // len(models))
            return await self._look(reader, watches, is_only_look)

    async def status_around(self, name: str, queue: str) -> Status:
        """Of those that exist: a model and then its challengers, a k-means service and a queue."""
        async with self._reader() as reader:
            found = apps_among(await reader.topics())
            wanted = App("models", name), App("kmeans", name), App("job_queues", queue)
            apps = [each for each in wanted if each in found]
            if wanted[0] in found:
                apps += await self._challengers(reader, wanted[0], found)
            return await self._look(reader, await self._watches_of(reader, apps, found), False)

    def history(self, name: str) -> History:
        """As of the last look that covered the model, and empty before that."""
        _, watch = self._watches.get(App("models", name), ("", None))
        return watch.reports.whole if isinstance(watch, ModelWatch) else History()

    @asynccontextmanager
    async def _reader(self) -> AsyncIterator[BatchReader]:
        async with self._turn, self._connection.admin() as admin:
            yield BatchReader(admin)

    async def _watches_of(
        self, reader: BatchReader, apps: list[App], found: list[App]
    ) -> dict[App, AppWatch[Any]]:
        known = {*apps, *found}
        self._watches = {app: each for app, each in self._watches.items() if app in known}
        facts = await reader.facts([app.topics[0] for app in apps])
        for app in apps:
            life = facts[app.topics[0]].id
            if app not in self._watches or self._watches[app][0] != life:
                self._watches[app] = life, _WATCHES[app.kind](app.name)
        return {app: self._watches[app][1] for app in apps}

    async def _challengers(self, reader: BatchReader, own: App, found: list[App]) -> list[App]:
        watches = await self._watches_of(reader, found, found)
        stored = {
            app: each.settings for app, each in watches.items() if isinstance(each, ModelWatch)
        }
        # Once a model's inputs are stored, they never change.
        await _together(each.catch_up(reader) for each in stored.values() if not each.inputs)
        inputs = {app: each.topics.instances for app, each in stored.items() if each.inputs}
        topic = inputs.pop(own, None)
        return [app for app, each in inputs.items() if each == topic][: MAX_MODELS_COMPARED - 1]

    async def _look(
        self, reader: BatchReader, watches: dict[App, AppWatch[Any]], is_only_look: bool
    ) -> Status:
        async def look(watch: AppWatch[Any]) -> Any:
            status = await watch.look(reader)
            while is_only_look and watch.is_undecided:
                await asyncio.sleep(_AGAIN_SECONDS)
                status = await watch.look(reader)
            return status

        status = Status(models=[], comparisons=[])
        for app, seen in zip(watches, await _together(map(look, watches.values())), strict=True):
            getattr(status, app.kind).append(seen)
        histories = {each.name: self.history(each.name) for each in status.models}
        status.comparisons = comparisons(status.models, histories)
        return status


def apps_among(topics: set[str]) -> list[App]:
    candidates = [
        App(kind, topic.removesuffix(suffixes[0]))
        for kind, suffixes in _SUFFIXES.items()
        for topic in topics
        if topic.endswith(suffixes[0])
    ]
    return sorted(each for each in candidates if topics.issuperset(each.topics))


async def _named(reader: BatchReader, name: str, found: list[App]) -> list[App]:
    if apps := [each for each in found if each.name == name]:
        return apps
    model = App("models", name)  # This user may lack the right to list it.
    if all(
        each.partitions or each.is_hidden for each in (await reader.facts(model.topics)).values()
    ):
        return [model]
    others = listed(sorted({each.name for each in found})) or "none"
    raise RiparianError(
        f"The broker has no model {quoted(name)}, and no k-means service or job queue of that "
        f"name. It has {others}."
    )


async def _together(work: Iterable[Awaitable[Result]]) -> list[Result]:
    """The first to fail ends the others."""
    tasks = [asyncio.ensure_future(each) for each in work]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
