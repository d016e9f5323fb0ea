"""Writes the fixture of the current format version: `python -m tests.support.record_fixture`.

It holds what a small model stores in its topics, and the predictions that it made.
"""

import zipfile

from streams.events.codec import FORMAT_VERSION, decode, encode
from streams.ingest import Ingest
from streams.trees.settings import LearnerSettings
from tests.support.cluster import instance_records
from tests.support.data import ROOT, mixed_stream
from tests.support.runs import Record, Transcript, lines_of
from topologies.boosted_vht.stored_settings import StoredSettings

settings = LearnerSettings(preset="oza", members=2, grace_period=30, delta=0.1, tie_threshold=0.5)
values = [*instance_records(mixed_stream(200)), (b"key", b"not JSON")]
records = [Record(offset, *keyed) for offset, keyed in enumerate(values)]
rejected, rows = Ingest("fixture.instances").on_records(0, records)
run = Transcript([decode(rows)], settings, slices=2)
topics = {
    "settings": [StoredSettings(learner=settings).model_dump_json()],
    "sequenced": [rejected, rows],
    "slices-and-control-0": map(encode, run.inputs[0]),
    "slices-and-control-1": map(encode, run.inputs[1]),
    "results": map(encode, run.answers),
    "predictions": lines_of(run.outputs),
}
# "x" refuses to replace a fixture, since users may hold data in its format.
path = ROOT / "tests" / "fixtures" / f"topics-v{FORMAT_VERSION}.zip"
with zipfile.ZipFile(path, "x", zipfile.ZIP_DEFLATED) as archive:
    archive.writestr("predictions", b"\n".join(topics.pop("predictions")))
    for topic, events in topics.items():
        for offset, event in enumerate(events):
            archive.writestr(f"{topic}/{offset}", event)
