"""`evaluate`, `predict` and `explain` with shards."""

import json
import os
import signal
from itertools import compress
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from sklearn.metrics import average_precision_score, log_loss, mean_absolute_error, roc_auc_score

from streams import BoostedVHTClassifier
from streams.base.errors import RiparianError
from streams.events.predictions import PredictionBlock
from streams.events.shards import Layout
from streams.files.reading import Reading
from streams.model.embedded import EmbeddedModel
from streams.model.model_file import load_shards
from streams.model.shards.place import Place
from streams.records.routing import Router
from streams.records.settings import FieldSettings
from streams.trees.settings import LearnerSettings
from tests.support.commands import write_csv
from tests.support.data import numeric_stream
from tests.support.late import dealt_out, instance, with_labels_late
from tests.support.payments import payments, write_table
from tests.support.runs import blocks_of, untimed
from tests.support.serving import serving
from topologies.commands.cli import cli
from topologies.commands.learning.evaluation import Evaluation
from topologies.serving.open_inference import metadata_of
from topologies.serving.sources import FileSource, LiveSource
from topologies.settings.environment import Settings, as_flags

pytestmark = pytest.mark.slow

ROWS = payments(900)
STREAM = [({key: row[key] for key in ("amount", "card", "shop")}, row["label"]) for row in ROWS]
BY_SHOP = "--shards", 2, "--shard-by", "shop"


@pytest.fixture
def riparian(capfd):
    def run(*arguments):
        cli(list(map(str, arguments)), standalone_mode=False)
        return capfd.readouterr().out

    return run


@pytest.fixture
def evaluate(riparian):
    def run(*arguments):
        scores = riparian("evaluate", *arguments, "--json", "--predictions", "out.jsonl")
        return json.loads(scores), Path("out.jsonl").read_bytes().splitlines()

    return run


def as_workers_would(events, layout):
    lines = []
    for shard, inputs in enumerate(dealt_out(events, layout)):
        outputs = EmbeddedModel(LearnerSettings(), 1, place=Place(shard, layout)).run(inputs)
        lines += [
            line for each in outputs if isinstance(each, PredictionBlock) for line in each.to_json()
        ]
    return sorted(untimed(lines), key=lambda line: json.loads(line)["id"])


@pytest.mark.parametrize(("by", "delay"), [("id", 0), ("shop", 40)])
def test_each_row_gets_its_shards_prediction_and_the_scores_cover_all(evaluate, by, delay):
    # The shards meet the classes in different orders.
    stream = [(features, "fraud") for features, _ in STREAM[:2]] + STREAM[2:]
    options = "--shards", 3, "--shard-by", by, "--label-delay", delay, "--batch-size", 300
    scores, lines = evaluate(write_csv(Path("rows.csv"), stream), *options)
    events = [instance(at, features=each, label=truth) for at, (each, truth) in enumerate(stream)]
    layout = Layout(counts=(3,), by=None if by == "id" else by)
    assert lines == as_workers_would(with_labels_late(stream, delay) if delay else events, layout)

    scored = [each for each in map(json.loads, lines) if each["prediction"]]
    truths = [stream[each["id"]][1] for each in scored]
    is_fraud = [truth == "fraud" for truth in truths]
    chances = [each["probabilities"].get("fraud", 0) for each in scored]
    right = sum(each["prediction"] == truth for each, truth in zip(scored, truths, strict=True))
    assert (scores["shards"], scores["shard_by"], scores["positive"]) == (3, layout.by, "fraud")
    assert (scores["scored_rows"], scores["accuracy"]) == (len(scored), right / len(scored))
    assert scores["log_loss"] == pytest.approx(log_loss(is_fraud, chances), rel=0.05)
    assert scores["roc_auc"] == pytest.approx(roc_auc_score(is_fraud, chances), abs=0.01)
    expected = average_precision_score(is_fraud, chances)
    assert scores["average_precision"] == pytest.approx(expected, abs=0.01)


def test_estimates_and_their_intervals_are_scored_for_the_whole(evaluate):
    file = write_csv(Path("rows.csv"), stream := numeric_stream(600))
    scores, lines = evaluate(file, "--shards", 2, "--task", "regression", "--interval", 0.8)
    events = map(json.loads, lines)
    scored = [e for e in events if None not in (e["prediction"], stream[e["id"]][1])]
    truths, estimates = zip(*((stream[e["id"]][1], e["prediction"]) for e in scored), strict=True)
    held = [each["lower"] <= stream[each["id"]][1] <= each["upper"] for each in scored]
    assert scores["mae"] == pytest.approx(mean_absolute_error(truths, estimates))
    assert scores["interval_coverage"] == pytest.approx(sum(held) / len(held))


