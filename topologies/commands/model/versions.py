"""`riparian model versions`, and how other commands name a version."""

import json
import re
import time
from typing import Any

from streams.base.errors import RiparianError, amount, printable, quoted
from streams.events.commands import Version
from streams.events.public import ClassScore, pooled_score
from streams.values.durations import duration_ms_of
from streams.values.event_times import time_of
from topologies.boosted_vht.replay import current_shards
from topologies.boosted_vht.stored_settings import find_model
from topologies.commands.model.sending import send
from topologies.kafka.groups import is_empty_group
from topologies.settings.environment import Settings

_TAG = re.compile(r"[^\W\d_][\w.-]{0,63}")
_HEADS = ("version", "time (UTC)", "seq", "learned", "recent score", "kept for")


def checked_tag(name: str) -> str:
    if not _TAG.fullmatch(name):
        raise RiparianError(
            f"{quoted(name)} cannot be a tag. Start with a letter, so that it is no number or "
            "time, and use up to 64 letters, digits, . _ and -."
        )
    return name


def wanted_version(text: str) -> dict[str, Any]:
    if re.fullmatch(r"[0-9]{1,7}", text := text.strip()):
        return {"wanted": int(text)}
    if _TAG.fullmatch(text):
        return {"wanted": text}
    now_ms, time_ms = 1_000 * time.time(), time_of(text, None)
    if time_ms is None and (age_ms := duration_ms_of(re.sub(r"(?i)\s*ago$", "", text))) is not None:
        time_ms = now_ms - age_ms
    if time_ms is None:
        raise RiparianError(
            f"{quoted(text)} is no tag, version or time. Give a time as in 2026-03-01T12:00, or an "
            "age as in 3h."
        )
    if time_ms > now_ms:
        raise RiparianError(f"{text} is in the future. A time that names no zone is taken as UTC.")
    # The list shows whole seconds.
    return {"before_ms": max(0, int(time_ms) // 1_000 * 1_000 + 999)}


async def print_versions(settings: Settings, as_json: bool) -> None:
    found = await find_model(settings)
    async with found.connection.admin() as admin:
        has_no_worker = await is_empty_group(admin, found.topics.group)
    if has_no_worker:
        lists = [
            each.aggregator.operations.versions.kept for each in await current_shards(settings)
        ]
    else:
        reports = await send(found, settings, "versions", {}, is_query=True)
        lists = [each.versions or [] for each in reports]
    kept = [
        _of_all_shards([each for own in lists for each in own if each.number == first.number])
        for first in lists[0]
    ]
    if as_json:
        print(json.dumps([each.model_dump(exclude_none=True) for each in kept]))
    elif kept:
        rows = [list(_HEADS), *map(_cells, kept)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        for *figures, reason in rows:
            print(printable("  ".join([*map(str.rjust, figures, widths), reason])))
    else:
        print(f'Model "{settings.model}" has had no input yet, and so has no versions.')


def _of_all_shards(versions: list[Version]) -> Version:
    """Counts add up. Average precision does not, and is left out."""
    if len(versions) == 1:
        return versions[0]
    whole = {
        name: sum(getattr(each, name) for each in versions) for name in ("seq", "learned_rows")
    }
    whole |= {"has_history": all(each.has_history for each in versions), "detection": None}
    recent = pooled_score([each.recent for each in versions if each.recent])
    return versions[0].model_copy(update=whole | {"recent": recent})


def _cells(version: Version) -> list[str]:
    tags = [f"tag {name}" for name in version.tags]
    reasons = tags or ["a former tag" if version.reason == "tag" else version.reason]
    return [
        str(version.number),
        time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(version.time_ms // 1_000)),
        str(version.seq),
        f"{version.learned_rows:,}",
        _score(version),
        ", ".join(reasons + ["without history"] * (not version.has_history)),
    ]


def _score(version: Version) -> str:
    if version.recent is None:
        return "-"
    if not isinstance(version.recent, ClassScore):
        return f"MAE {amount(version.recent.mae)}"
    precision = version.detection and version.detection.average_precision
    return f"{version.recent.accuracy:.1%}" + ("" if precision is None else f", AP {precision:.3f}")
