"""Greedy k-means++: of a few random points, the one that lowers the loss most becomes a centroid.

A candidate is far from most points. Estimates rule out whole balls, and then single points, for
all candidates at once. That only saves work: the winner is always the candidate with the least
`_loss_with`, and of several the first.
"""

import math
from typing import NamedTuple

import numpy as np

from streams.base.arrays import Float32s, Floats, Int32s, Int64s
from streams.kernels.compiled import inlined, kernel
from streams.kernels.lanes import largest, load_line
from streams.kmeans.background import Check
from streams.kmeans.balls import BALL_ROWS, SLACK, TINY, Balls
from streams.kmeans.distances import (
    AT_ONCE,
    GROUP,
    LENGTH,
    UNDERFLOW,
    Screen,
    estimate,
    screen_of,
    squared_distance,
)

_CELLS_BETWEEN_CHECKS = 50_000_000
_ROUNDING_PER_TERM = 2.0**-49  # of a sum, with room to spare


class _Sample(NamedTuple):
    points: Floats
    weights: Floats
    scale: Floats  # a table of one row
    balls: Balls


class _Room(NamedTuple):
    candidates: Int32s
    gains: Floats
    offsets: Float32s  # a table of one row. A score less this is below the squared distance.
    reaches: Floats  # by ball: no candidate at a greater squared distance gains from it
    open_balls: Int64s
    near: Int64s  # the rows that a candidate may gain from


class Greedy:
    def __init__(self, points: Floats, weights: Floats, scale: Floats, balls: Balls) -> None:
        self._sample, count = _Sample(points, weights, scale[None], balls), len(balls.radii)
        # First the points, ball by ball, and then the centres. Both are filled up with repeats.
        rows = np.resize(balls.rows, count * BALL_ROWS)
        centres = np.resize(np.arange(count), count + -count % AT_ONCE)
        self._screen = screen_of(np.concatenate([points[rows], balls.centres[centres]]), scale)

    def choose(self, draws: Floats, squares: Floats, chances: Floats, check: Check) -> Int64s:
        """A row of the sample for each row of `draws`, which has at most `GROUP` columns.

        `squares` are the points' distances from the centroids so far, and are kept up to date.
        `chances` are those of the first step.
        """
        points, count = self._sample.points, len(self._sample.balls.radii)
        lanes = np.zeros(GROUP, np.int32), np.zeros(GROUP), np.zeros((1, GROUP), np.float32)
        lists = np.empty(count, np.int64), np.empty(len(points), np.int64)
        fixed = self._sample, self._screen, _Room(*lanes, np.full(count, np.inf), *lists)
        chosen, running = np.empty(len(draws), np.int64), np.cumsum(chances)
        for first in range(0, len(draws), steps := max(1, _CELLS_BETWEEN_CHECKS // points.size)):
            check()
            some = slice(first, first + steps)
            _choose(*fixed, draws[some], squares, running, chosen[some])
        return chosen


@kernel
def _choose(
    sample: _Sample,
    screen: Screen,
    room: _Room,
    draws: Floats,
    squares: Floats,
    running: Floats,
    chosen: Int64s,
) -> None:
    points, trials = sample.points, draws.shape[1]
    for step in range(len(draws)):
        for trial in range(trials):
            room.candidates[trial] = _row_at(running, draws[step, trial])
        near = _add_up_gains(sample, screen, room, trials, squares)
        chosen[step] = best = _best_candidate(sample, room, trials, squares, running[-1])
        for at in range(near):
            square = squared_distance(points, room.near[at], points, best, sample.scale)
            squares[room.near[at]] = min(squares[room.near[at]], square)
        loss = 0.0
        for row in range(np.uint64(len(points))):
            loss += sample.weights[row] * squares[row]
            running[row] = loss


@inlined
def _row_at(running: Floats, share: float) -> int:
    """The first whose running total is above that share of the whole, or else the last."""
    low, high = 0, len(running) - 1
    wanted = share * running[high]
    while low < high:
        middle = (low + high) // 2
        if running[middle] > wanted:
            high = middle
        else:
            low = middle + 1
    return low


@inlined
def _add_up_gains(
    sample: _Sample, screen: Screen, room: _Room, trials: int, squares: Floats
) -> int:
    """By how much each candidate would lower the loss. Returns how many rows are `near`."""
    points, weights, scale, balls = sample
    count, opened, near = len(balls.radii), 0, 0
    _estimate_some(points, room.candidates, trials, screen, count * BALL_ROWS, len(screen.lengths))
    for trial in range(GROUP):
        own = screen.found[LENGTH, trial] * screen.trust
        room.offsets[0, trial] = UNDERFLOW - own if trial < trials else -math.inf
        room.gains[trial] = 0.0
    for ball in range(count):
        room.open_balls[opened] = ball
        opened += _least_bound(screen, room, ball) <= room.reaches[ball]
    for at in range(opened):
        ball, farthest = room.open_balls[at], 0.0
        first = ball * BALL_ROWS
        _estimate_some(points, room.candidates, trials, screen, first, first + BALL_ROWS)
        for place in range(min(BALL_ROWS, len(points) - first)):
            row = balls.rows[first + place]
            farthest, most = max(farthest, squares[row]), squares[row] + TINY * TINY
            if _least_bound(screen, room, place) > most:
                continue
            room.near[near] = row
            near += 1
            for trial in range(trials):
                if (screen.scores[place, trial] - room.offsets[0, trial]) * screen.unit <= most:
                    square = squared_distance(points, row, points, room.candidates[trial], scale)
                    room.gains[trial] += weights[row] * max(squares[row] - square, 0.0)
        reach = (balls.radii[ball] + math.sqrt(farthest)) * SLACK
        room.reaches[ball] = reach * reach
    return near


@kernel
def _estimate_some(
    points: Floats, candidates: Int32s, trials: int, screen: Screen, start: int, stop: int
) -> None:
    """The scores of that stretch of the screen go to the top of `scores`."""
    origin, factors, unit, trust, doubled, lengths, group, scores, found = screen
    doubled, lengths = doubled[start:stop], lengths[start:stop]
    some = Screen(origin, factors, unit, trust, doubled, lengths, group, scores, found)
    estimate(points, candidates, 0, trials, some)


@inlined
def _least_bound(screen: Screen, room: _Room, place: int) -> float:
    negated = load_line(room.offsets, 0, 0) - load_line(screen.scores, place, 0)
    bound: float = -largest(negated) * screen.unit
    return bound


@inlined
def _best_candidate(sample: _Sample, room: _Room, trials: int, squares: Floats, loss: float) -> int:
    """The gains decide, unless they are so close that the rounding of a loss could."""
    most, close = 0.0, 0
    for trial in range(trials):
        most = max(most, room.gains[trial])
    enough = most - loss * len(squares) * _ROUNDING_PER_TERM - TINY * TINY
    for trial in range(trials):
        room.candidates[close] = room.candidates[trial]
        close += not room.gains[trial] < enough
    best: int = room.candidates[0]
    if close > 1 and loss > 0:
        least = math.inf
        for trial in range(close):
            left = _loss_with(sample, squares, room.candidates[trial])
            if left < least:
                best, least = room.candidates[trial], left
    return best


@inlined
def _loss_with(sample: _Sample, squares: Floats, candidate: int) -> float:
    loss = 0.0
    for row in range(np.uint64(len(squares))):
        square = squared_distance(sample.points, row, sample.points, candidate, sample.scale)
        loss += sample.weights[row] * min(squares[row], square)
    return loss
