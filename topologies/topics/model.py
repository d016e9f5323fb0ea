"""The topics of a model of boosted trees."""

from topologies.kafka.admin import TP, TopicSpec
from topologies.settings.security import variable
from topologies.settings.topics import NO_TOPIC, TopicSettings
from topologies.topics.app import DEFAULT_NAMES, SETTING_OF_TOPIC, ServiceTopics, Storage


class ModelTopics(ServiceTopics):
    count_setting = "slices"

    def __init__(self, model: str, named: TopicSettings = DEFAULT_NAMES) -> None:
        self.start, self.slices = f"{model}.start", f"{model}.slices"
        self.control, self.results = f"{model}.control", f"{model}.results"
        self.waiting = f"{model}.waiting"
        self.partitioned = self.slices, self.control
        self._name_all(model, model, {kind: f"{model}.{kind}" for kind in SETTING_OF_TOPIC}, named)
        # `labels` is `NO_TOPIC` for a model without one.
        self.instances, self.labels, self.predictions, _, self.metrics = self.public.values()

    def input_specs(self) -> list[TopicSpec]:
        instances, *labels = super().input_specs()
        way_out = f"For a model with no label topic, set {variable('label_topic')}={NO_TOPIC}."
        return [instances, *(spec._replace(way_out=way_out) for spec in labels)]

    def internal_specs(self, count: int = 1) -> list[TopicSpec]:
        single = [self.start, self.sequenced, self.results, self.waiting]
        return self._specs([self.settings], single, count)

    def aggregator_storage(self, _: int = 0) -> Storage:
        name = f"{self.transactional_prefix}aggregator"
        return Storage(name, TP(self.snapshots, 0), TP(self.waiting, 0), TP(self.start, 0))
