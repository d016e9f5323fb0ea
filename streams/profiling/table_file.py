"""Writing the table in the format that its name asks for."""

import csv
import io
import json
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from streams.errors import RiparianError
from streams.profiling.table import TableRow

Encoder = Callable[[Sequence[TableRow]], bytes]

_FORMULA_STARTS = ("=", "+", "-", "@")
_OTHER_FORMATS = {".gz", ".bz2", ".xz", ".zst", ".lz4", ".zip", ".xlsx", ".xls", ".npy"}
_OTHER_FORMATS |= {".arff", ".libsvm", ".svm", ".svmlight"}


def encoder_for(path: Path) -> Encoder:
    suffix = path.suffix.lower()
    if suffix in _OTHER_FORMATS:
        raise RiparianError(
            f"The table cannot be written as {path.suffix}. "
            "End its name in .csv, .tsv, .jsonl or .parquet."
        )
    if suffix in (".jsonl", ".ndjson", ".json"):
        return _json_lines
    if suffix in (".parquet", ".pq", ".parq"):
        return _parquet
    return partial(_csv, delimiter="\t" if suffix == ".tsv" else ",")


def _records(rows: Sequence[TableRow]) -> list[dict[str, str]]:
    return [row._asdict() | {"feature_info": json.dumps(row.feature_info)} for row in rows]


def _csv(rows: Sequence[TableRow], delimiter: str) -> bytes:
    text = io.StringIO()
    writer = csv.DictWriter(text, TableRow._fields, delimiter=delimiter)
    writer.writeheader()
    writer.writerows(_records([row._replace(feature=_as_text(row.feature)) for row in rows]))
    return text.getvalue().encode()


def _as_text(name: str) -> str:
    """A spreadsheet would run it as a formula."""
    return f"'{name}" if name.startswith(_FORMULA_STARTS) else name


def _json_lines(rows: Sequence[TableRow]) -> bytes:
    return "".join(f"{json.dumps(record)}\n" for record in _records(rows)).encode()


def _parquet(rows: Sequence[TableRow]) -> bytes:
    content = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(_records(rows)), content)
    return content.getvalue()
