"""A model's topics."""

from typing import NamedTuple

from topologies.kafka.admin import TopicSpec


class Topics(NamedTuple):
    instances: str
    predictions: str
    dead_letters: str
    metrics: str
    settings: str
    start: str
    sequenced: str
    slices: str
    control: str
    results: str

    @classmethod
    def of(cls, model: str) -> "Topics":
        return cls(*(f"{model}.{name.replace('_', '-')}" for name in cls._fields))

    def public_specs(self) -> list[TopicSpec]:
        return list(
            map(TopicSpec, (self.instances, self.predictions, self.dead_letters, self.metrics))
        )

    def internal_specs(self, slices: int) -> list[TopicSpec]:
        # A role that starts afresh rebuilds its state from these, so they never expire.
        forever = {"cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "-1"}
        return [
            *(
                TopicSpec(name, 1, forever)
                for name in (self.settings, self.start, self.sequenced, self.results)
            ),
            *(TopicSpec(name, slices, forever) for name in (self.slices, self.control)),
        ]
