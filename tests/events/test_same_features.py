from streams.events.same_features import ForSameFeatures
from tests.support.runs import blocks_of


def test_work_is_done_again_whenever_a_name_or_a_text_differs():
    rows = [{"a": 1.0, "b": "x"}, {"a": 2.0, "b": "x"}, {"a": 2.0, "b": "y"}, {"c": 2.0, "b": "y"}]
    kept = ForSameFeatures()
    blocks = blocks_of([(row, None) for row in rows], 1)
    assert [kept.get(block, lambda each: each.ids[0]) for block in blocks] == [0, 0, 2, 3]
    kept.forget()
    assert kept.get(blocks[3], lambda _: "again") == "again"
