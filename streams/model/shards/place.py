"""Which of a model's shards an aggregator is."""

from typing import NamedTuple

from streams.events.shards import Layout


class Place(NamedTuple):
    shard: int
    layout: Layout  # at the model's start

    @property
    def is_added_later(self) -> bool:
        return self.shard >= self.layout.count

    @property
    def has_others(self) -> bool:
        """From its own start."""
        return self.shard > 0 or self.layout.count > 1


ALONE = Place(0, Layout())
