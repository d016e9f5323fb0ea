"""A model with shards, on real workers."""

import json
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor

import pytest

from streams.base.errors import RiparianError
from streams.model.model_file import load_shards
from tests.kafka.test_operating import STREAM, riparian
from tests.support.cluster import Model, instance_records
from tests.support.late import label


def test_shards_are_raised_and_operated_amid_kills_and_predict_each_row_once(model, tmp_path):
    def predictions(rows, shards):
        found = model.consume(rows, partitions=shards, quiet_seconds=0.2)
        assert all(json.loads(each.value).get("shard", 0) == each.partition for each in found)
        return [json.loads(each.value) for each in found]

    def send(start, end, is_labelled=True):
        rows = [(features, truth if is_labelled else None) for features, truth in STREAM[start:end]]
        model.produce(instance_records(rows, start))

    def matched_labels():
        records = model.consume(0, "metrics", partitions=4, quiet_seconds=0.2)
        reports = [json.loads(each.value) for each in records if each.key == b"labels"]
        newest = {each.get("shard", 0): each["overall"] for each in reports}
        return sum(map(Counter, newest.values()), Counter())

    first, second = model.start_worker(), model.start_worker()
    second.wait_for_log("Reading")
    send(0, 2_000)
    send(2_000, 2_300, is_labelled=False)
    predictions(2_300, 1)
    riparian(model, "model", "tag", "whole")

    # From one to two and then four, while rows flow. A worker dies in between.
    with ThreadPoolExecutor(1) as thread:
        thread.submit(send, 2_300, 4_000)
        said = riparian(model, "model", "configure", "shards=2", "shard_by=card")
    assert "Shard 1: Started from shard 0. From seq 0 on" in said
    send(4_000, 5_000)
    first.kill()
    send(5_000, 6_000, is_labelled=False)
    riparian(model, "model", "configure", "shards=4")
    send(6_000, 7_000)
    said = predictions(7_000, 4)
    assert sorted(each["id"] for each in said) == list(range(7_000))
    seqs, shards_of_card = defaultdict(list), defaultdict(set)
    for each in said:
        seqs[each.get("shard", 0)].append(each["seq"])
        if each["id"] >= 6_000:
            shards_of_card[STREAM[each["id"]][0]["card"]].add(each["shard"])
    assert [own == list(range(len(own))) for own in seqs.values()] == [True] * 4
    assert {len(own) for own in shards_of_card.values()} == {1}
    newest = [each for each in said if each.get("shard") == 3][:100]
    assert sum(each["prediction"] == STREAM[each["id"]][1] for each in newest) > 75

    # A label has only its id, and finds its row in whichever shard that waits.
    waiting = [*range(2_000, 2_300), *range(5_000, 6_000)]
    labels = [label(at, STREAM[at][1]) for at in waiting] + [label("nobody's", "ok")]
    model.produce([(None, each.value) for each in labels], "labels")
    second.wait_until(lambda: matched_labels() == {"used": len(waiting), "unknown_id": 1})

    said = riparian(model, "model", "rollback", "whole")
    assert said.count("Rolled back to version 1.") == 1 and said.count("From seq") == 4
    assert "no longer hold it" in riparian(model, "model", "forget", "card=card-007")
    with pytest.raises(RiparianError, match="can only be raised"):
        riparian(model, "model", "configure", "shards=2")
    riparian(model, "export", str(path := tmp_path / "whole.model"))
    saved = load_shards(path)
    assert [each.rows_predicted for each in saved.models] == [len(seqs[at]) for at in range(4)]
    assert riparian(model, "model", "load", str(path)).count("From seq") == 4


@pytest.mark.long
def test_a_new_model_takes_its_shards_from_its_settings_or_its_file(model, broker, tmp_path):
    worker = model.start_worker(shards=3, shard_by="card")
    model.produce(instance_records(STREAM[:3_000]))
    rows = Counter(each.partition for each in model.consume(3_000, partitions=3))
    assert rows.total() == 3_000 and len(rows) == 3
    assert "RIPARIAN_SHARDS=3" in model.start_worker(shards=2).last_words()
    assert worker.stop() == 0
    riparian(model, "export", str(path := tmp_path / "three.model"))

    with Model(broker, tmp_path) as heir:
        heir.start_worker(start_from=path)
        heir.produce(instance_records(STREAM[3_000:3_300], 3_000))
        found = heir.consume(300, partitions=3)
        firsts = {each.partition: json.loads(each.value)["seq"] for each in reversed(found)}
        assert firsts == rows

    riparian(model, "model", "delete", "--yes")
    left = [each for each in model.list_topics() if each.startswith(model.name)]
    assert f"{model.name}.shard-snapshots" not in left
