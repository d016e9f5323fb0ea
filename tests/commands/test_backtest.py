"""`evaluate` on a file whose rows have times, and whose labels come late by the clock."""

import json
from datetime import timedelta
from zoneinfo import ZoneInfo

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streams.base.errors import RiparianError
from streams.files.reading import Reading
from streams.files.row_file import RowFile
from streams.files.timeline import timing_of
from streams.model.model_file import load_model
from streams.model.predictor import Predictor
from tests.support.commands import error_of, riparian
from tests.support.payments import START, payments, write_table
from topologies.commands.learning.evaluation import Evaluation
from topologies.settings.environment import Settings, as_flags

ROWS = payments(900)


class Run:
    def __init__(self, path, delay=None, label_time=None, labels=None, sort=False, **options):
        self.warnings, self.blocks = [], []
        own = {name: options.pop(name) for name in Evaluation._fields if name in options}
        self.evaluation = Evaluation(
            Reading(path, id="id", ignore=options.pop("ignore", ())),
            Settings(**{"time_field": "time", "entities": "card,shop"} | options),
            timing=timing_of(delay, label_time, labels, sort),
            warn=lambda message: self.warnings.append(as_flags(message)),
            **{"batch_size": 4_096} | own,
        )
        self.report, self.model = self.evaluation.run(lambda block, _: self.blocks.append(block))
        self.lines = [line for block in self.blocks for line in block.to_json()]
        self.learned = self.model.aggregator.learner.count("learned_rows")


@pytest.fixture
def table(tmp_path):
    def write(rows=ROWS, name="rows.csv", without=("settled",)):
        return write_table(tmp_path / name, rows, without)

    return write


def refusal_of(*arguments, **options):
    with pytest.raises(RiparianError) as caught:
        Run(*arguments, **options)
    return as_flags(caught.value.message)


def test_no_label_is_used_before_it_arrives_and_all_are_learned_in_the_end(table):
    flipped = [row | {"label": "fraud"} if at >= 400 else row for at, row in enumerate(ROWS)]
    run, other = Run(table(), "12h"), Run(table(flipped), "12h")
    unaffected = sum(row["time"] <= ROWS[400]["time"] + timedelta(hours=12) for row in ROWS)
    assert run.lines[:unaffected] == other.lines[:unaffected]
    assert run.lines[unaffected : unaffected + 5] != other.lines[unaffected : unaffected + 5]
    assert (run.learned, run.report.labelled_rows, run.warnings) == (900, 900, [])


@pytest.mark.parametrize("batch_size", [3, 4_096])
def test_each_prediction_is_scored_against_its_own_label(table, batch_size):
    run = Run(table(ROWS[:200], without=()), label_time="settled", batch_size=batch_size)
    given = [each.given_labels[code] for each in run.blocks for code in each.given]
    assert given == [row["label"] for row in ROWS[:200]]
    arrivals = [ms for each in run.blocks for ms in each.label_times]
    assert arrivals == [1_000 * row["settled"].timestamp() for row in ROWS[:200]]
    assert not any("settled" in name for name in run.model.aggregator.vocabulary.column_names)


@pytest.mark.slow
def test_every_way_to_give_the_same_labels_gives_the_same_predictions(table, tmp_path):
    rows = [row | {"settled": row["time"] + timedelta(hours=12)} for row in ROWS]
    labels = [{"id": row["id"], "label": row["label"], "time": row["settled"]} for row in rows]
    bare, both = table(rows, "bare.csv", ("label", "settled")), table(rows, "both.csv", ())
    as_events = tmp_path / "labels.jsonl"
    as_events.write_text("\n".join(json.dumps(each, default=str) for each in labels[::-1]))
    parquet = tmp_path / "rows.parquet"
    pq.write_table(pa.Table.from_pylist(rows), parquet)
    runs = [
        Run(table(rows), "12h", batch_size=37),
        Run(both, label_time="settled"),
        Run(parquet, label_time="settled"),
        *(Run(parquet, label_time="settled", cache=tmp_path / "cache") for _ in "12"),
        Run(bare, labels=as_events),
        Run(bare, "720 min", labels=table(labels, "labels.csv", ("time",))),
        Run(both, label_time="settled", labels=table(rows, "l.csv", ("time", "card", "shop"))),
    ]
    expected = Run(table(rows), "12h")
    for run in runs:
        assert (run.lines, run.warnings, run.report.target) == (expected.lines, [], "label")
        assert run.report.scores == expected.report.scores


