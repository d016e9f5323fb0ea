"""Starting the statistics afresh, when a command has given the aggregator another state.

All that the two exchange carries its epoch, and is numbered from 0 within it. A slice begins an
epoch once both of its inputs have said so, since a replay may still need answers of the last one.
"""

from typing import NamedTuple


class SliceEpoch(NamedTuple):
    slice: int
    epoch: int


class ControlEpoch(NamedTuple):
    slice: int
    epoch: int
    slices: int  # A slice beyond these has nothing to do.
