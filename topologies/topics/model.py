"""The topics of a model of boosted trees."""

from collections.abc import Mapping
from copy import copy
from typing import Self

from streams.events.shards import Layout
from topologies.kafka.admin import TP, TopicSpec
from topologies.settings.security import variable
from topologies.settings.topics import NO_TOPIC, TopicSettings
from topologies.topics.app import DEFAULT_NAMES, OUTPUTS, SETTING_OF_TOPIC, ServiceTopics, Storage


class ModelTopics(ServiceTopics):
    count_setting = "slices"
    layout = Layout()

    def __init__(self, model: str, named: TopicSettings = DEFAULT_NAMES) -> None:
        self.start, self.slices = f"{model}.start", f"{model}.slices"
        self.control, self.results = f"{model}.control", f"{model}.results"
        self.waiting, self.shard_snapshots = f"{model}.waiting", f"{model}.shard-snapshots"
        self.partitioned = self.slices, self.control
        self._name_all(model, model, {kind: f"{model}.{kind}" for kind in SETTING_OF_TOPIC}, named)
        # `labels` is `NO_TOPIC` for a model without one.
        self.instances, self.labels, self.predictions, _, self.metrics = self.public.values()

    def with_layout(self, layout: Layout) -> Self:
        topics = copy(self)
        topics.layout = layout
        return topics

    def with_names(self, stored: Mapping[str, str]) -> Self:
        return super().with_names(stored).with_layout(self.layout)

    def input_specs(self) -> list[TopicSpec]:
        instances, *labels = super().input_specs()
        way_out = f"For a model with no label topic, set {variable('label_topic')}={NO_TOPIC}."
        return [instances, *(spec._replace(way_out=way_out) for spec in labels)]

    def output_specs(self) -> list[TopicSpec]:
        """Each shard writes to the partition with its own number."""
        return [spec._replace(partitions=self.layout.count) for spec in super().output_specs()]

    def outputs_to_widen(self) -> list[TopicSpec]:
        """They say which are a user's own."""
        return [
            spec._replace(named_by=self.spec_to_use(kind, "Write").named_by)
            for kind, spec in zip(OUTPUTS, self.output_specs(), strict=True)
        ]

    def internal_specs(self, count: int = 1) -> list[TopicSpec]:
        """With shards, each has one slice whatever the count."""
        shards = self.layout.count
        single = [self.start, self.sequenced, self.results, self.waiting]
        sizes = dict.fromkeys(single, shards)
        if shards > 1:
            count, sizes[self.shard_snapshots] = shards, shards - 1
        specs = self._specs([self.settings], list(sizes), count)
        return [spec._replace(partitions=sizes.get(spec.name, spec.partitions)) for spec in specs]

    def aggregator_storage(self, shard: int = 0) -> Storage:
        """The other partitions of `.snapshots` are the statistics', whose number grows too."""
        name, snapshots = f"{self.transactional_prefix}aggregator", TP(self.snapshots, 0)
        if shard:
            name, snapshots = f"{name}-{shard}", TP(self.shard_snapshots, shard - 1)
        return Storage(name, snapshots, TP(self.waiting, shard), TP(self.start, shard))
