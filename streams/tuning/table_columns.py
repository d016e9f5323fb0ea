"""The columns and fixed words of a table of feature info, whatever its format."""

import re
from typing import NamedTuple

FEATURE, INFO, MESSAGE = COLUMNS = ("feature", "feature_info", "message")
DROP = "DROP IT"
NUM_STEPS, DECAY_STEPS = "__NUM_STEPS__", "__DECAY_STEPS__"


class Record(NamedTuple):
    number: int  # of its line, or of its row in Parquet
    cells: list[tuple[str, object]]  # with the names of their columns, as the file spells them
    unit: str = "line"


def column_of(heading: str) -> str:
    """Hive puts the name of the table first, as in `stats.feature`."""
    return re.sub("[ -]", "_", heading.strip().strip("\"'`").rpartition(".")[2].strip().lower())
