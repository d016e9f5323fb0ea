"""Steady streams of many kinds, and faults in them, as blocks from Kafka."""

from itertools import count

import numpy as np

from streams.events.rows import ARRIVAL, NO_LABEL, RowBlock
from streams.metrics.input_drift.monitor import InputMonitor
from tests.support.late import START_MS

DAY_MS = 86_400_000


def texts(prefix, codes):
    return prefix, np.asarray(codes, np.int64)


def steady_columns(rng, rows, rows_per_day):
    """By name: numbers with NaN for none, or `texts` with -1 for none. `rows` are their numbers."""
    size, days = len(rows), 0.37 + rows / rows_per_day
    daylight = np.sin(2 * np.pi * days)

    def sometimes(share, values, otherwise=np.nan):
        return np.where(rng.random(size) < share, values, otherwise)

    return {
        "normal": rng.normal(0, 1, size),
        "amount": np.round(rng.lognormal(3, 1, size), 2),
        "celsius": rng.normal(12, 7, size),
        "pressure": rng.normal(1_013, 6, size),
        "cauchy": rng.standard_cauchy(size),
        "pareto": rng.pareto(0.8, size),
        "claims": sometimes(0.03, rng.lognormal(7, 2, size), 0.0),
        "placeholder": sometimes(0.0005, 99_999.0, rng.normal(100, 1, size)),
        "items": 1.0 + rng.poisson(0.05, size),
        "flag": sometimes(0.001, 1.0, 0.0),
        "optional": sometimes(0.6, rng.gamma(2, 10, size)),
        "seldom": sometimes(0.02, rng.exponential(5, size)),
        "account": rng.integers(10**8, 10**9, size).astype(float),
        "counter": rows.astype(float),
        "ticket": (rows + rng.integers(0, 2_000, size)).astype(float),
        "epoch": START_MS / 1_000 + 86_400 * days,
        "hour": np.floor(24 * days) % 24,
        "is_weekend": 1.0 * (days % 7 >= 5),
        "load": rng.normal(100 + 60 * daylight, 8),
        "basket": rng.lognormal(3 + 0.5 * daylight, 0.7),
        "by_day": sometimes(0.5 + 0.4 * daylight, rng.random(size)),
        "country": texts("c", rng.zipf(1.7, size) % 200),
        "channel": texts("ch", rng.random(size) < 0.5 + 0.35 * daylight),
        "card": texts("card-", rng.integers(0, 300, size)),
        "session": texts("s-", rows // 7),
        "shift": texts("shift-", 3 * days),
    }


def block_of(rows, columns, labels=None, rows_per_day=10**6, kinds=0):
    """`labels` are class numbers, with NO_LABEL for none."""
    names, spelled, features, numbers = [], [], [], []
    for name, values in columns.items():
        if isinstance(values, tuple):
            codes, places = np.unique(values[1], return_inverse=True)
            features.append(np.where(values[1] < 0, -1, len(names) + places))
            numbers.append(np.zeros(len(rows)))
            spelled += [f"{values[0]}{code}" for code in codes.tolist()]
        else:
            features.append(np.where(np.isnan(values), -1, len(names)))
            numbers.append(values)
            spelled.append(None)
        names += [name] * (len(spelled) - len(names))
    features, numbers = np.column_stack(features), np.column_stack(numbers)
    arrivals, is_there = np.zeros(len(rows), ARRIVAL), features >= 0
    arrivals["time_ms"] = START_MS + (0.37 + rows / rows_per_day) * DAY_MS
    arrivals["key"], arrivals["kind"] = 1 + rows, kinds
    return RowBlock(
        rows,
        rows.tolist(),
        ["ok", "fraud"],
        np.full(len(rows), NO_LABEL if labels is None else labels, np.int32),
        names,
        spelled,
        np.append(0, is_there.sum(1).cumsum()),
        features[is_there].astype(np.int32),
        numbers[is_there],
        arrivals=arrivals,
        read_at_ms=int(arrivals["time_ms"][-1]),
    )


def sparse_block(rng, rows, cells=30, columns=1_000_000):
    """Words by Zipf's law, each a column."""
    words = np.sort(rng.zipf(1.15, (len(rows), cells)) % columns, axis=1)
    is_first = np.diff(words, axis=1, prepend=-1) > 0
    used, features = np.unique(words[is_first], return_inverse=True)
    return block_of(rows, {"": np.zeros(len(rows))})._replace(
        names=[f"w{word}" for word in used.tolist()],
        texts=[None] * len(used),
        row_starts=np.append(0, is_first.sum(1).cumsum()),
        cell_feature=features.astype(np.int32),
        cell_number=1.0 + rng.poisson(0.2, len(features)),
    )


def changed(name, change):
    return lambda columns: columns | {name: change(columns[name])}


def _nulls(share):
    return lambda values: np.where(np.arange(len(values)) % 10 < 10 * share, np.nan, values)


# Each has its problem's kind and column, and what it does to the columns.
FAULTS = {
    "amount x100": ("scale", "amount", changed("amount", lambda x: 100 * x)),
    "amount /1000": ("scale", "amount", changed("amount", lambda x: x / 1_000)),
    "amount x2.2": ("scale", "amount", changed("amount", lambda x: 2.2 * x)),
    "centred number x2.2": ("scale", "normal", changed("normal", lambda x: 2.2 * x)),
    "heavy tail x100": ("scale", "pareto", changed("pareto", lambda x: 100 * x)),
    "mostly zero x1000": ("scale", "claims", changed("claims", lambda x: 1_000 * x)),
    "daily cycle x100": ("scale", "load", changed("load", lambda x: 100 * x)),
    "seconds to ms": ("scale", "epoch", changed("epoch", lambda x: 1_000 * x)),
    "Celsius to Fahrenheit": ("scale", "celsius", changed("celsius", lambda x: 1.8 * x + 32)),
    "hPa to mmHg": ("distribution", "pressure", changed("pressure", lambda x: 0.75 * x)),
    "stuck at its mean": ("distribution", "optional", changed("optional", lambda x: 0 * x + 15)),
    "number to text": ("distribution", "items", changed("items", lambda x: texts("n", x))),
    "categories respelled": ("distribution", "country", changed("country", lambda x: ("C", x[1]))),
    "all null": ("vanished_column", "amount", changed("amount", _nulls(1))),
    "a fifth null": ("missing_values", "amount", changed("amount", _nulls(0.2))),
    "new column": ("new_column", "extra", lambda columns: columns | {"extra": columns["normal"]}),
}


class Watched:
    """A monitor by itself, on the steady columns."""

    def __init__(self, rows_per_day=10**6, seed=0):
        self.monitor, self.rows = InputMonitor(), 0
        self.rng, self._rows_per_day = np.random.default_rng(seed), rows_per_day

    @property
    def found(self):
        return [(each.kind, each.column) for each in self.monitor.problems]

    @property
    def raised(self):
        return sum(self.monitor.raised.values())

    def block(self, size, fault=dict, **options):
        rows, self.rows = self.rows + np.arange(size), self.rows + size
        columns = fault(steady_columns(self.rng, rows, self._rows_per_day))
        return block_of(rows, columns, rows_per_day=self._rows_per_day, **options)

    def feed(self, size, fault=dict, **options):
        for left in range(size, 0, -10_000):
            block = self.block(min(left, 10_000), fault, **options)
            self.monitor.take_rows(block, self.rows - block.rows)
        return self.found


def as_from_kafka(blocks, ms_per_row=1_000):
    """Blocks of a file, each row an instance with its label."""
    numbers = count()
    for block in blocks:
        rows, arrivals = np.fromiter(numbers, np.int64, block.rows), np.zeros(block.rows, ARRIVAL)
        arrivals["key"] = 1 + rows
        arrivals["time_ms"] = START_MS + ms_per_row * rows if block.times is None else block.times
        yield block._replace(offsets=rows, arrivals=arrivals)
