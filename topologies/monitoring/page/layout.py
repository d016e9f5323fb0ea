"""The boxes of a page, and how it spells numbers."""

import math
from collections.abc import Iterable, Mapping, Sequence

from streams.base.errors import amount
from topologies.monitoring.page.markup import Content, Html, tag

UNKNOWN = "\N{EN DASH}"
_FEW_COLUMNS = 7
_UNITS = ((86_400, "days"), (3_600, "h"), (60, "min"), (1, "s"))


def banner(title: Content, note: Content) -> Html:
    return tag("header", tag("h1", tag("span", "Riparian"), " ", title), tag("p", note))


def figure(title: str, note: Content, *content: Content, is_wide: bool = False) -> Html:
    caption = tag("figcaption", tag("h3", title), " ", tag("span", note))
    return tag("figure", caption, content, class_="wide" if is_wide else None)


def figures(*content: Content) -> Html:
    return tag("div", content, class_="figures")


def tiles(values: Mapping[str, Content]) -> Html:
    return tag("dl", [tag("div", tag("dt", key), tag("dd", each)) for key, each in values.items()])


def table(heads: Sequence[str], rows: Iterable[Sequence[Content]], words: int = 2) -> Html:
    """The first columns hold `words`, and the rest figures. With no room, a row becomes a card."""
    kinds = ["words" if at < words else None for at in range(len(heads))]
    top = tag("tr", [tag("th", head, class_=kind) for head, kind in zip(heads, kinds, strict=True)])

    def cells(row: Sequence[Content]) -> list[Html]:
        columns = zip(row, heads, kinds, strict=True)
        return [tag("td", cell, class_=kind, data_head=head) for cell, head, kind in columns]

    body = tag("tbody", [tag("tr", cells(row)) for row in rows])
    width = "list broad" if len(heads) > _FEW_COLUMNS else "list"
    return tag("div", tag("table", tag("thead", top), body, class_=width), class_="fits")


def notice(*text: Content, is_calm: bool = False) -> Html:
    return tag("p", text, class_="notice calm" if is_calm else "notice")


def state(word: str, tone: str | None, is_final: bool = False) -> Html:
    """Once the live page is old, a state that may have changed since shows as unknown."""
    passing = {} if is_final else {"data_now": word, "data_tone": tone or ""}
    return tag("span", word, class_=f"state {tone or ''}", **passing)


def empty(*why: Content) -> Html:
    return tag("p", tag("span", why), class_="empty")


def share(value: float | None, decimals: int = 2) -> str:
    return UNKNOWN if value is None or not math.isfinite(value) else f"{value:.{decimals}%}"


def number(value: float | None) -> str:
    if value is None or not math.isfinite(value):
        return UNKNOWN
    return amount(value, 4)


def count(value: int | None) -> str:
    return UNKNOWN if value is None else f"{value:,}"


def ago(seconds: float | None, since_drawn: float = 0) -> Content:
    """The age when the figures were read. The live page counts on from it."""
    if seconds is None:
        return UNKNOWN
    age = (seconds := max(seconds, 0)) + since_drawn
    size, unit = next((each for each in _UNITS if age >= 2 * each[0]), _UNITS[-1])
    return tag("time", f"{age / size:,.0f} {unit} ago", data_seconds=round(seconds, 1))