@pytest.mark.parametrize("zone", [None, "UTC", "Europe/Berlin", "America/St_Johns"])
@pytest.mark.parametrize("year", [1969, 2018])
def test_parquet_keeps_its_instants_through_daylight_saving(tmp_path, zone, year):
    first = START.replace(year=year, month=10, day=27, microsecond=250)
    moments = [first + timedelta(minutes=50 * step) for step in range(300)]
    times = pa.array(moments, pa.timestamp("us", zone))
    pq.write_table(pa.table({"x": range(300), "y": [0] * 300, "time": times}), tmp_path / "f.pq")
    values = Settings(time_field="time").learner
    file = RowFile(Reading(tmp_path / "f.pq", values=values, is_timed=True, is_in_order=True))
    [block] = file.blocks(4_096)
    assert block.times.tolist() == pytest.approx(
        [1e3 * each.timestamp() for each in moments], 1e-14
    )
    assert file.target == "y"
    if zone == "Europe/Berlin":  # Its parts stay those of the local clock.
        assert f"T{moments[0].astimezone(ZoneInfo(zone)):%H:%M}" in block.to_json()[0].decode()


def test_a_row_a_little_late_is_predicted_where_it_stands(table):
    rows = payments(300, jitter_seconds=1_200)
    for delay, warnings in (("1h", 0), ("1s", 1)):
        run = Run(table(rows), delay)
        assert [json.loads(line)["id"] for line in run.lines] == [row["id"] for row in rows]
        assert (run.learned, len(run.warnings)) == (300, warnings)


@pytest.mark.parametrize("rows", [900, 60])
def test_a_file_out_of_order_is_refused_at_its_line_or_sorted(table, rows):
    moved = [*ROWS[1:rows], ROWS[0] | {"time": START - timedelta(minutes=1)}]
    refusal = refusal_of(table(moved), "1h")
    assert f"rows.csv, line {rows + 1}: its time, 2018-03-31T23:59:00Z, is " in refusal
    assert "pass --sort" in refusal
    assert (
        Run(table(moved), "1h", sort=True).lines == Run(table(moved[-1:] + moved[:-1]), "1h").lines
    )


@pytest.mark.parametrize(
    ("change", "options", "expected"),
    [
        ({}, {"time_field": "Time"}, "Did you mean --time time?"),
        ({}, {"label_time": "setled"}, "Did you mean --label-time settled?"),
        ({"time": "soon"}, {}, "line 7: 'soon' in column \"time\": it is not a time"),
        ({"time": ""}, {}, 'line 7: column "time" has no time.'),
        ({"settled": ""}, {"label_time": "settled"}, "row 6: it has a label, but"),
        ({}, {"delay": "a week"}, "Give a duration such as"),
        ({}, {"delay": "7d", "time_field": None}, "Pass --time."),
        ({}, {"delay": "7d", "label_time": "settled"}, "cannot go together"),
        ({}, {"time_field": "id"}, "name the same column"),
        ({}, {"ignore": ("time",)}, 'leaves out column "time"'),
        ({}, {"shuffle_seed": 1}, "--shuffle cannot go with"),
    ],
)
def test_a_mistake_is_named(table, change, options, expected):
    rows = [*ROWS[:5], ROWS[5] | change, *ROWS[6:20]]
    assert expected in refusal_of(table(rows, without=()), **options)


def test_labels_with_other_ids_are_counted_or_refused(table):
    labels = [{"id": f"p{row}", "label": row % 2} for row in range(40, 70)]
    path = table(labels, "labels.csv")
    assert "10 of the 30 labels" in Run(table(ROWS[:60]), "1m", labels=path).warnings[0]
    assert "No id in column" in refusal_of(table(ROWS[:40]), "1m", labels=path)


def test_the_wait_grows_with_the_delay_unless_it_is_given(table):
    rows = [row | {"time": START + 20 * (row["time"] - START)} for row in ROWS[:400]]
    run = Run(table(rows), "10d")
    assert run.learned == 400
    assert "RIPARIAN_LABEL_WAIT_SECONDS=864000" in run.warnings[0]
    run = Run(table(rows), "10d", label_wait_seconds="1 day")
    [warning] = run.warnings
    assert f"{400 - run.learned} of 400 labels were not learned" in warning
    assert run.learned < 100


def test_rows_with_no_report_take_the_expired_label_after_their_wait(table):
    reports = [row | {"label": row["label"].replace("ok", "")} for row in ROWS]
    run = Run(table(reports), "1h", expired_label="ok", label_wait_seconds="12h")
    first = next(at for at, line in enumerate(run.lines) if json.loads(line)["prediction"])
    assert timedelta(hours=12) < ROWS[first]["time"] - ROWS[0]["time"] < timedelta(hours=24)
    assert (run.learned, run.report.expired_rows) == (900, sum(not row["label"] for row in reports))


@pytest.mark.parametrize("year", [1850, 1970, 2300])
def test_waits_end_in_any_century(table, year):
    rows = [row | {"time": row["time"].replace(year=year)} for row in ROWS]
    runs = [Run(table(each), "1d", label_wait_seconds="6h") for each in (rows, ROWS)]
    assert runs[0].learned == runs[1].learned < 450
    assert runs[0].model.aggregator.join.count("bad_timestamps") == 0


