"""The pictures that both pages have: curves with drift marks, and feature importance.

Places are in percent, so a chart fits any width with no script.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from itertools import islice
from typing import Literal, NamedTuple

import numpy as np

from streams.base.arrays import Floats
from topologies.monitoring.page.layout import empty, figure, number, share
from topologies.monitoring.page.markup import Content, Html, name, path, tag

MAX_FEATURES_SHOWN = 10

# The first few scores of a stream swing from 0 to 100 %, and would flatten all the rest.
_UNSETTLED_SHARE = 0.02

_MOST_STEPS = 5  # between the ticks of an axis
# On a phone, text takes about so much of the lower axis, in percent.
_CHARACTER_WIDTH, _LINE_HEIGHT = 2.8, 6
_PREFIXES = ((1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k"), (1.0, ""))
# Steps of an axis of time: NumPy's unit, how many of it, and how a tick is written.
_TIME_STEPS = [
    (unit, step, spelling)
    for unit, steps, spelling in (
        ("s", (1, 2, 5, 15, 30), "%H:%M:%S"),
        ("m", (1, 2, 5, 15, 30), "%H:%M"),
        ("h", (1, 2, 3, 6, 12), "%H:%M"),
        ("D", (1, 2, 4, 7, 14, 21), "%b %d"),
        ("M", (1, 2, 3, 6), "%b %Y"),
        ("Y", (1, 2, 5, 10, 20, 50, 100, 500, 2_000), "%Y"),
    )
    for step in steps
]
_EARLIEST_MS, _LATEST_MS = -62_135_596_800_000, 253_402_300_799_000  # the years 1 and 9999


class Axis(NamedTuple):
    title: str
    low: float
    high: float
    ticks: dict[float, str]
    marks: Mapping[float, str] = {}  # of what happened at places along it

    def percent(self, values: Floats) -> Floats:
        return (values - self.low) / (self.high - self.low) * 100


def axis_over(title: str, values: Floats, is_share: bool = False, is_tight: bool = False) -> Axis:
    """It ends on ticks, unless it is tight."""
    known = values[np.isfinite(values)]
    low, high = (float(known.min()), float(known.max())) if len(known) else (0.0, 1.0)
    if is_share and high - low < 0.005:
        low, high = max(low - 0.005, 0.0), min(high + 0.005, 1.0)
    elif high - low <= max(abs(low) * 1e-9, 1e-100):
        high = low + max(abs(low) * 0.1, 1.0)
    power = 10.0 ** math.floor(math.log10((high - low) / _MOST_STEPS))
    step = next(
        each * power for each in (1, 2, 5, 10, 20) if each * power * _MOST_STEPS >= high - low
    )
    first, last = math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9)
    ticks = [at * step for at in range(first, last + 1)]
    spell = (lambda value: f"{value * 100:.4g}%") if is_share else _speller(ticks)
    if is_tight:
        return Axis(title, low, high, {each: spell(each) for each in ticks if low <= each <= high})
    return Axis(title, ticks[0], ticks[-1], {each: spell(each) for each in ticks})


def time_axis(first_ms: float, last_ms: float, title: str = "event time") -> Axis:
    ends = np.array([first_ms, last_ms]).clip(_EARLIEST_MS, _LATEST_MS).astype("datetime64[ms]")
    for unit, step, spelling in _TIME_STEPS:  # noqa: B007
        first, last = (ends.astype(f"datetime64[{unit}]").astype(np.int64) // step).tolist()
        if last - first <= _MOST_STEPS:
            break
    times = (np.arange(first, last + 1) * step).astype(f"datetime64[{unit}]").astype(ends.dtype)
    ticks = {
        float(each.astype(np.int64)): each.astype(datetime).strftime(spelling)
        for each in times[times >= ends[0]]
    }
    return Axis(f"{title}, from {ends[0].astype(datetime):%Y-%m-%d} UTC", first_ms, last_ms, ticks)


def plot(across: Axis, up: Axis, drawing: Content) -> Html:
    """`drawing` is in a square of 100, which is stretched."""
    xs = across.percent(np.array([*across.ticks])).tolist()
    ys = (100 - up.percent(np.array([*up.ticks]))).tolist()
    grid = "".join(f"M0 {y:.1f}H100" for y in ys)
    marks = "".join(f"M{x:.1f} 0V100" for x, _ in _marks_on(across))
    lines = path(grid, "grid"), path(marks, "mark") if marks else None
    widest = _CHARACTER_WIDTH * max(map(len, across.ticks.values()), default=0)
    is_crowded = len(xs) > 1 and xs[1] - xs[0] < widest + _CHARACTER_WIDTH
    kinds = ("across", "across spare") if is_crowded else ("across",)
    canvas = tag(
        "svg",
        tag("svg", lines, drawing, viewBox="0 0 100 100", preserveAspectRatio="none"),
        [
            tag("text", text, x=f"{x:.1f}%", y="100%", dy=17, class_=kinds[at % len(kinds)])
            for at, (x, text) in enumerate(zip(xs, across.ticks.values(), strict=True))
        ],
        _mark_labels(across),
        [
            tag("text", text, x=-7, y=f"{y:.1f}%", dy=4, class_="up")
            for y, text in zip(ys, up.ticks.values(), strict=True)
        ],
        role="img",
        aria_label=f"{up.title} against {across.title}",
    )
    titles = tag("span", up.title, class_="up"), tag("span", across.title, class_="across")
    return tag("div", titles[0], canvas, titles[1], class_="plot")


def _marks_on(across: Axis) -> list[tuple[float, str]]:
    places = across.percent(np.array([*across.marks])).tolist()
    return [each for each in zip(places, across.marks.values(), strict=True) if 0 <= each[0] <= 100]


def _mark_labels(across: Axis) -> list[Html]:
    """Along their lines, for as many as have room. The wordier go first, and of those the later."""
    shown: dict[float, str] = {}
    for x, text in sorted(_marks_on(across), key=lambda each: (" " not in each[1], -each[0])):
        if all(abs(x - other) >= _LINE_HEIGHT for other in shown):
            shown[x] = text
    return [
        tag("text", text, x=f"{x:.1f}%", y="98%", dx=-7 if x > _LINE_HEIGHT else 7, class_="event")
        for x, text in shown.items()
    ]


def _speller(ticks: list[float]) -> Callable[[float], str]:
    """All of an axis's ticks get one prefix."""
    largest = max(map(abs, ticks))
    unit, prefix = next((each for each in _PREFIXES if 2 <= largest / each[0] < 2_000), (1.0, ""))
    return lambda value: f"{value / unit:.10g}{prefix}" if value else "0"


