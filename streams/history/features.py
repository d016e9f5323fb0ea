"""What an entity's features are called, in the order in which `summaries.py` reads them."""

from typing import Literal, NamedTuple

from streams.history.layout import Entity, Layout
from streams.history.summaries import LONG, MEDIUM, MEMORIES, SHORT, SPANNED_ROWS, TIME_SCALES

# A level has to be exact, as does a class's number. A count or a span of time may be of any size,
# so the learner gets its logarithm.
Form = Literal["plain", "level", "class", "size"]

WHOLE_ESTIMATE = "estimate from all entities' effects"

_SECONDS_IN = {"day": 86_400, "hour": 3_600, "minute": 60, "second": 1}
_IN_SPREADS = 6  # among the features of a number


class Feature(NamedTuple):
    name: str
    form: Form = "plain"
    is_of_labels: bool = False


def features_of(entity: Entity, layout: Layout) -> list[Feature | None]:
    """None stands for one that would only repeat another."""
    own, unit = f"{entity.name}'s", str(layout.unit)
    features: list[Feature | None] = [*_of_rows(own, unit)]
    for number in entity.numbers:
        # All else that an hour's summary says is the time of day.
        is_hour = number.endswith(".hour")
        features += [
            None if is_hour and at != _IN_SPREADS else each
            for at, each in enumerate(_of_number(own, number, unit))
        ]
    earlier = layout.entities[: layout.entities.index(entity)]
    for link in entity.links:
        is_mirror = any(each.name == link and entity.name in each.links for each in earlier)
        of_pair = _of_pair(own, link, unit, entity.target is not None)
        features += [
            Feature(f"share of {own} rows with this {link}"),
            Feature(f"share of {own} recent rows with a new {link}"),
            *([None] * len(of_pair) if is_mirror else of_pair),
        ]
    return [*features, *_of_labels(_label_features(entity, layout))]


def features_of_effects(layout: Layout) -> list[Feature | None]:
    names = [f"{entity.name}'s effect on the label" for entity in layout.entities]
    return _of_labels([Feature(name, "level") for name in (WHOLE_ESTIMATE, *names)])


def _of_labels(features: list[Feature | None]) -> list[Feature | None]:
    return [each and each._replace(is_of_labels=True) for each in features]


def _label_features(entity: Entity, layout: Layout) -> list[Feature | None]:
    own, unit = f"{entity.name}'s", str(layout.unit)
    features: list[Feature | None] = [
        _size(f"{own} known labels"),
        _size(f"{unit} since {own} last labelled row"),
    ]
    if entity.target is not None:
        means = (f"{own} {rows}-label mean" for rows in MEMORIES)
        levels = (Feature(name, "level") for name in (f"{own} last label", *means))
        return [*features, *levels, Feature(f"spread of {own} labels")]
    features += [
        Feature(f"{own} last label", "class"),
        _size(f"length of {own} run of one label"),
        _size(f"{unit} since {own} run of one label began"),
        Feature(f"{own} usual label", "class"),
        Feature(f"lead of {own} usual label"),
    ]
    for at, named in enumerate(entity.classes):
        label = f'"{layout.classes[named - 1]}"'
        is_needed = at > 0 or len(entity.classes) > 2
        shares = [Feature(f"share of {label} in {own} last {rows} labels") for rows in MEMORIES]
        features += shares if is_needed else [None] * len(shares)
        features.append(_size(f"{unit} since {own} last {label}"))
    return features


def _size(name: str) -> Feature:
    return Feature(f"{name} (log)", "size")


def _of_rows(own: str, unit: str) -> list[Feature]:
    return [
        _size(f"{own} rows so far"),
        _size(f"{unit} since {own} first row"),
        _size(f"{unit} since {own} last row"),
        _size(f"{own} usual gap in {unit}"),
        Feature(f"this gap / {own} usual gap"),
        Feature(f"{own} {SHORT}-row gap / its usual gap"),
        Feature(f"{own} {MEDIUM}-row gap / its usual gap"),
        *(_size(f"{unit} over {own} last {rows} rows") for rows in SPANNED_ROWS),
        *(_size(f"{own} rows in the last {_spelled(time, unit)}") for time in TIME_SCALES),
    ]


def _spelled(time: int, unit: str) -> str:
    if unit == "rows":
        return "row" if time == 1 else f"{time:,} rows"
    count, name = next((time // size, name) for name, size in _SECONDS_IN.items() if time >= size)
    return name if count == 1 else f"{count} {name}s"


def _of_number(own: str, number: str, unit: str) -> list[Feature]:
    short, medium, usual = (f"{own} {rows}-row mean" for rows in (SHORT, MEDIUM, LONG))
    names = [
        f"{number} / {usual}",
        f"{short} of {number} / its {LONG}-row mean",
        f"{own} recent {number} per {unit.removesuffix('s')}",
        f"{number} - {usual}, in spreads",
        f"{short} of {number} - its {LONG}-row mean, in spreads",
        f"{medium} of {number} - its {LONG}-row mean, in spreads",
        f"{number} - {own} last, in usual steps",
        f"{short} of {number} - its {MEDIUM}-row mean, in usual steps",
        f"{own} {SHORT}-row step of {number} / its usual step",
        f"{own} {MEDIUM}-row step of {number} / its usual step",
        f"{own} spread of {number}",
    ]
    levels = [Feature(f"{mean} of {number}", "level") for mean in (short, medium, usual)]
    return levels + list(map(Feature, names))


def _of_pair(own: str, link: str, unit: str, is_regression: bool) -> list[Feature | None]:
    mean = f"{own} mean label" if is_regression else f"share of repeats in {own} labels"
    of_labels: list[Feature | None] = [
        _size(f"{own} known labels with this {link}"),
        Feature(f"{own} last label with this {link}", "level" if is_regression else "class"),
        Feature(f"{mean} with this {link}", "level" if is_regression else "plain"),
    ]
    return [
        _size(f"{own} rows with this {link}"),
        _size(f"{unit} since {own} first row with this {link}"),
        _size(f"{unit} since {own} last row with this {link}"),
        *_of_labels(of_labels),
    ]