@pytest.mark.slow
def test_a_saved_model_keeps_its_time_column(table):
    options = ["--id", "id", "--label-delay", "12 Hours", "--entities", "card,shop"]
    first = riparian("evaluate", table(), "--time", "time", *options, "--save", "m", "--json")
    assert (json.loads(first.stdout)["rows"], first.stderr) == (900, "")
    timeless = table(name="timeless.csv", without=("time", "settled"))
    assert 'has no column "time"' in error_of("evaluate", timeless, "--load", "m", *options)
    assert 'has no column "time"' in error_of("predict", "m", timeless)


@pytest.mark.slow
def test_a_training_job_makes_the_model_of_evaluate(table, tmp_path):
    (tmp_path / "data").mkdir()
    table(ROWS[:500], "data/part-1.csv", ("label", "settled"))
    table(ROWS[500:], "data/part-2.csv", ("label", "settled"))
    table(ROWS, "data/labels.csv", ("time", "card", "shop", "amount"))
    config = {"id": "id", "time": "time", "entities": "card,shop", "alert_rate": 0.1}
    config |= {"labels": "labels.csv", "label_time": "settled", "score_from": "1d"}
    job = riparian(
        "job", "run", "--data", "data", "--output", "out", "--config", json.dumps(config)
    )
    assert job.returncode == 0, job.stderr
    trained = load_model(tmp_path / "out" / "riparian.model")
    expected = Run(table(without=()), label_time="settled", alert_rate=0.1).model.saved().first
    assert (trained.target, trained.alert_rate) == ("label", 0.1)
    assert any(name.startswith("history.") for name in trained.arrays)
    [rows] = RowFile(Reading(table(), id="id")).blocks(4_096)
    assert Predictor(trained).predict(rows).to_json() == Predictor(expected).predict(rows).to_json()


@pytest.mark.parametrize("spelling", ["%Y%m%d%H%M%S", "%Y%m%d%H%M"])
def test_a_time_of_digits_alone_is_no_epoch(table, spelling):
    digits = [row | {"time": row["time"].strftime(spelling)} for row in ROWS]
    assert Run(table(digits), "12h").lines == Run(table(), "12h").lines


def test_rows_dated_ahead_may_not_let_labels_out_early(table):
    def ahead(rows):
        return [
            row | {"time": row["time"] + timedelta(hours=4 * (at in rows))}
            for at, row in enumerate(ROWS)
        ]

    [warning] = Run(table(ahead({300})), "2h").warnings
    assert "row 302: it is 235 minutes behind" in warning
    assert "labels from their future" in refusal_of(table(ahead(range(0, 900, 50))), "2h")
    assert Run(table(ahead(range(0, 900, 50))), "2h", sort=True).warnings == []


def test_options_that_would_be_misread_are_named(table):
    assert "Give a duration" in refusal_of(table(), "3M")
    assert "Did you mean --entities card?" in refusal_of(table(), entities="crad")
    assert "is no feature" in refusal_of(table(), entities="card+label")
    [warning] = Run(table(), score_from_ms=30_000.0).warnings
    assert "so all are scored" in warning


def test_a_file_of_labels_as_people_export_it(table):
    numbered = [row | {"id": at} for at, row in enumerate(ROWS)]
    rows = table(numbered, without=("label", "settled"))

    def run(labels, *columns, **options):
        chosen = [{name: each[name] for name in ("id", *columns, "label")} for each in labels]
        return Run(rows, labels=table(chosen, "labels.csv"), **options)

    lines = run(numbered, delay="12h").lines
    assert run([each | {"id": float(each["id"])} for each in numbered], delay="12h").lines == lines
    assert run(numbered + [each | {"label": "x"} for each in numbered], delay="12h").lines == lines
    assert "No label is dated after its row" in run(numbered, "time").warnings[0]
    reported = [each for each in numbered if each["label"] == "fraud"]
    assert "--expired-label" in run(reported, delay="12h").warnings[0]


@pytest.mark.slow
def test_predict_refuses_or_sorts_a_file_that_is_newest_first(table, tmp_path):
    rows, model = payments(3_500), tmp_path / "model"
    riparian("evaluate", table(rows[:3_000]), "--id", "id", "--time", "time", "--save", model)
    new = [
        row | {"time": row["time"] + timedelta(seconds=at)} for at, row in enumerate(rows[3_000:])
    ]
    backwards = table(new[::-1], "backwards.csv")
    assert "--sort" in error_of("predict", model, backwards)
    in_order = riparian("predict", model, table(new), "--id", "id").stdout
    assert riparian("predict", model, backwards, "--id", "id", "--sort").stdout == in_order != ""