class Line(NamedTuple):
    label: str
    style: int | Literal["no-change", "majority"]  # a model's place, or a baseline
    xs: Floats
    ys: Floats  # NaN leaves a gap


def score_lines(
    label: str, xs: Floats, scores: Floats, is_regression: bool, place: int = 0
) -> list[Line]:
    """`scores` has a column for the model, then for the no-change and the other baseline."""
    return [
        Line(label, place, xs, scores[:, 0]),
        Line("no-change", "no-change", xs, scores[:, 1]),
        Line("mean" if is_regression else "majority", "majority", xs, scores[:, 2]),
    ]


def score_chart(
    span: str, note: str, across: Axis, lines: list[Line], drifts: Floats, is_regression: bool
) -> Html:
    measure = "mean absolute error" if is_regression else "accuracy"
    title = f"{span} {'error' if is_regression else 'accuracy'}"
    if not any(np.isfinite(line.ys).any() for line in lines):
        return figure(title, note, empty("No prediction has met its label yet."))
    settled = np.concatenate([each.ys[int(len(each.ys) * _UNSETTLED_SHARE) :] for each in lines])
    up = axis_over(measure, np.append(settled, [0.0] * is_regression), not is_regression)
    return figure(title, note, chart(across, up, lines, drifts, not is_regression))


def throughput_chart(note: str, across: Axis, lines: list[Line]) -> Html:
    if not any(np.isfinite(line.ys).any() for line in lines):
        return figure("Throughput", note, empty("Too few rows to time."))
    up = axis_over("rows a second", np.concatenate([[0.0], *(line.ys for line in lines)]))
    return figure("Throughput", note, chart(across, up, lines, np.zeros(0), False, " rows/s"))


