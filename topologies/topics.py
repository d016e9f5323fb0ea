"""A model's topics."""

from typing import NamedTuple

from topologies.kafka.admin import TP, TopicSpec
from topologies.kafka.snapshots import Home

# Time must not expire what a replay needs, so workers trim these. A broker frees whole segments.
_TRIMMED = {
    "cleanup.policy": "delete",
    "retention.ms": "-1",
    "retention.bytes": "-1",
    "segment.bytes": str(64 << 20),
}


class Topics(NamedTuple):
    instances: str
    labels: str
    predictions: str
    dead_letters: str
    metrics: str
    settings: str
    start: str
    sequenced: str
    slices: str
    control: str
    results: str
    snapshots: str
    waiting: str

    @classmethod
    def of(cls, model: str) -> "Topics":
        return cls(*(f"{model}.{name.replace('_', '-')}" for name in cls._fields))

    def public_specs(self) -> list[TopicSpec]:
        names = (self.instances, self.labels, self.predictions, self.dead_letters, self.metrics)
        return list(map(TopicSpec, names))

    def internal_specs(self, slices: int) -> list[TopicSpec]:
        single = (self.settings, self.start, self.sequenced, self.results, self.waiting)
        return [
            *(TopicSpec(name, 1, _TRIMMED) for name in single),
            *(TopicSpec(name, slices, _TRIMMED) for name in (self.slices, self.control)),
            TopicSpec(self.snapshots, 1 + slices, _TRIMMED),
        ]

    def home_of_aggregator(self) -> Home:
        inputs = (TP(self.sequenced, 0), TP(self.results, 0))
        name = f"riparian.{self.snapshots}.aggregator"
        return Home(name, inputs, TP(self.snapshots, 0), TP(self.waiting, 0))

    def home_of_slice(self, index: int) -> Home:
        inputs = (TP(self.slices, index), TP(self.control, index))
        return Home(
            f"riparian.{self.snapshots}.slice-{index}", inputs, TP(self.snapshots, 1 + index)
        )
