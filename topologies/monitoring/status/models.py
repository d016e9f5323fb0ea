"""What `riparian status --json` prints. A null is a figure that is not known."""

from typing import Literal

from pydantic import BaseModel, Field

from streams.events.public import Detection, LabelFates, Score
from topologies.monitoring.status.recent_work import Job, Run

MAX_SHARDS_SHOWN = 16

RoleName = Literal[
    "ingest", "aggregator", "statistics", "controller", "partition", "requests", "scheduler"
]
ShardState = Literal["running", "behind", "stalled", "awaits parent", "no worker", "unknown"]
Measure = Literal["accuracy", "mae", "average_precision"]


class RoleStatus(BaseModel):
    role: RoleName
    slice: int | None = None  # or the number of a k-means partition
    shard: int | None = Field(default=None, exclude=True)
    workers: int | None  # that have its partitions
    lag: int | None  # records for ingest, and blocks of them for the others
    is_behind: bool  # It has yet to read what was there some seconds ago.
    snapshot_age_seconds: float | None = None

    @property
    def name(self) -> str:
        return self.role if self.slice is None else f"{self.noun} {self.slice}"

    @property
    def noun(self) -> str:
        return "slice" if self.role == "statistics" else self.role

    @property
    def lag_unit(self) -> str:
        is_by_record = self.role in ("ingest", "requests", "scheduler")
        return ("record" if is_by_record else "block") + "s" * (self.lag != 1)


class AppStatus(BaseModel):
    name: str
    input_topic: str | None = None
    workers: int | None = None  # in its consumer group
    dead_letters: int | None = None
    roles: list[RoleStatus] = []
    problems: list[str] = []  # whole sentences

    @property
    def is_stopped(self) -> bool:
        return bool(self.roles) and all(role.workers == 0 for role in self.roles)


class KMeansStatus(AppStatus):
    runs: dict[str, int] | None = None  # the latest, by state
    last_finished_run: str | None = None
    last_finished_age_seconds: float | None = None
    latest: list[Run] = Field(default=[], exclude=True)  # oldest first


class JobQueueStatus(AppStatus):
    jobs: dict[str, int] | None = None  # the latest, by state
    latest: list[Job] = Field(default=[], exclude=True)  # oldest first


class LastCommand(BaseModel):
    command: str
    summary: str
    age_seconds: float


class ShardStatus(BaseModel):
    shard: int
    state: ShardState
    share: float | None = None  # of the model's recent rows
    report_age_seconds: float | None = None
    model_version: int | None = None
    rows_predicted: int | None = None
    learned_rows: int | None = None
    detection: Detection | None = None
    recent: Score | None = None
    overall: Score | None = None
    roles: list[RoleStatus]  # its aggregator and its statistics

    @property
    def is_in_trouble(self) -> bool:
        return self.state not in ("running", "unknown")


class ModelStatus(AppStatus):
    task: str | None = None
    preset: str | None = None
    label_topic: str | None = None
    target: str | None = None  # the field of flat records that it predicts
    shard_by: str | None = None
    shards: list[ShardStatus] = []  # Empty if it has none. The other figures are of them all.

    report_age_seconds: float | None = None  # of the figures from here to `overall`
    model_version: int | None = None
    is_frozen: bool | None = None
    rows_predicted: int | None = None
    learned_rows: int | None = None
    waiting_rows: int | None = None
    waiting_labels: int | None = None
    expired_rows: int | None = None  # that gave up waiting for a label
    sample_rate: float | None = None  # the share of rows that has room for a whole wait
    labels: LabelFates | None = None
    recent_labels: LabelFates | None = None
    unscored: int | None = None  # labels whose prediction was null
    bad_timestamps: int | None = None
    expired_unread: int | None = None  # input records that Kafka deleted before they were read
    drifts: int | None = None
    entities: list[str] | None = None  # the columns whose history it keeps
    alerts: int | None = None  # that it has raised
    detection: Detection | None = None
    recent: Score | None = None
    overall: Score | None = None

    last_drift_age_seconds: float | None = None
    memory_bytes: int | None = None  # of the aggregator's worker, or the largest of several
    last_command: LastCommand | None = None
    has_had_input: bool | None = Field(default=None, exclude=True)  # known before any report

    @property
    def sharding(self) -> str | None:
        return f"{len(self.shards)} shards by {self.shard_by or 'id'}" if self.shards else None

    @property
    def shards_to_show(self) -> list[ShardStatus]:
        """Of many: the busiest, and then those in trouble, before the others by their share."""
        by_share = sorted(self.shards, key=lambda each: -(each.share or 0))
        ranked = [*by_share[:1], *sorted(by_share[1:], key=lambda each: not each.is_in_trouble)]
        return sorted(ranked[:MAX_SHARDS_SHOWN], key=lambda each: each.shard)

    @property
    def fates(self) -> dict[str, LabelFates]:
        """Empty unless some label has come apart from its instance."""
        if not (self.labels and self.labels.total and self.recent_labels):
            return {}
        return {"recent": self.recent_labels, "overall": self.labels}

    @property
    def remarks(self) -> dict[str, str]:
        """The counts that are shown only when there is something to say."""
        remarks = {}
        if self.unscored:
            remarks["not scored"] = f"{self.unscored:,} with a null prediction"
        if self.expired_rows:
            remarks["no label"] = f"{self.expired_rows:,} gave up waiting"
        if self.sample_rate is not None and self.sample_rate < 0.995:
            where = " in the fullest shard" * bool(self.shards)
            remarks["room"] = f"{100 * self.sample_rate:.2g}% of rows can wait to the end{where}"
        if self.bad_timestamps:
            remarks["timestamps"] = f"{self.bad_timestamps:,} not believed"
        return remarks


class Verdict(BaseModel):
    models: tuple[str, str]  # The first has the better score.
    measure: Measure
    difference: float
    margin: float | None  # the most that chance explains, with 99 % confidence
    ahead: str | None  # None while it is too close to call, or too early
    summary: str


class Comparison(BaseModel):
    """Of the models that predict the same thing from one input topic."""

    input_topic: str
    detections: dict[str, Detection] = {}  # by model. The recent scores are those to compare.
    scores: dict[str, Score | None]  # by model, over about the same labels
    verdicts: list[Verdict] = []  # the best of those that can be compared, against each other one
    notes: list[str]  # what the scores cover, and what makes them unlike


class Status(BaseModel):
    models: list[ModelStatus]
    comparisons: list[Comparison]
    kmeans: list[KMeansStatus] = []
    job_queues: list[JobQueueStatus] = []
