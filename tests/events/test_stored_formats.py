"""What any format version stored in a model's topics still opens, and means the same."""

import zipfile
from itertools import product

import pytest

from streams.errors import BrokenLogError, RiparianError
from streams.events.codec import FORMAT_VERSION, decode
from streams.in_process import InProcessModel, Lane
from streams.state import State
from streams.trees.aggregator import Aggregator
from streams.trees.presets import LocalStatistics
from streams.trees.settings import LearnerSettings
from tests.support.data import ROOT
from tests.support.record_fixture import MODELS
from tests.support.runs import assert_nearly_equal, lines_of
from topologies.boosted_vht.stored_settings import StoredSettings
from topologies.kafka.admin import TP
from topologies.kafka.snapshots import SNAPSHOT_VERSION, content_of, read_manifest
from topologies.stored_inputs import StoredInputs

every_fixture = pytest.mark.parametrize(
    "fixture", list(product(range(1, FORMAT_VERSION + 1), MODELS)), ids=str
)


def stored(fixture, topic, kind="topics"):
    version, model = fixture
    with zipfile.ZipFile(ROOT / "tests" / "fixtures" / f"{kind}-v{version}.zip") as archive:
        return [
            archive.read(name) for name in archive.namelist() if name.startswith(f"{model}/{topic}")
        ]


@every_fixture
def test_aggregator_replays_to_the_stored_predictions(fixture):
    settings = StoredSettings.model_validate_json(stored(fixture, "settings")[0])
    aggregator = Aggregator(settings.learner, slices=2)
    rejected, rows = map(decode, stored(fixture, "sequenced"))
    outputs = [*aggregator.on_input(rows)]
    for answers in stored(fixture, "results"):
        outputs += aggregator.on_answers(decode(answers))

    assert aggregator.learner.branch(0) or aggregator.learner.branch(1)
    expected = stored(fixture, "predictions")[0].splitlines()
    assert_nearly_equal(lines_of(outputs), expected)
    [letter] = aggregator.on_input(rejected)
    assert (letter.offset, letter.value_preview) == (200, "not JSON")


@every_fixture
def test_a_model_knows_its_topics_and_where_it_began(fixture):
    settings, inputs = stored(fixture, "settings")
    assert StoredSettings.model_validate_json(settings).topics == {"predictions": "scores"}
    began = StoredInputs.model_validate_json(inputs)
    assert (began.first_offset(TP("orders", 1), "id"), began.fields.target) == (7, "status")


@every_fixture
@pytest.mark.parametrize("index", [0, 1])
def test_statistics_replay_to_the_stored_answers(fixture, index):
    def choices(blocks):
        fields = ["digest", "column", "threshold", "missing_left"]
        return [row for b in blocks if b.slice == index for row in b.answers[fields].tolist()]

    statistics = LocalStatistics(index, 2)
    events = map(decode, stored(fixture, f"slices-and-control-{index}"))
    answers = [block for event in events for block in statistics.on_event(event)]
    assert choices(answers) == choices(map(decode, stored(fixture, "results"))) != []


@pytest.mark.parametrize("fixture", list(product(range(1, SNAPSHOT_VERSION + 1), MODELS)), ids=str)
def test_processors_go_on_from_their_snapshots_to_the_stored_predictions(fixture):
    aggregator = Aggregator(LearnerSettings(**MODELS[fixture[1]][1]), slices=2)
    statistics = [LocalStatistics(index, 2) for index in range(2)]
    for index, processor in enumerate([aggregator, *statistics]):
        *pieces, manifest = stored(fixture, f"processor-{index}", "snapshots")
        content = content_of(read_manifest(manifest, "topic").state, dict(enumerate(pieces)))
        processor.resume(State.unpacked(content, {}))
    assert aggregator.join.count("waiting_rows") > 25

    model = InProcessModel(aggregator, list(map(Lane, statistics)))
    lines = lines_of(model.run(map(decode, stored(fixture, "sequenced", "snapshots"))))
    assert_nearly_equal(lines, stored(fixture, "predictions", "snapshots")[0].splitlines())


def test_a_snapshot_from_a_newer_release_is_refused_and_not_passed_over():
    with pytest.raises(RiparianError, match="snapshot format 999"):
        read_manifest(b'{"version": 999}', "m.snapshots")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda event: b'{"features": {"x": 1}}', "not a Riparian event"),
        (lambda event: event[:8] + b"\xe7\x03" + event[10:], "format version 999"),
        (lambda event: event[:10] + b"\xff" + event[11:], "damaged"),
        (lambda event: event[:30], "damaged"),
        (lambda event: event[:-9], "damaged"),
    ],
    ids=["foreign", "newer", "unknown kind", "cut in the header", "cut in an array"],
)
def test_an_event_that_cannot_be_read_is_refused(damage, message):
    with pytest.raises(BrokenLogError, match=message):
        decode(damage(stored((FORMAT_VERSION, "stacked"), "sequenced")[1]))
