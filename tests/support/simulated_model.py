"""A model of boosted trees in the simulator: its settings and records, and what must come out."""

import json
import random
from contextlib import nullcontext
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from streams.events.codec import decode, encode
from streams.events.rows import Tick, holds_labels, partition_of
from streams.model.aggregator import Metric
from streams.model.embedded import EmbeddedModel
from tests.support.data import mixed_stream, numeric_stream
from tests.support.late import LABELS, START_MS, Sent, as_records, instance, label, sequenced
from tests.support.operating import Operated, command, file_of, upload
from tests.support.runs import EAGER, lines_of
from tests.support.simulator import NOW_SECONDS, World, naming_seed, simulated
from tests.support.small_store import all_on_disk
from topologies.boosted_vht.topology import topology
from topologies.kafka.admin import TP
from topologies.settings.environment import Settings

ROWS = 400


def any_settings(rng, seed, state_dir):
    learner = rng.choice([{}, {}, {"task": "regression"}, EAGER | {"grace_period": 20}])
    return Settings(
        **learner,
        entities=["card"] if seed % 3 == 2 else [],
        model="m",
        members=3,
        seed=seed,
        state_dir=state_dir,
        split_lag=rng.choice([0, 30, 2_000]),
        label_wait_seconds=rng.choice([0.1, 1e6]),
        waiting_rows=rng.choice([40, None]),
        expired_label=rng.choice([None, None, 1.5 if "task" in learner else "down"]),
        slices=rng.choice([1, 2, 3]),
        snapshot_seconds=rng.choice([10, 60]),
    )


def of_cards(rng, is_regression):
    """Each card keeps its label for a while, which only its history shows."""
    labels, stream = [0] * 12, []
    for card in rng.choices(range(12), k=ROWS):
        labels[card] = rng.randrange(4) if rng.random() < 0.1 else labels[card]
        truth = 1.5 * labels[card] if is_regression else ["down", "up"][labels[card] % 2]
        stream.append(({"card": card, "amount": rng.random() + 2 * labels[card] * card}, truth))
    return stream


def any_events(rng, stream):
    timed = []
    for row, (features, truth) in enumerate(stream):
        way = "none" if truth is None else rng.choice(["own", "example", *["late"] * 4, "twice"])
        own = {"label": truth} if way == "own" else {}
        timed.append((row, instance(row, None, features, **own)._replace(source=2 * (row % 2))))
        for _ in range({"late": 1, "example": 1, "twice": 2}.get(way, 0)):
            fields = {"features": features} if way == "example" else {}
            timed.append((row + rng.uniform(-10, 80), label(row, truth, **fields)))
        if rng.random() < 0.02:
            timed.append((row, Sent(rng.choice([0, LABELS]), {"label": []})))
    # Instances of two partitions are merged by time only while labels are still to come.
    return [*(event for _, event in sorted(timed, key=lambda pair: pair[0])), label("last", 0)]


def _any_command(rng, settings, world):
    match rng.choice(["tag", "rollback", "freeze", "configure", "slices", "load", "forget"]):
        case "tag":
            return [command("tag", name="good")]
        case "rollback":
            return [command("rollback", wanted=rng.choice(["good", 0, 1]))]
        case "freeze":
            return [command(rng.choice(["freeze", "resume"]))]
        case "configure":
            return [
                command("configure", values=rng.choice([{"members": 2}, {"ignore": ["amount"]}]))
            ]
        case "slices":
            slices, world.needs_rebalance = rng.randint(1, 4), True
            for topic, number in product(("m.slices", "m.control"), range(slices)):
                world.broker.logs.setdefault(TP(topic, number), [])
            return [command("configure", values={"slices": slices})]
        case "load":
            other = Operated(task=settings.task, members=2)
            other.feed([({"amount": at}, 1.5 * (at % 2)) for at in range(50)])
            return upload(file_of(other.model.saved()))
        case "forget":
            return [command("forget", values=[("card", str(rng.randrange(12)))])]


def _check_purges(broker):
    """Once the workers rest, the log begins after each purge."""
    purges = {
        each.get("id") for each in map(json.loads, broker.values("m.metrics")) if "purges" in each
    }
    for record in broker.records(TP("m.sequenced", 0)):
        if (id_ := getattr(decode(record.value), "id", "")) in purges:
            purges.remove(id_)
            assert record.offset < broker.starts[TP("m.sequenced", 0)], "a purge has not ended"
    for partition in broker.partitions_of("m.slices"):
        left = broker.records(partition, broker.starts[partition])
        assert len({decode(each.value).epoch for each in left}) <= 1, "an old epoch is left"


