"""`riparian export`."""

import asyncio
from pathlib import Path

from streams.base.output_file import replacing
from streams.model.model_file import write_shards
from topologies.boosted_vht.replay import current_shards, saved_shards
from topologies.settings.environment import Settings


def export_model(settings: Settings, path: Path) -> None:
    with replacing(path, private=True) as output:
        saved = saved_shards(asyncio.run(current_shards(settings)))
        write_shards(saved, output)
    print(f'Saved model "{settings.model}" as {path}, after {saved.rows_predicted:,} predictions.')
