"""Results as Markdown tables, ready for the docs."""

from typing import NamedTuple


class Result(NamedTuple):
    measure: str
    figure: str
    target: str
    is_met: bool


def at_least(measure, ratio, target):
    return Result(measure, f"{ratio:.2f}x", f"at least {target}x", ratio >= target)


def at_most(measure, ratio, target):
    return Result(measure, f"{ratio:.2f}x", f"at most {target}x", ratio <= target)


def points_at_least(measure, points, target):
    return Result(measure, f"{points:+.2f} points", f"at least {target:g}", points >= target)


def points_above_zero(measure, points):
    return Result(measure, f"{points:+.2f} points", "above 0", points > 0)


def print_row(*cells):
    texts = [f"{cell:,.0f}" if isinstance(cell, int | float) else cell for cell in cells]
    print(f"| {' | '.join(texts)} |", flush=True)


def print_header(*names):
    print()
    print_row(*names)
    print("|---" + "|---:" * (len(names) - 1) + "|")


def print_targets(results):
    if results:
        print_header("measure", "measured", "target", "met")
    for result in results:
        print_row(*result[:3], "yes" if result.is_met else "NO")
