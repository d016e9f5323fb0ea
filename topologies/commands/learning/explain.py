"""`riparian explain`."""

import json
from collections.abc import Iterator
from typing import Any

from streams.base.errors import printable
from streams.model.explanation import Explanation

_FEATURES_SHOWN, _CATEGORIES_SHOWN, _BAR_WIDTH = 20, 8, 30


def to_json(explanation: Explanation) -> str:
    fields = explanation._asdict()
    if explanation.shards == 1:
        del fields["shards"], fields["shard"]
    return json.dumps(fields)


def for_people(explanation: Explanation) -> str:
    target = f' of "{explanation.target}"' if explanation.target else ""
    in_shards, of_shard = "", ""
    if explanation.shards > 1:
        in_shards, of_shard = f" in {explanation.shards} shards", f" of shard {explanation.shard}"
    lines = [
        f"{explanation.task.capitalize()}{target} by the {explanation.preset} preset, "
        f"after {explanation.learned_rows:,} learned rows{in_shards}",
        "",
        "Feature importance",
        *_importance(explanation.importance),
        "",
        f"Member {explanation.member}{of_shard} as rules. A prediction draws on all members.",
        *_rules(explanation.tree, "  "),
    ]
    return "\n".join(map(printable, lines))


def _importance(shares: dict[str, float]) -> Iterator[str]:
    shown = list(shares.items())[:_FEATURES_SHOWN]
    width = min(64, max((len(name) for name, _ in shown), default=0))
    for name, share in shown:
        bar = "#" * round(_BAR_WIDTH * share / (shown[0][1] or 1.0))
        yield f"  {name:<{width}} {share:>7.1%}  {bar}".rstrip()
    if len(shares) > len(shown):
        yield f"  and {len(shares) - len(shown):,} more, which --json lists"


def _rules(node: dict[str, Any], indent: str) -> Iterator[str]:
    if "feature" not in node:
        is_estimate = "probability" not in node and node["prediction"]
        outcome = f"{node['prediction']:.6g}" if is_estimate else _quoted(node["prediction"])
        sureness = f", {node['probability']:.0%} of the time" if "probability" in node else ""
        further = "; splits further" if node["splits_further"] else ""
        yield f"{indent}{outcome}{sureness}  ({node['share_of_rows']:.1%} of rows{further})"
        return
    yield f"{indent}if {node['feature']} {_test(node)}:"
    yield from _rules(node["then"], indent + "  ")
    yield f"{indent}else:"
    yield from _rules(node["else"], indent + "  ")


def _test(node: dict[str, Any]) -> str:
    tests = ["is a number"] if "is_number" in node else []
    if "at_most" in node:
        tests = [f"<= {node['at_most']:.14g}"]
    elif categories := node.get("one_of"):
        listed = ", ".join(map(_quoted, categories[:_CATEGORIES_SHOWN]))
        more = len(categories) - _CATEGORIES_SHOWN
        tests = [
            f"is {'one of ' * (len(categories) > 1)}{listed}" + f" and {more:,} more" * (more > 0)
        ]
    return " or ".join(tests + ["is missing"] * node["or_missing"])


def _quoted(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
