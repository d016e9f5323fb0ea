"""A model with shards in the simulator. With an odd seed they are raised while rows flow."""

import json
import random
from collections import deque
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

from streams.events.codec import decode, encode
from streams.events.rows import holds_labels, partition_of
from streams.model.aggregator import Metric
from streams.model.embedded import EmbeddedModel
from streams.model.operations.changes import Configuration
from streams.model.shards.place import Place
from tests.support.late import START_MS, as_records, dealt_out
from tests.support.operating import command
from tests.support.runs import lines_of
from tests.support.simulated_model import ROWS, any_events, any_settings, of_cards
from tests.support.simulator import NOW_SECONDS, World, naming_seed, simulated
from topologies.boosted_vht.topology import topology
from topologies.kafka.admin import TP
from topologies.topics.model import ModelTopics
from topologies.topics.settings_topic import FROM_THE_OLDEST, place_of

_COMMANDS = (
    lambda: command("tag", name="good"),
    lambda: command("rollback", wanted=0),
    lambda: command("configure", values={"members": 2}),
    lambda: command("forget", values=[("card", "3")]),
)


def replayed(settings, logs):
    """Each shard's outputs, and the models. A new shard gets its state from its parent's replay."""
    outputs, models, inheritances = [], [], [[] for _ in logs]
    for shard, log in enumerate(logs):
        place = Place(shard, settings.layout)
        model = EmbeddedModel(
            settings.learner, settings.slices, False, 0, settings.join, None, place
        )
        outputs.append(list(model.run([*inheritances[shard], *log])))
        models.append(model)
        for child, event in model.to_other_shards:
            inheritances[child] += [event] * hasattr(event, "checksum")
    return outputs, models


def simulate_shards(seed):
    with TemporaryDirectory() as state_dir, naming_seed(seed):
        _Story(seed, Path(state_dir)).check()


