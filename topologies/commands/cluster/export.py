"""`riparian export`."""

import asyncio
from pathlib import Path

from streams.base.output_file import replacing
from streams.model.model_file import write_model
from topologies.boosted_vht.replay import current_model
from topologies.settings.environment import Settings


def export_model(settings: Settings, path: Path) -> None:
    with replacing(path, private=True) as output:
        saved = asyncio.run(current_model(settings)).saved()
        write_model(saved, output)
    print(f'Saved model "{settings.model}" as {path}, after {saved.rows_predicted:,} predictions.')
