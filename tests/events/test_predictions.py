import json

from hypothesis import example, given
from hypothesis import strategies as st

from tests.support.runs import prediction_lines


@given(st.lists(st.text('%bds"\\,{é\n', max_size=4).map("<{}>".format), min_size=1, unique=True))
@example(["100%", "%b", 'a":0,"b'])
def test_any_label_stays_text_in_its_event(labels):
    stream = [({}, label) for label in [*labels, None]]
    events = [json.loads(line) for line in prediction_lines(stream, preset="oza", members=1)]
    assert [list(event["probabilities"]) for event in events] == [
        labels[:seen] for seen in range(len(stream))
    ]
    assert [event["prediction"] for event in events] == [None] + labels[:1] * len(labels)
