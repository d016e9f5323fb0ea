"""What every file reader is told, and how it opens its file."""

import codecs
import difflib
import io
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import pyarrow as pa

from streams.errors import RiparianError


@dataclass(frozen=True)
class Reading:
    path: Path
    target: str | None = None  # the last column, if not given
    labelled: bool = True
    encoding: str = "utf-8"
    decimal: Literal[".", ","] | None = None
    header_line: int | None = None
    keep_ids: bool = False  # those of instance events, rather than row numbers
    weight: str | None = None  # the column that holds weights
    is_regression: bool = False

    @property
    def is_gzipped(self) -> bool:
        return self.path.suffix.lower() == ".gz"

    @property
    def format_suffix(self) -> str:
        return Path(self.path.stem if self.is_gzipped else self.path.name).suffix.lower()

    def open_raw(self) -> pa.NativeFile:
        return pa.OSFile(str(self.path))

    def decompressed(self, raw: pa.NativeFile) -> pa.NativeFile:
        return pa.input_stream(raw, compression="gzip" if self.is_gzipped else None)

    def as_text(self, raw: pa.NativeFile) -> io.TextIOWrapper:
        is_utf8 = codecs.lookup(self.encoding).name == "utf-8"
        return io.TextIOWrapper(self.decompressed(raw), "utf-8-sig" if is_utf8 else self.encoding)

    def error_at(self, line: int, problem: str) -> RiparianError:
        return RiparianError(f"{self.path}, line {line:,}: {problem}")

    def encoding_error(self) -> RiparianError:
        return RiparianError(
            f"{self.path} is not {self.encoding} text. If it is CSV or JSON Lines, "
            "name its encoding, as in --encoding cp1252 or --encoding utf-16. "
            "If it is compressed, unpack it, or name a gzipped one .gz."
        )

    def no_such_column(
        self, option: Literal["target", "weight"], columns: list[str]
    ) -> RiparianError:
        wanted = str(getattr(self, option))
        listed = ", ".join(columns if len(columns) <= 20 else [*columns[:15], "...", *columns[-4:]])
        by_lower_case = {column.lower(): column for column in columns}
        close = difflib.get_close_matches(wanted.lower(), by_lower_case, n=1)
        advice = f" Did you mean --{option} {by_lower_case[close[0]]}?" if close else ""
        return RiparianError(
            f'{self.path} has no column "{wanted}". Its columns are: {listed}.{advice}'
        )
