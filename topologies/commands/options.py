"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

File = Annotated[
    Path, Argument(metavar="FILE", help="A CSV or JSON Lines (.jsonl) file, plain or gzipped.")
]
Target = Annotated[
    str | None, Option(metavar="COL", help="The column to predict. [default: the last]")
]
Encoding = Annotated[str, Option(metavar="NAME", help="The file's text encoding.")]
Decimal = Annotated[
    Literal[".", ","] | None, Option(help="A CSV file's decimal mark, if its numbers leave doubt.")
]
HeaderLine = Annotated[
    int | None,
    Option(min=1, metavar="N", help="The line of a CSV file's header, if it is not found."),
]
