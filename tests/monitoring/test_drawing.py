import re

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from streams.events.public import ProgressReport, RegressionScore
from topologies.monitoring.page.charts import Line, axis_over, score_chart
from topologies.monitoring.page.curves import MAX_POINTS, model_curves
from topologies.monitoring.page.markup import MAX_TEXT_CHARACTERS, name, sentence, tag
from topologies.monitoring.status.history import MOST_REPORTS, History, Timed


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ('"><i>', "&quot;&gt;&lt;i&gt;"),
        ("\ud800 \u202eexe\0\n", r"\ud800 \u202eexe\x00\n"),
        ("x" * 100_000, "x" * MAX_TEXT_CHARACTERS + "…"),
    ],
    ids=["markup", "unprintable", "long"],
)
def test_a_name_is_text(text, shown):
    assert name(text).source == f'<bdi title="{shown}">{shown}</bdi>'


def test_a_sentence_is_text_and_keeps_its_long_names_whole():
    long = "x" * 200
    shown = tag("p", sentence(f"{long} <i> {long}. `riparian <b>` shows `them`.")).source
    assert shown == f"<p>{long} &lt;i&gt; {long}. <code>riparian &lt;b&gt;</code> shows `them`.</p>"


@given(st.lists(st.floats(-1e101, 1e101), min_size=1, max_size=3))
@example([1.7e9, 1.7e9 + 3])
@example([0.0, 5e-324])
def test_an_axis_has_a_few_different_ticks_around_any_values(values):
    axis = axis_over("", np.array(values))
    assert 2 <= len(set(axis.ticks.values())) == len(axis.ticks) <= 7
    assert np.abs(axis.percent(np.array(values)) - 50).max() < 50.01


def test_a_curve_is_drawn_where_its_axes_say_and_has_gaps_where_it_has_no_score():
    rows = np.array([0.0, 1_000, 2_000, 4_000])
    line = Line("model", 0, rows, np.array([0.5, 1.0, np.nan, 0.6]))
    chart = score_chart("Recent", "", axis_over("rows", rows), [line], rows[2:3], False).source
    assert 'd="M0.0 100.0h0L25.0 0.0M100.0 80.0h0"' in chart
    assert 'd="M50.0 0V100"' in chart
    ticks = re.findall(r'y="([0-9.]+)%" dy="4" class="up">([^<]+)', chart)
    assert (ticks[0], ticks[-1]) == (("100.0", "50%"), ("0.0", "100%"))


@pytest.mark.parametrize(("idle_seconds", "rate"), [(2, "200 rows/s"), (60, "0 rows/s")])
def test_a_long_history_is_thinned_and_ends_on_its_latest_figures(idle_seconds, rate):
    history, counts = History(), {"learned_rows": 0, "dead_letters": 0, "drifts": 0}
    for at in range(MOST_REPORTS):
        score = RegressionScore.of(1_000, at, 7.5, 9) if at > 100 else None
        report = ProgressReport(seq=at, rows_predicted=1_000 * at, recent=score, **counts)
        history.progress.append(Timed(5_000 * at, report))
    now = 5 * (MOST_REPORTS - 1) + idle_seconds
    charts = model_curves({"old": history, "new": History()}, True, now)
    recent, overall, speed = (each.source for each in charts)
    assert re.findall("<b>(.*?)</b>", recent) == ["1,999", "\N{EN DASH}", "7.5", "9"]
    assert MAX_POINTS < recent.count("L") <= 3 * MAX_POINTS  # in three lines
    assert "No prediction has met its label" in overall
    assert re.findall("<b>(.*?)</b>", speed)[0] == rate


def test_the_time_axis_fits_the_reports_that_have_news():
    """The model was idle for hours before and after a minute of rows."""
    history, counts = History(), {"learned_rows": 0, "dead_letters": 0, "drifts": 0}
    busy = [(7_200 + 5 * at, 100 * (at + 1)) for at in range(13)]
    for second, rows in [(0, 0), (3_600, 0), *busy, (11_000, 1_300), (14_600, 1_300)]:
        score = RegressionScore.of(rows, 1, 2, 3) if rows else None
        report = ProgressReport(seq=0, rows_predicted=rows, recent=score, **counts)
        history.progress.append(Timed(1_000 * second, report))
    recent = model_curves({"m": history}, True, 15_000)[0].source
    [line] = re.findall(r'class="line model-0" d="(M0.0 [^"]*)', recent)
    assert line.count("L") == 12 and line.split("L")[-1].startswith("100.0 ")
    assert ">02:00:30<" in recent
