"""`riparian serve`."""

import asyncio
import gc
import logging
from pathlib import Path

from streams.model.model_file import load_shards
from streams.model.saved_model import SavedShards
from topologies.boosted_vht.stored_settings import find_model
from topologies.commands.terminal import warn
from topologies.serving.access import Access
from topologies.serving.recorder import Recorder
from topologies.serving.server import serve
from topologies.serving.sources import FileSource, LiveSource, Source, fields_of
from topologies.settings.environment import Settings


class _Terminal(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        for line in self.format(record).splitlines():
            warn(line)


def serve_model(
    path: Path | None, settings: Settings, access: Access, port: int, records: bool
) -> None:
    log = logging.getLogger("riparian")
    log.addHandler(_Terminal())
    log.setLevel(logging.INFO)
    gc.freeze()  # A collection that went through all modules would hold up requests.
    asyncio.run(_serve(path, settings, access, port, records))


async def _serve(
    path: Path | None, settings: Settings, access: Access, port: int, records: bool
) -> None:
    saved = _loaded(path, settings) if path else None
    found = await find_model(settings) if records else None
    source: Source
    if path and saved:
        # What it records must be of the form that the model's topic has. The file may need a
        # column that this model ignores.
        fields = fields_of(found, settings, settings.ignore) if found else settings.fields
        name = settings.model if "model" in settings.model_fields_set else path.stem
        source = FileSource(name, saved, fields, settings.explain)
    else:
        source = LiveSource(settings)
    await serve(source, Recorder(found) if found else None, access, port)


def _loaded(path: Path, settings: Settings) -> SavedShards:
    saved = load_shards(path)
    is_given = "interval" in settings.model_fields_set
    return saved.with_each(interval=settings.interval) if is_given else saved