def _undisturbed(settings, inputs):
    """What each output topic should hold."""
    model = EmbeddedModel(settings.learner, settings.slices, threads=False, join=settings.join)
    outputs = list(model.run(inputs))
    metrics = [each for each in outputs if isinstance(each, Metric)]
    return {
        "predictions": lines_of(outputs),
        "metrics": [each.model_dump_json(exclude_none=True).encode() for each in metrics],
        "epochs": model.aggregator.operations.epoch,
        "dead letters": model.aggregator.dead_letters,
        "history features": len(model.aggregator.history.feature_names),
    }


# So that the few rows of a simulation fill parts that are stored only once.
@patch("streams.join.pages.PAGE_ROWS", 32)
@patch("streams.join.kept_rows._FULL_SIZE", 200)
def simulate(seed):
    """Returns what has happened, and how often. A failure names its seed."""
    with TemporaryDirectory() as state_dir, all_on_disk() if seed % 2 else nullcontext():
        return _simulate(seed, Path(state_dir))


def _simulate(seed, state_dir):
    rng = random.Random(seed)
    settings = any_settings(rng, seed, state_dir)
    is_regression = settings.task == "regression"
    stream = (numeric_stream if is_regression else mixed_stream)(ROWS, seed)
    events = any_events(rng, of_cards(rng, is_regression) if settings.entities else stream)
    world = World(topology, settings, seed)
    broker, has_commands = world.broker, seed % 5 in (1, 2, 4)
    # Once time passes, the worker's ticks say when labels are learned.
    if has_a_clock := rng.random() < 0.3:
        world.seconds_per_step, world.splits_inputs = 0.01, rng.random() < 0.5
    for source, record in as_records(events):
        topic = "m.labels" if holds_labels(source) else "m.instances"
        broker.append(TP(topic, partition_of(source)), record.value, time_ms=record.timestamp)

    def ask_for_a_report(_):
        broker.append(TP("m.sequenced", 0), encode(Tick(report=True)))

    def give_a_command(_):
        if len(broker.logs[TP("m.predictions", 0)]) > 40 * world.happened["commands"]:
            world.happened["commands"] += 1
            *pieces, last = _any_command(rng, settings, world)
            for event in (*pieces, last._replace(time_ms=1_000 * NOW_SECONDS)):
                broker.append(TP("m.sequenced", 0), encode(event))

    def damage_the_cache(_):
        """A worker may have a file mapped, so another takes its place."""
        for path in sorted(state_dir.rglob("*.parts"), key=Path.read_bytes)[::2]:
            content = path.read_bytes()
            path.unlink()
            path.write_bytes(content[: len(content) // 2] + b"!" + content[len(content) // 2 + 1 :])
            world.happened["cached files damaged"] += 1

    async def do_chores():
        world.do_chores()
        await world.settle()

    def is_done():
        inputs = [each for each in broker.logs if each.topic in ("m.instances", "m.labels")]
        committed = {each: at for each, (_, (at, _)) in broker.committed.items()}
        return all(committed.get(each) == len(broker.logs[each]) for each in inputs) and (
            len(broker.logs[TP("m.predictions", 0)]) >= ROWS
        )

    with naming_seed(seed):
        with simulated(world) as run:
            actions = [ask_for_a_report, damage_the_cache, *[give_a_command] * has_commands]
            run(world.storm(is_done, actions))
            for _ in range(12 * has_commands):  # A purge takes two snapshots.
                run(do_chores())
        predictions = broker.values("m.predictions")
        ids = [json.loads(line)["id"] for line in predictions]
        assert sorted(ids) == list(range(ROWS)), "not one for each instance"
        replay = _undisturbed(settings, map(decode, broker.values("m.sequenced")))
        assert predictions == replay["predictions"], "predictions differ from a replay"
        numbered = [each for each in broker.values("m.metrics") if b'"after_seq"' not in each]
        assert numbered == replay["metrics"], "metrics differ from a replay"
        read_at = 1_000 * NOW_SECONDS - START_MS
        calm = _undisturbed(settings, sequenced(events, 4096, is_regression, read_at=read_at))
        letters = len(broker.values("m.dead-letters"))
        assert letters == calm["dead letters"], "not one dead letter for each"
        _check_purges(broker)
        if not (has_a_clock or has_commands):
            assert predictions == calm["predictions"], "predictions differ from a calm run"
    world.happened["epochs"] = replay["epochs"]
    world.happened["history features"] = replay["history features"]
    world.happened["settled parts stored"] = len(broker.records(TP("m.waiting", 0)))
    world.happened["records trimmed"] = broker.starts[TP("m.sequenced", 0)]
    return world.happened