class _Story:
    def __init__(self, seed, state_dir):
        self.rng = rng = random.Random(seed)
        self.is_raised = seed % 2 == 1
        layout = {"shards": rng.choice([1, 1, 2] if self.is_raised else [2, 3])}
        layout["shard_by"] = rng.choice(["card", "card", None])
        self.settings = settings = any_settings(rng, seed, state_dir).model_copy(update=layout)
        self.events = any_events(rng, of_cards(rng, settings.task == "regression"))
        self.world = World(self._topology, settings, seed)
        self.broker, self.layout, self.commands = self.world.broker, settings.layout, []
        self.unsent = deque(as_records(self.events))
        if self.is_raised:
            self.world.seconds_per_step, self.world.splits_inputs = 0.01, rng.random() < 0.5
        self._add_partitions()
        for partition in product(["m.instances", "m.labels"], range(2)):
            self.broker.logs.setdefault(TP(*partition), [])
        self.broker.logs.pop(TP("m.labels", 1))
        if self.is_raised and settings.shards == 1 and seed % 3:  # It spreads over them at first.
            self.broker.logs.setdefault(TP("m.predictions", 1), [])

    def check(self):
        if not self.is_raised:
            self._produce(count=len(self.unsent))
        with simulated(self.world) as run:
            actions = [self._produce, self._give_a_command, self._hear] * self.is_raised
            run(self.world.storm(self._is_done, actions, self._before_resting))
        said = self._by_shard("m.predictions")
        ids = [json.loads(line)["id"] for own in said for line in own]
        assert sorted(ids) == list(range(ROWS)), "not one for each instance"
        logs = [self.broker.records(TP("m.sequenced", at)) for at in range(self.layout.count)]
        outputs, _ = replayed(self.settings, [[decode(r.value) for r in log] for log in logs])
        assert said == list(map(lines_of, outputs)), "predictions differ from a replay"
        for written, own in zip(self._by_shard("m.metrics"), outputs, strict=True):
            metrics = [
                each.model_dump(mode="json", exclude_none=True)
                for each in own
                if isinstance(each, Metric)
            ]
            assert [json.loads(each) | {"shard": 0} for each in written] == [
                each | {"shard": 0} for each in metrics
            ], "metrics differ from a replay"
        self._check_commands()
        if not self.is_raised:
            is_regression, read_at = (
                self.settings.task == "regression",
                1_000 * NOW_SECONDS - START_MS,
            )
            calm = dealt_out(self.events, self.layout, 4096, is_regression, read_at)
            assert said == list(map(lines_of, replayed(self.settings, calm)[0])), (
                "unlike a calm run"
            )

    def _check_commands(self):
        """Each takes effect once in every shard that there is by then, in one order."""
        for shard, written in enumerate(self._by_shard("m.metrics")):
            reports = [each for each in map(json.loads, written) if each["kind"] == "command"]
            assert [each["id"] for each in reports] == [
                id_ for id_, shards in self.commands if shard < shards
            ], "a shard has missed a command"

    def _by_shard(self, topic):
        lines = [
            r.value for each in self.broker.partitions_of(topic) for r in self.broker.records(each)
        ]
        events = [(json.loads(line), line) for line in lines if b'"after_seq"' not in line]
        events.sort(key=lambda pair: pair[0]["seq"])
        return [
            [line for event, line in events if event.get("shard", 0) == shard]
            for shard in range(self.layout.count)
        ]

    def _topology(self, settings):
        """As a worker that starts, it knows what commands have changed."""
        app = topology(settings)
        app.watch.__self__.changes = self._changes() if hasattr(self, "broker") else []
        return app

    def _changes(self):
        found = map(Configuration.model_validate_json, self.broker.values("m.settings"))
        return list({each.change: each for each in found}.values())

    def _hear(self, worker):
        worker.topology.watch.__self__.changes = self._changes()

    def _produce(self, _=None, count=25):
        for _ in range(min(count, len(self.unsent))):
            source, record = self.unsent.popleft()
            topic = "m.labels" if holds_labels(source) else "m.instances"
            self.broker.append(
                TP(topic, partition_of(source)), record.value, time_ms=record.timestamp
            )

    def _predictions(self):
        return sum(
            len(self.broker.records(each)) for each in self.broker.partitions_of("m.predictions")
        )

    def _give_a_command(self, _):
        if self._predictions() < 30 * (1 + len(self.commands)) or len(self.commands) > 4:
            return
        event = self.rng.choice(_COMMANDS)()
        if len(self.commands) % 3 == 0:
            done = [each.rewinds for each in self._changes()[-1:]] or [{}]
            if len(rewinds := list(done[0].values())) < len(self.layout.counts) - 1:
                return  # It would be refused.
            self.layout = self.layout.raised_to(self.layout.count + self.rng.choice([1, 2]))
            self._add_partitions()
            rewind = {
                place_of(each): FROM_THE_OLDEST.resume_offset(each, "1:1", mark, rewinds)
                for each, (_, mark) in self.broker.committed.items()
                if each.topic in ("m.instances", "m.labels")
            }
            event = command(
                "configure",
                values={"shards": self.layout.count},
                rewind=rewind,
                raises=len(rewinds),
            )
        self.commands.append((event.id, self.layout.count))
        self.broker.append(
            TP("m.sequenced", 0), encode(event._replace(time_ms=1_000 * NOW_SECONDS))
        )

    def _add_partitions(self):
        topics, self.world.needs_rebalance = ModelTopics("m").with_layout(self.layout), True
        for spec in topics.output_specs() + topics.internal_specs(self.settings.slices):
            for number in range(spec.partitions):
                self.broker.logs.setdefault(TP(spec.name, number), [])

    def _before_resting(self):
        self._produce(count=len(self.unsent))

    def _is_done(self):
        if not self.world.is_stormy:
            for worker in self.world.workers:
                self._hear(worker)
        reports = (
            sum(b'"kind":"command"' in line for own in self._by_shard("m.metrics") for line in own)
            if self._predictions() >= ROWS
            else -1
        )
        inputs = [each for each in self.broker.logs if each.topic in ("m.instances", "m.labels")]
        raises = "+" * (len(self.layout.counts) - 1)
        marks = [self.broker.committed.get(each, (0, (-1, "")))[1] for each in inputs]
        return (
            not self.unsent
            and reports >= sum(shards for _, shards in self.commands)
            and all(
                at == len(self.broker.logs[each]) and note.startswith(f"{raises}/")
                for each, (at, note) in zip(inputs, marks, strict=True)
            )
        )
