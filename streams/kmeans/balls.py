"""A sample in small groups of neighbours: the leaves of a ball tree.

One distance to a ball's centre can rule a centroid out for all of the ball's points.
"""

import math
from typing import NamedTuple

import numpy as np

from streams.base.arrays import Floats, Int64s
from streams.kernels.compiled import kernel
from streams.kmeans.distances import AT_ONCE, squared_distance

BALL_ROWS = 16 * AT_ONCE
# Far above the rounding of a distance, and above a distance whose square would underflow.
SLACK, TINY = 1 + 1e-9, 1e-150
_ROWS_TO_JUDGE_BY, _BALLS_TO_JUDGE_BY = 64, 8


class Balls(NamedTuple):
    rows: Int64s  # Each `BALL_ROWS` of these are a ball.
    centres: Floats
    radii: Floats


def balls_of(points: Floats, scale: Floats) -> Balls:
    groups, waiting = [], [np.arange(len(points))]
    while waiting:
        if len(rows := waiting.pop()) <= BALL_ROWS:
            groups.append(rows)
            continue
        column = (np.ptp(points[rows[:: len(rows) // _ROWS_TO_JUDGE_BY]], axis=0) * scale).argmax()
        half = math.ceil(len(rows) / BALL_ROWS / 2) * BALL_ROWS
        rows = rows[points[rows, column].argpartition(half)]
        waiting += [rows[half:], rows[:half]]
    centres, radii = np.empty((len(groups), len(scale))), np.empty(len(groups))
    for ball, rows in enumerate(groups):
        centres[ball] = (members := points[rows]).mean(axis=0)
        radii[ball] = math.sqrt(np.square((members - centres[ball]) * scale).sum(axis=1).max())
    return Balls(np.concatenate(groups), centres, radii + TINY)


def share_in_reach(balls: Balls, centroids: Floats, scale: Floats) -> float:
    """Roughly: how many of the centroids `two_nearest` would measure for a typical point."""
    shares = []
    for ball in range(0, len(balls.radii), math.ceil(len(balls.radii) / _BALLS_TO_JUDGE_BY)):
        distances = np.linalg.norm((centroids - balls.centres[ball]) * scale, axis=1)
        shares.append(np.mean(distances <= distances.min() + 2 * balls.radii[ball]))
    return float(np.mean(shares))


def two_nearest(
    points: Floats, balls: Balls, centroids: Floats, scale: Floats
) -> tuple[Int64s, Int64s, Floats]:
    """Each point's nearest centroid and its next, and by how much their squares differ."""
    (nearest, second), extra = np.zeros((2, len(points)), np.int64), np.empty(len(points))
    room = np.empty(len(centroids)), np.empty(len(centroids), np.int64)
    _find_two_nearest(points, balls, centroids, scale[None], *room, nearest, second, extra)
    return nearest, second, extra


@kernel
def _find_two_nearest(
    points: Floats,
    balls: Balls,
    centroids: Floats,
    scale: Floats,
    squares: Floats,
    shortlist: Int64s,
    nearest: Int64s,
    second: Int64s,
    extra: Floats,
) -> None:
    for ball in range(len(balls.radii)):
        least = next_least = math.inf
        for other in range(len(centroids)):
            squares[other] = square = squared_distance(balls.centres, ball, centroids, other, scale)
            least, next_least = min(least, square), min(next_least, max(least, square))
        # Any that is farther than this from the centre is behind those two for the whole ball.
        reach, listed = (math.sqrt(next_least) + 2 * balls.radii[ball]) * SLACK, 0
        for other in range(len(centroids)):
            shortlist[listed] = other
            listed += squares[other] <= reach * reach
        for place in range(ball * BALL_ROWS, min((ball + 1) * BALL_ROWS, len(points))):
            row = np.uint64(balls.rows[place])
            least = next_least = math.inf
            for at in range(np.uint64(listed)):
                rival = np.uint64(shortlist[at])
                square = squared_distance(points, row, centroids, rival, scale)
                if square < least:
                    second[row], nearest[row] = nearest[row], rival
                    next_least, least = least, square
                elif square < next_least:
                    second[row], next_least = rival, square
            extra[row] = next_least - least
