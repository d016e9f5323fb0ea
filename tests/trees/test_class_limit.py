import base64
import json

import pytest

from streams.events.public import DeadLetter
from streams.trees.settings import LearnerSettings
from tests.support.late import instance, label, sequenced
from tests.support.runs import Transcript, lines_of

LIMIT = 20


@pytest.fixture(autouse=True)
def _few_classes(monkeypatch):
    for module in ("class_limit", "vocabulary"):
        monkeypatch.setattr(f"streams.trees.{module}.MAX_CLASSES", LIMIT)


def run(events, batch_size):
    outputs = Transcript(sequenced(events, batch_size), LearnerSettings(), 1).outputs
    return lines_of(outputs), [each for each in outputs if isinstance(each, DeadLetter)]


@pytest.mark.parametrize("batch_size", [1, 7, 4_096])
def test_a_class_too_many_is_a_dead_letter_and_leaves_the_model_untouched(batch_size):
    classes = [row // 2 % (LIMIT + 5) for row in range(200)]
    events = [instance(row, features={"x": y}, label=y) for row, y in enumerate(classes)]
    lines, letters = run(events, batch_size)
    assert [each.offset for each in letters] == [at for at, y in enumerate(classes) if y >= LIMIT]
    assert lines == run([each for each in events if each.event["label"] < LIMIT], 4_096)[0]
    assert (letters[0].kind, letters[0].topic) == ("too_many_classes", "instances")
    assert json.loads(base64.b64decode(letters[0].value_base64)) == events[2 * LIMIT].event


def test_late_labels_meet_the_limit_at_the_same_record_in_any_blocks():
    events = [each for row in range(40) for each in (instance(row), label(row, row))]
    lines, letters = run(events, 1)
    assert len(lines) == 40
    assert [(each.topic, each.offset) for each in letters] == [("labels", n) for n in range(20, 40)]
    assert run(events, 9) == run(events, 4_096) == (lines, letters)
