"""The label join's state, from format 1.

That had two rings with no holes: one of all instances, and one of early labels and examples. Each
record had a timestamp of its own. Every record that was waiting goes on, and for no less time.
"""

from typing import NamedTuple

import numpy as np
from numpy.lib.recfunctions import require_fields

from streams.base.arrays import Booleans, Bytes, Int64s, Records
from streams.base.state import State
from streams.join import fates, history, ring
from streams.join.kept_rows import KeptRows
from streams.join.label_codes import LabelCodes
from streams.join.need_log import changes
from streams.join.pages import as_pages
from streams.join.scoring import SEEN, Scoreboard
from streams.join.segments import Segment
from streams.join.tables import PACE, TALLY, Tables
from streams.join.watermark import EARLIEST_MS, LATEST_MS, NONE, Watermark
from streams.kernels.hashing import hashes_of
from streams.store.store import Store
from streams.values.account_numbers import rounded_accounts


class _Old(NamedTuple):
    """A ring of format 1, by record."""

    first: int
    entries: Records
    needs: Bytes
    labels: Records
    can_be_found: Booleans

    @classmethod
    def of(cls, state: State) -> "_Old":
        first, unexpired, end, *_ = state.arrays["marks"][0].item()
        pages = [state.settled[name] for name in sorted(state.settled, key=int)] + [state.arrays]
        entries = np.concatenate([page["entries"] for page in pages])
        needs, labels = state.arrays["needs"], np.zeros(end - first, ring.GIVEN_LABEL)
        labels[["label", "weight"]][ring.has_label(needs)] = state.arrays["lessons"]
        can_be_found = np.arange(first, end) >= unexpired
        return cls(first, entries[len(entries) - len(needs) :], needs, labels, can_be_found)


def join_from_v1(state: State) -> State:
    instances, labels = _Old.of(state.part("instances")), _Old.of(state.part("early"))
    tables, tally = Tables.empty(Store()), require_fields(state.arrays["tally"], TALLY)
    tally["instances"] = tally["turns"] = instances.first + len(instances.needs)

    # The watermark was the median of a topic's last five stamps. The rings are put in one order.
    now_ms, split = int(np.median(state.arrays["recent_ms"], axis=1).max()), len(instances.needs)
    dates = np.concatenate(
        [_dates_of(each.entries["stamp_ms"], now_ms) for each in (instances, labels)]
    )
    order = dates.argsort(kind="stable")
    first_serial = int(tally["records"][0]) - len(order)
    row_serials, label_serials = np.split(first_serial + order.argsort(), [split])

    ranks = hashes_of([b"%d" % serial for serial in row_serials.tolist()]) >> 32
    is_early = labels.needs == ring.HELD
    label_codes = LabelCodes()
    label_codes.codes_of(state.facts["labels"])
    arrays = {
        "tally": tally,
        "pace": require_fields(state.arrays["pace"], PACE),
        "free_slots": state.arrays["free_slots"],
    }
    empty = tables.snapshot()
    rings = {
        "instances": _ring_of(instances, row_serials, instances.needs != ring.DONE, ranks),
        "early": _ring_of(labels, label_serials, is_early, 1),
        "examples": _ring_of(labels, label_serials, labels.needs == ring.READY),
    }
    parts = {
        **{name: pages for name, (pages, _) in rings.items()},
        "ids": _history_of(instances, row_serials, instances.needs != ring.WAITING),
        "contents": _history_of(labels, label_serials, labels.entries["bytes"] > 0),
        "clock": State({}, _watermark_of(dates[order], first_serial).as_arrays(), {}),
        "fates": State({}, _fates_of(tally)._asdict(), {}),
    }
    scores = state.part("scores").arrays | {
        "seen": require_fields(state.arrays["scores.seen"], SEEN),
        "number_of_class": Scoreboard.empty().number_of_class,
    }
    return State({"settings": state.facts["settings"]}, {}, {}).including(
        tables=empty._replace(arrays=empty.arrays | arrays).including(**parts),
        spellings=label_codes.snapshot(),
        rows=_features_of(state.part("rows"), instances, row_serials),
        examples=_features_of(state.part("examples"), labels, label_serials),
        scores=State({}, scores, {}),
        **{f"needs_of_{name}": needs for name, (_, needs) in rings.items()},
    )


