"""Writes the fixtures of the current format versions: `python -m tests.support.record_fixture`.

They hold what small models store in topics, snapshots and files, and the predictions made.
An existing one is never replaced, since users may hold data in its format.
"""

import io
import zipfile
import zlib

from streams.base.state import EVENT_FORMAT, SNAPSHOT_FORMAT
from streams.events.codec import decode, encode
from streams.model.embedded import EmbeddedModel
from streams.model.model_file import MODEL_FORMAT_VERSION, write_model
from streams.records.settings import FieldSettings
from streams.trees.settings import LearnerSettings
from tests.support.cluster import instance_records
from tests.support.data import ROOT, mixed_stream, numeric_stream
from tests.support.late import label, sequenced, with_labels_late
from tests.support.runs import Record, Transcript, blocks_of, ingest_all, lines_of, trained
from topologies.boosted_vht.stored_settings import StoredSettings
from topologies.runtime.snapshots import Manifest, Part
from topologies.topics.settings_topic import Beginning, StoredInputs

# Long enough for boosted trees, and with enough categories for pairs.
_WITH_TILLS = [
    ({"x": row.get("x"), "till": f"t{at % 13}"}, target)
    for at, (row, target) in enumerate(numeric_stream(820))
]
MODELS = {
    "stacked": (mixed_stream(200), {"members": 2}),
    "regression": (numeric_stream(200), {"members": 2, "task": "regression"}),
    "oza": (
        mixed_stream(200),
        {"preset": "oza", "members": 2, "grace_period": 30, "delta": 0.1, "tie_threshold": 0.5},
    ),
    "boosting": (_WITH_TILLS, {"members": 2, "task": "regression", "max_leaves": 2}),
}


def models_of(version):
    return [name for name in MODELS if version > 1 or name != "boosting"]


def saved_rows(stream):
    return 3 * len(stream) // 5


def _topics(stream, settings):
    settings = LearnerSettings(**settings)
    values = [*instance_records(stream), (b"key", b"not JSON")]
    records = [Record(offset, *keyed) for offset, keyed in enumerate(values)]
    rejected, rows = ingest_all(records)
    run = Transcript([decode(rows)], settings, slices=2)
    inputs = StoredInputs(
        topics={"instances": "orders", "labels": "none"},
        fields=FieldSettings(target="status"),
        start_at="latest",
        beginnings={"orders": Beginning(topic_id="id", offsets=[5, 7])},
        mark="0badc0de",
    )
    own = StoredSettings(learner=settings, topics={"predictions": "scores"})
    topics = {
        "settings": [own.model_dump_json(), inputs.model_dump_json()],
        "sequenced": [rejected, rows],
        "slices-and-control-0": map(encode, run.inputs[0]),
        "slices-and-control-1": map(encode, run.inputs[1]),
        "results": map(encode, run.answers),
        "predictions": [b"\n".join(lines_of(run.outputs))],
    }
    return {f"{topic}/{at}": each for topic in topics for at, each in enumerate(topics[topic])}


def _snapshots(stream, settings):
    """Of every processor, half way through labels that come late, and the input that follows."""
    settings, is_regression = LearnerSettings(**settings), "task" in settings
    events = with_labels_late(stream, 30)
    first, *rest = sequenced([label("early", 1), *events], 2 * saved_rows(stream), is_regression)
    model, parts = EmbeddedModel(settings, 2, threads=False), {}
    list(model.run([first]))
    model.saved()  # hands over every answer
    [(state, *_)] = model.aggregator.snapshot()
    for index, each in enumerate([state, *(each.snapshot()[0].state for each in model.statistics)]):
        pieces = [bytes(each.packed()), b"{}"]
        state_part, index_part = (Part([at], zlib.crc32(piece)) for at, piece in enumerate(pieces))
        manifest = Manifest(next_offsets=[1, 0], state=state_part, index=index_part)
        parts |= {
            f"processor-{index}/{at}": piece
            for at, piece in enumerate([*pieces, manifest.model_dump_json()])
        }
    parts |= {f"sequenced/{at}": encode(each) for at, each in enumerate(rest)}
    return parts | {"predictions": b"\n".join(lines_of(model.run(rest)))}


def _model(stream, settings):
    rows = saved_rows(stream)
    model, file = trained(stream[:rows], slices=2, **settings), io.BytesIO()
    write_model(model.saved(), file)
    [block] = blocks_of(stream[rows:])
    lines = lines_of(model.run([block._replace(offsets=block.offsets + rows)]))
    return {"model": file.getvalue(), "predictions": b"\n".join(lines)}


if __name__ == "__main__":
    kinds = {f"topics-v{EVENT_FORMAT}": _topics, f"models-v{MODEL_FORMAT_VERSION}": _model}
    kinds[f"snapshots-v{SNAPSHOT_FORMAT}"] = _snapshots
    for kind, record in kinds.items():
        if not (path := ROOT / "tests" / "fixtures" / f"{kind}.zip").exists():
            with zipfile.ZipFile(path, "x", zipfile.ZIP_DEFLATED) as archive:
                for name, case in MODELS.items():
                    for part, content in record(*case).items():
                        archive.writestr(f"{name}/{part}", content)