def importance_chart(note: Content, shares: Mapping[str, float]) -> Html:
    """The shares come largest first."""
    shown = {key: size for key, size in islice(shares.items(), MAX_FEATURES_SHOWN) if size > 0}
    if not shown:
        return figure("Feature importance", note, empty("No feature matters to the model yet."))
    largest = max(shown.values())
    bars = [
        (name(feature), bar(size / largest), tag("span", share(size, 1)))
        for feature, size in shown.items()
    ]
    rest = 1 - sum(shown.values())
    return figure(
        "Feature importance",
        note,
        tag("div", bars, class_="bars"),
        tag("p", f"The other features have {share(rest, 1)}.") if rest > 0.0005 else None,
    )


def bar(filled: float) -> Html:
    shape = tag("rect", width=f"{filled:.1%}", height="100%", rx=2)
    return tag("svg", shape, class_="bar model-0", aria_hidden="true")


def sparkline(values: Floats) -> Html:
    steps = np.arange(len(values), dtype=np.float64)
    across, up = (axis_over("", each, is_tight=True) for each in (steps, values))
    line = curve(across, up, Line("", 0, steps, values))
    return tag("svg", line, class_="spark", viewBox="0 0 100 100", preserveAspectRatio="none")


def key(style: int | str) -> Html:
    """A short piece of a line, for a legend."""
    piece = path("M1 5H17", f"line {_class_of(style)}")
    return tag("svg", piece, class_="key", aria_hidden="true")


def chart(
    across: Axis, up: Axis, lines: Sequence[Line], drifts: Floats, is_share: bool, unit: str = ""
) -> Html:
    lines = [each._replace(xs=each.xs.clip(None, across.high)) for each in lines]
    places = sorted({round(x, 1) for x in across.percent(drifts).tolist() if 0 <= x <= 100})
    legend = [
        tag("li", key(line.style), name(line.label), tag("b", _last_of(line.ys, is_share, unit)))
        for line in lines
    ]
    if places:
        sample = tag("svg", path("M2 0V10", "drift"), class_="key narrow")
        legend.append(tag("li", sample, "drift"))
    drawing = [
        path("".join(f"M{x} 0V100" for x in places), "drift faint"),
        path("".join(f"M{x} -6V-1.5" for x in places), "drift"),
        # A clipped square, so that the unsettled start of a curve stays within the axes.
        tag(
            "svg",
            [curve(across, up, each) for each in reversed(lines)],
            class_="clipped",
            viewBox="0 -1 100 102",
            y=-1,
            height=102,
            width=100,
        ),
        [_end_of(across, up, each) for each in reversed(lines) if isinstance(each.style, int)],
    ]
    return tag("div", tag("ul", legend, class_="legend"), plot(across, up, drawing))


def curve(across: Axis, up: Axis, line: Line, kind: str = "line") -> Html:
    is_known = np.isfinite(line.xs) & np.isfinite(line.ys)
    starts = (is_known & ~np.append(False, is_known[:-1]))[is_known].tolist()
    xs, ys = across.percent(line.xs[is_known]), 100 - up.percent(line.ys[is_known]).clip(-99, 199)
    # The step of no length makes a dot of a point that stands alone.
    steps = (
        f"M{x:.1f} {y:.1f}h0" if is_start else f"L{x:.1f} {y:.1f}"
        for is_start, x, y in zip(starts, xs.tolist(), ys.tolist(), strict=True)
    )
    return path("".join(steps), f"{kind} {_class_of(line.style)}")


def _end_of(across: Axis, up: Axis, line: Line) -> Html:
    return curve(across, up, line._replace(xs=line.xs[-1:], ys=line.ys[-1:]), "end")


def _last_of(values: Floats, is_share: bool, unit: str) -> str:
    last = float(values[-1]) if len(values) else math.nan
    return share(last, 1) if is_share else number(last) + unit * math.isfinite(last)


def _class_of(style: int | str) -> str:
    return style if isinstance(style, str) else f"model-{style}"
