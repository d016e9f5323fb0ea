"""What the user should know about a config that was tuned all the same."""

from typing import NamedTuple

from streams.errors import quoted

_NAMES_SHOWN = 5


class Notice(NamedTuple):
    line: int  # in the template, or 0 for the whole of it
    text: str


def listed(names: list[str]) -> str:
    shown = ", ".join(map(quoted, names[:_NAMES_SHOWN]))
    hidden = len(names) - _NAMES_SHOWN
    return f"{shown} and {hidden:,} more" if hidden > 0 else shown