def test_a_file_with_shards_goes_on_predicts_and_is_explained_and_served(riparian, evaluate):
    parts = {"all": STREAM, "first": STREAM[:600], "rest": STREAM[600:]}
    whole, first, rest = (write_csv(Path(f"{name}.csv"), each) for name, each in parts.items())
    _, expected = evaluate(whole, *BY_SHOP, "--explain", 2)
    evaluate(first, *BY_SHOP, "--save", "two.model", "--report", "first.html")
    assert "2 shards by" in Path("first.html").read_text()
    assert evaluate(rest, "--load", "two.model", "--explain", 2)[1] == expected[600:]

    evaluate(rest, "--load", "two.model", "--shards", 4, "--save", "four.model")
    raised = load_shards(Path("four.model"))
    assert (raised.layout, raised.rows_predicted) == (Layout(counts=(2, 4), by="shop"), 900)
    with pytest.raises(RiparianError, match="fits only its own rows"):
        evaluate(rest, "--load", "two.model", "--shard-by", "card")
    with pytest.raises(RiparianError, match="takes only a model with none"):
        BoostedVHTClassifier.load("two.model")

    riparian("predict", "two.model", rest, "--output", "predicted.jsonl", "--explain", 2)
    predicted = list(map(json.loads, Path("predicted.jsonl").read_bytes().splitlines()))
    learning = list(map(json.loads, expected[600:]))
    shards = [each["shard"] for each in learning]
    assert [(each["id"], each["shard"]) for each in predicted] == list(enumerate(shards))
    instances = [{"id": ',"seq":0', "features": features} for features, _ in STREAM[600:]]
    with serving(load_shards(Path("two.model")), explain=2) as client:
        served = client.predict(instances)
    assert [(each["seq"], each["shard"]) for each in served] == list(enumerate(shards))
    assert {each["id"] for each in served} == {',"seq":0'}
    for row in map(shards.index, (0, 1)):  # Until a shard learns its next row, all three agree.
        assert predicted[row] == learning[row] | {"id": row, "seq": 0}
        assert served[row] == learning[row] | {"id": ',"seq":0', "seq": row}

    one, other = (
        json.loads(riparian("explain", "two.model", "--json", "--shard", at)) for at in (0, 1)
    )
    assert (other["learned_rows"], other["shards"], other["shard"]) == (600, 2, 1)
    assert one["importance"] == other["importance"] and one["tree"] != other["tree"]
    assert sum(one["importance"].values()) == pytest.approx(1)


def test_shards_that_get_no_rows_are_named_and_hide_nothing_of_the_others(capfd):
    router, block = Router(Layout(counts=(4,), by="shop")), next(iter(blocks_of(STREAM)))
    stream = list(compress(STREAM, router.owners(block) == 2))
    options = "--shards", "4", "--shard-by", "shop", "--positive", "Fraud", "--save", "m.model"
    cli(["evaluate", str(write_csv(Path("rows.csv"), stream)), *options], standalone_mode=False)
    idle, positive = capfd.readouterr().err.splitlines()
    assert "3 of the 4 shards have learned nothing" in idle and "with many values" in idle
    assert 'No label learned so far is "Fraud"' in positive

    saved, live = load_shards(Path("m.model")), LiveSource(Settings())
    followed = [EmbeddedModel(each, 1).aggregator for each in saved.models]
    live._live.aggregators, live._live.aggregator = dict(enumerate(followed)), followed[0]
    live._live.found = SimpleNamespace(fields=FieldSettings())
    for source in (FileSource("m", saved, FieldSettings(), 0), live):
        inputs = metadata_of("m", source.current()).inputs
        assert {each.name for each in inputs} == stream[0][0].keys()


def test_what_does_not_fit_a_files_shards_is_refused_in_terms_of_that_file(evaluate):
    file = write_csv(Path("rows.csv"), STREAM[:9])
    evaluate(file, *BY_SHOP, "--save", "two.model")
    lacking = write_csv(Path("other.csv"), [({"amount": 1}, "ok")])
    for arguments, problem in (
        ((file, "--shards", 1), "--shards can only raise that"),
        ((file, "--ignore", "shop"), "must be a feature of rows.csv"),
        ((lacking,), "must be a feature of other.csv"),
    ):
        with pytest.raises(RiparianError) as caught:
            evaluate(*arguments, "--load", "two.model")
        message = as_flags(caught.value.message)
        assert message.startswith("two.model has 2 shards by 'shop'") and problem in message


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        (["--shard-by", "Shop"], "Did you mean --shard-by shop?"),
        (["--shard-by", "label"], '--shard-by names "label", which is no feature'),
        (["--shard-by", "card", "--ignore", "c*"], '--shard-by names "card", which is no feature'),
    ],
)
def test_a_column_that_cannot_divide_the_rows_is_refused(evaluate, options, problem):
    with pytest.raises(RiparianError) as caught:
        evaluate(write_csv(Path("rows.csv"), STREAM[:9]), "--shards", 2, *options)
    assert problem in as_flags(caught.value.message)


def test_a_file_with_no_header_may_have_the_field_anywhere_and_its_ids_are_no_field(evaluate):
    records = [{"key": f"k{at}", "x": at, "label": at % 2} for at in range(20)]
    Path("rows.jsonl").write_text("\n".join(map(json.dumps, records)))
    options = "rows.jsonl", "--id", "key", "--shards", 2
    assert evaluate(*options, "--shard-by", "key")[0]["shard_by"] is None
    with pytest.raises(RiparianError, match=r'No row of rows.jsonl has a value for "shop"'):
        evaluate(*options, "--shard-by", "shop")


def test_the_end_of_a_shards_process_ends_the_run_and_the_others(tmp_path):
    before = set(psutil.Process().children())

    def kill_one(*_):
        if len(new := set(psutil.Process().children()) - before) == 2:
            os.kill(min(each.pid for each in new), signal.SIGKILL)

    file = write_table(tmp_path / "rows.csv", ROWS, without=("id", "time", "settled"))
    with pytest.raises(RiparianError, match=r"The process of shard \d has been ended"):
        Evaluation(Reading(file), Settings(shards=2), 10).run(kill_one)
    assert set(psutil.Process().children()) == before


@pytest.mark.parametrize("command", [["predict", "two.model"], ["evaluate", "--load", "two.model"]])
def test_rows_from_before_the_history_get_one_warning_for_all_shards(riparian, capfd, command):
    table = write_table(Path("rows.csv"), payments(12_000), ("settled",))
    history = "--time", "time", "--entities", "card,shop"
    riparian("evaluate", table, "--id", "id", *history, *BY_SHOP, "--save", "two.model")
    cli([*command, str(table), "--id", "id"], standalone_mode=False)
    assert capfd.readouterr().err.count("predicted from their future") == 1
