"""What the topics of every app have in common."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple, Self

from streams.base.errors import RiparianError
from topologies.kafka.admin import TP, TopicSpec
from topologies.settings.security import variable
from topologies.settings.topics import NO_TOPIC, TopicSettings

# The topics that settings can name. These keys are stored, by k-means services as well.
SETTING_OF_TOPIC = {
    "instances": "input_topic",
    "labels": "label_topic",
    "predictions": "output_topic",
    "dead_letters": "dead_letter_topic",
    "metrics": "metrics_topic",
}
INPUTS, OUTPUTS = ("instances", "labels"), ("predictions", "dead_letters", "metrics")

# Kafka's own defaults, which a cluster may have changed.
WRITTEN = {"cleanup.policy": "delete", "max.message.bytes": "1048588"}
# Time must not expire what a replay needs, so workers trim these. A broker frees whole segments.
KEPT = WRITTEN | {"retention.ms": "-1", "retention.bytes": "-1", "segment.bytes": str(64 << 20)}
TO_WRITE = ("Read", "Write", "DescribeConfigs")
TO_TRIM = (*TO_WRITE, "Delete")
DEFAULT_NAMES = TopicSettings()


class Storage(NamedTuple):
    """Where a processor's snapshots are."""

    name: str  # its transactional id
    snapshots: TP
    settled: TP | None = None  # for the parts of its state that are stored only once
    start: TP | None = None  # for what it needs only until its first snapshot


class AppTopics(ABC):
    writer: str  # tells this app's outputs from any others
    group: str
    snapshots: str

    @property
    def transactional_prefix(self) -> str:
        return f"riparian.{self.snapshots}."

    @abstractmethod
    def input_specs(self) -> list[TopicSpec]: ...

    @abstractmethod
    def output_specs(self) -> list[TopicSpec]:
        """The main one first."""

    @abstractmethod
    def internal_specs(self, count: int = 1) -> list[TopicSpec]:
        """With the work shared among so many processors."""


class ServiceTopics(AppTopics):
    """Of an app that RIPARIAN_MODEL names, which stores its settings and may use users' topics."""

    count_setting: ClassVar[
        str
    ]  # the setting that says among how many processors its work is shared
    partitioned: tuple[str, str]  # the topics with a partition for each of those

    @abstractmethod
    def __init__(self, model: str, named: TopicSettings = DEFAULT_NAMES) -> None: ...

    def _name_all(
        self, model: str, prefix: str, defaults: dict[str, str], named: TopicSettings
    ) -> None:
        self.model, self.writer, self.group = model, prefix, f"riparian.{prefix}"
        self.settings, self.sequenced = f"{prefix}.settings", f"{prefix}.sequenced"
        self.snapshots = f"{prefix}.snapshots"
        self._defaults = defaults | {"dead_letters": f"{prefix}.dead-letters"}
        self.public = {
            kind: getattr(named, setting) or self._defaults[kind]
            for kind, setting in SETTING_OF_TOPIC.items()
        }
        self.dead_letters = self.public["dead_letters"]
        for kind in filter(self.is_named, self.public):
            self._check_is_alone(kind)

    @property
    def inputs(self) -> tuple[str, ...]:
        return tuple(self.public[kind] for kind in INPUTS if self.public[kind] != NO_TOPIC)

    @property
    def outputs(self) -> dict[str, str]:
        return {kind: self.public[kind] for kind in OUTPUTS}

    def with_names(self, stored: Mapping[str, str]) -> Self:
        given = {**self.public, **stored}
        named: dict[str, Any] = {SETTING_OF_TOPIC[kind]: name for kind, name in given.items()}
        return type(self)(self.model, TopicSettings.model_construct(**named))

    def is_named(self, kind: str) -> bool:
        return self.public[kind] != self._defaults[kind]

    def input_specs(self) -> list[TopicSpec]:
        return [self.spec_to_use(kind, "Read") for kind in INPUTS[: len(self.inputs)]]

    def output_specs(self) -> list[TopicSpec]:
        names = self.outputs.values()
        return [TopicSpec(name, 1, WRITTEN, TO_WRITE, like=self.inputs) for name in names]

    def spec_to_use(self, kind: str, right: str) -> TopicSpec:
        """For one that others fill or empty. If a user has named it, it must exist."""
        named_by = variable(SETTING_OF_TOPIC[kind]) if self.is_named(kind) else None
        config = WRITTEN if kind in OUTPUTS else None
        return TopicSpec(self.public[kind], 1, config, (right,), named_by, like=self.inputs)

    def partition_storage(self, index: int) -> Storage:
        return Storage(f"{self.transactional_prefix}slice-{index}", TP(self.snapshots, 1 + index))

    def _specs(self, fixed: list[str], single: list[str], count: int) -> list[TopicSpec]:
        """The `fixed` ones are written once, and never trimmed."""
        specs = [
            *(TopicSpec(name, 1, KEPT, TO_WRITE) for name in fixed),
            *(TopicSpec(name, 1, KEPT, TO_TRIM) for name in single),
            *(TopicSpec(name, count, KEPT, TO_TRIM) for name in self.partitioned),
            TopicSpec(self.snapshots, 1 + count, KEPT, TO_TRIM),
        ]
        return [spec._replace(like=self.inputs) for spec in specs]

    def _check_is_alone(self, kind: str) -> None:
        name = self.public[kind]
        uses = [
            SETTING_OF_TOPIC[k] for k, each in self.public.items() if each == name and k != kind
        ]
        uses += ["internal_topic" for spec in self.internal_specs() if spec.name == name]
        if uses:
            raise RiparianError(
                f"{variable(SETTING_OF_TOPIC[kind])} is {name}, which is also the model's "
                f"{uses[0].replace('_', ' ')}. Each needs a topic of its own."
            )
