"""What a table does to training: it sets the number of steps, and the steps between decays."""

from collections.abc import Iterator
from itertools import takewhile

from streams.errors import RiparianError
from streams.tuning.config_edits import add_block, set_number
from streams.tuning.config_tree import Block, Entry
from streams.tuning.notices import Notice
from streams.tuning.row_values import steps_of
from streams.tuning.table import Table

STEP_ROWS = {"num_steps": "__NUM_STEPS__", "decay_steps": "__DECAY_STEPS__"}
_DECAYING_RATE = "exponential_decay_learning_rate"


def set_steps(root: Block, table: Table) -> list[Notice]:
    return [*_set_num_steps(root, table), *_set_decay_steps(root, table)]


def _set_num_steps(root: Block, table: Table) -> Iterator[Notice]:
    trainings = root.all("train_config")
    if STEP_ROWS["num_steps"] not in table.rows and not root.last("train_config", "num_steps"):
        # Were the row required here too, no table could leave such a config as it is.
        yield Notice(0, f"num_steps stays unset, as {table.name} has no __NUM_STEPS__ row.")
        return
    blocks = [each.block for each in trainings] or [add_block(root, "train_config")]
    _set_in_last(blocks, "num_steps", table)


def _set_decay_steps(root: Block, table: Table) -> Iterator[Notice]:
    for config in root.all("train_config", "optimizer_config"):
        optimizers = _chosen([config], "_optimizer")
        holders = [rate for each in optimizers for rate in each.block.all("learning_rate")]
        rates = _chosen(holders, "_learning_rate")
        if not rates:
            yield Notice(config.line, "this optimizer has no learning rate, so it is left alone.")
        elif rates[-1].name != _DECAYING_RATE:
            rate = rates[-1]
            yield Notice(rate.line, f"{rate.name} has no decay steps, so it is left alone.")
        else:
            _set_in_last([each.block for each in rates], "decay_steps", table)


def _chosen(holders: list[Entry], ending: str) -> list[Entry]:
    """Of the members of a oneof, the last counts. It may be given in several parts."""
    members = [
        each for holder in holders for each in holder.block.entries if each.name.endswith(ending)
    ]
    return list(takewhile(lambda each: each.name == members[-1].name, reversed(members)))[::-1]


def _set_in_last(parts: list[Block], key: str, table: Table) -> None:
    """The parts of a message that is given twice are merged, and the last value counts."""
    if (row := table.rows.get(STEP_ROWS[key])) is None:
        raise RiparianError(
            f"{table.name} has no row for {STEP_ROWS[key]}. "
            f'Add one, with feature_info such as {{"{key}": 1000}}.'
        )
    block = next((each for each in reversed(parts) if each.last(key)), parts[-1])
    set_number(block, key, steps_of(row, key))