def _dates_of(stamps: Int64s, now_ms: int) -> Int64s:
    """They go up. A record with a wrong stamp takes the next good one, or is yet to be dated."""
    is_good = (stamps >= EARLIEST_MS) & (stamps <= min(now_ms, LATEST_MS))
    dates = np.append(np.maximum.accumulate(stamps[is_good]), NONE)
    return np.asarray(dates[is_good.cumsum() - is_good])


def _watermark_of(dates: Int64s, first_serial: int) -> Watermark:
    watermark, dates = Watermark.empty(), dates[dates != NONE]
    if len(dates):
        grains = dates // (1 + 2 * (dates[-1] - dates[0]) // len(watermark.dates))
        lasts = np.flatnonzero(np.diff(grains, append=NONE))
        watermark.dates["end"][: len(lasts)] = first_serial + lasts + 1
        watermark.dates["ms"][: len(lasts)] = dates[lasts]
        now = watermark.now[0]
        now["end_date"], now["has_begun"], now["first_ms"] = len(lasts), 1, dates[0]
        now["latest_ms"] = now["last_ms"] = dates[-1]
    return watermark


def _ring_of(
    old: _Old, serials: Int64s, is_kept: Booleans, ranks: Records | int = 0
) -> tuple[State, State]:
    """Its pages, and the log of its needs."""
    entries = require_fields(old.entries, ring.ENTRY)
    entries["serial"], entries["fate"] = serials, fates.UNKNOWN_ID
    entries["turn"] = old.first + np.arange(len(entries))
    entries["rank"] = ranks
    needs = old.needs + (~_is_latest(old) & (old.needs != ring.DONE)) * np.uint8(ring.SUPERSEDED)
    entries, needs = entries[is_kept], needs[is_kept]
    marks = np.zeros(1, ring.MARKS)
    marks["end"] = marks["rows"] = len(entries)
    marks["bytes"] = entries["bytes"].sum()
    labels = old.labels[is_kept][ring.has_label(needs)]
    log = State({"parts": [], "next_part": 0}, changes(np.arange(len(needs)), needs, labels), {})
    return _paged(entries, {"marks": marks}), log


def _history_of(old: _Old, serials: Int64s, has_label: Booleans) -> State:
    traces = require_fields(old.entries, history.TRACE)
    traces["serial"], traces["outcome"] = serials, history.OWN_LABEL
    # An instance that has waited had features to keep.
    traces["outcome"][old.entries["bytes"] > 0] = history.LABELLED
    traces = traces[has_label & old.can_be_found & _is_latest(old)]
    return _paged(traces, {"marks": np.array([(0, len(traces))], history.MARKS)})


def _is_latest(old: _Old) -> Booleans:
    is_latest = np.zeros(len(old.entries), np.bool_)
    is_latest[::-1][np.unique(old.entries["key"][::-1], return_index=True)[1]] = True
    return is_latest


def _paged(records: Records, arrays: dict[str, Records]) -> State:
    pages = as_pages(np.append(records, np.zeros(1, records.dtype)), 0, len(records))
    return pages._replace(arrays=pages.arrays | arrays)


def _fates_of(tally: Records) -> fates.Fates:
    """Format 1 did not tell why a label was lost."""
    counts, found = tally[0], fates.Fates.empty()
    found.overall[fates.USED] = counts["matched"] + counts["with_features"]
    found.overall[fates.REPEATED] = counts["repeated"]
    found.overall[fates.UNKNOWN_ID] = counts["unmatched"] + counts["waiting_labels"]
    return found


def _features_of(state: State, old: _Old, serials: Int64s) -> State:
    """Rows went by their numbers in the ring. Those that have left get the lowest serials."""
    if not len(serials):
        return KeptRows(Store()).snapshot()
    segments = {}
    for first, _ in state.facts["untaken"]:
        segment = Segment(**state.settled.get(str(first), state.arrays))
        places = segment.numbers - old.first
        segment = segment._replace(
            numbers=serials[places.clip(0)] + places.clip(None, 0),
            cell_number=rounded_accounts(segment.cell_number),
        )
        segments[segment.name] = segment._asdict()
    return State({"segments": list(segments)}, {}, segments)
