"""HTML in which a string is always text. Only this file makes markup."""

import base64
import hashlib
import re
from collections.abc import Iterable
from html import escape
from importlib.resources import files
from typing import NamedTuple

from streams.base.errors import printable

# Names and labels come from the data, and one long one must not swamp the page.
MAX_TEXT_CHARACTERS = 300
_MOST_WORDS, _MOST_COMMANDS = 200, 3
_COMMAND = re.compile("`(riparian [^`]*)`")


class Html(NamedTuple):
    source: str


Content = Html | str | None | Iterable["Content"]


def tag(name: str, /, *content: Content, **attributes: str | float | None) -> Html:
    """An attribute's name has _ for -, and may end in one, as in `class_`."""
    given = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{_escaped(str(value))}"'
        for key, value in attributes.items()
        if value is not None
    )
    return Html(f"<{name}{given}>{_source_of(content)}</{name}>")


def path(steps: str, kind: str) -> Html:
    """Unlike text, its steps may be of any length."""
    return Html(f'<path class="{kind}" d="{escape(steps)}"/>')


def name(text: str) -> Html:
    """Users' text. It keeps its direction to itself, and shows in full on hover if it is cut."""
    return tag("bdi", text, title=text)


def sentence(text: str) -> Content:
    """One that names things may be longer than a text. Each of its words has that limit."""
    parts = _COMMAND.split(text, _MOST_COMMANDS)
    return [
        tag("code", part) if at % 2 else re.split("( )", part, maxsplit=_MOST_WORDS)
        for at, part in enumerate(parts)
    ]


def document(title: str, *content: Content, is_live: bool = False) -> str:
    # The assets are ours, and the policy names each by its hash, so nothing else can load or run.
    return (
        '<!doctype html><html lang="en"><head><meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{policy(is_live)}">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<link rel="icon" href="data:,">{tag("title", title).source}<style>{_STYLE}</style></head>'
        f"{tag('body', content, tag('script', Html(_SCRIPT)) if is_live else None).source}</html>\n"
    )


def policy(is_live: bool) -> str:
    rules = f"default-src 'none'; style-src {_hash_of(_STYLE)}; img-src data:; "
    rules += f"script-src {_hash_of(_SCRIPT)}; connect-src 'self'; " * is_live
    return rules + "base-uri 'none'; form-action 'none'"


def _source_of(content: Content) -> str:
    if isinstance(content, Html):
        return content.source
    if isinstance(content, str):
        return _escaped(content)
    return "".join(map(_source_of, content or ()))


def _escaped(text: str) -> str:
    if len(text) > MAX_TEXT_CHARACTERS:
        text = f"{text[:MAX_TEXT_CHARACTERS]}…"
    return escape(text if text.isprintable() else printable(text))


def _hash_of(asset: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(asset.encode()).digest()).decode()}'"


_STYLE, _SCRIPT = (
    files(__package__).joinpath(each).read_text("utf-8") for each in ("page.css", "refresh.js")
)
