import hashlib
import io
import json
import random
import struct
import subprocess
import sys
import zipfile

import numpy as np
import pytest

from streams.base.errors import RiparianError
from streams.base.output_file import replacing
from streams.model.embedded import EmbeddedModel
from streams.model.model_file import MODEL_FORMAT_VERSION, read_model, write_model
from streams.trees.settings import LearnerSettings
from tests.support import altered_models
from tests.support.data import ROOT, mixed_stream
from tests.support.record_fixture import MODELS, models_of, saved_rows
from tests.support.runs import assert_go_on_alike, assert_nearly_equal, blocks_of, lines_of, trained


@pytest.fixture(scope="module")
def content():
    file = io.BytesIO()
    write_model(trained(mixed_stream(300)).saved(), file)
    return file.getvalue()


def with_checksum(content, body):
    return content[:20] + struct.pack("<Q", len(body)) + hashlib.sha256(body).digest() + body


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda content: b"", "not a Riparian model"),
        (lambda content: b"x,y\n1,2\n", "not a Riparian model"),
        (lambda content: content[:30], "damaged: it is cut short"),
        (lambda content: content[:-1], "damaged: it has"),
        (lambda content: content + b"\n", "damaged: it has"),
        (lambda content: content[:16] + b"\x63" + content[17:], "format 99.*Upgrade"),
        (lambda content: with_checksum(content, b"hello"), "not a model's"),
    ],
)
def test_a_file_that_cannot_be_used_says_why(content, damage, message):
    with pytest.raises(RiparianError, match=f"^my.model .*{message}"):
        read_model(io.BytesIO(damage(content)), "my.model")


def test_any_flipped_bit_is_noticed(content):
    rng = random.Random(0)
    for at in [*range(60), *rng.sample(range(len(content)), 100)]:
        damaged = bytearray(content)
        damaged[at] ^= 1 << rng.randrange(8)
        with pytest.raises(RiparianError):
            read_model(io.BytesIO(damaged), "model")


def test_an_archive_with_a_pickle_is_refused(content):
    body = io.BytesIO()
    np.savez(body, **np.load(io.BytesIO(content[60:])), extra=np.array([{}], object))
    with pytest.raises(RiparianError, match="not a model's"):
        read_model(io.BytesIO(with_checksum(content, body.getvalue())), "model")


def test_a_failed_write_leaves_the_earlier_file_and_nothing_else(tmp_path):
    path = tmp_path / "model"
    path.write_bytes(b"earlier")
    with pytest.raises(KeyboardInterrupt), replacing(path) as output:
        output.write(b"half")
        raise KeyboardInterrupt
    assert [(each.name, each.read_bytes()) for each in tmp_path.iterdir()] == [
        ("model", b"earlier")
    ]


@pytest.mark.parametrize(
    ("version", "name"),
    [(each, name) for each in range(1, MODEL_FORMAT_VERSION + 1) for name in models_of(each)],
)
def test_a_file_of_any_version_goes_on_as_it_did(version, name):
    with zipfile.ZipFile(ROOT / "tests" / "fixtures" / f"models-v{version}.zip") as archive:
        saved = read_model(io.BytesIO(archive.read(f"{name}/model")), name)
        expected = archive.read(f"{name}/predictions").splitlines()
    stream = MODELS[name][0]
    lines = lines_of(EmbeddedModel(saved, 3).run(blocks_of(stream[saved_rows(stream) :])))
    assert_nearly_equal(lines[:1], expected[:1])
    is_same_learner = version == MODEL_FORMAT_VERSION or name == "oza"
    (assert_nearly_equal if is_same_learner else assert_go_on_alike)(lines, expected)


@pytest.mark.parametrize("replaces", [False, True])
def test_a_private_file_is_never_readable_by_others(tmp_path, replaces):
    path = tmp_path / "model"
    if replaces:
        path.write_bytes(b"earlier")
        path.chmod(0o666)
    with replacing(path, private=True):
        [partial] = tmp_path.glob("*.partial")
        assert partial.stat().st_mode & 0o777 == 0o600
    assert path.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("name", "field", "value"),
    [
        ("model.nodes", "left", 10**6),
        ("model.nodes", "test", 4_000),
        ("model.members", "nodes", 10**6 + 1),
        ("model.leaves", "member", 99),
        ("model.clock", "classes", 500),
        ("window.rows", "start", 10**9),
        ("window.rows", "target", 77),
        ("model.target_scaler", "inverse_spread", float("inf")),
        ("scales.scalers", "inverse_spread", float("nan")),
        ("scales.scalers", "rate", float("nan")),
    ],
)
def test_a_value_out_of_its_range_is_refused_despite_a_matching_checksum(
    content, name, field, value
):
    saved, file = read_model(io.BytesIO(content), "model"), io.BytesIO()
    saved.arrays[name][field][0] = value
    write_model(saved, file)
    with pytest.raises(RiparianError, match=f"^my.model is damaged: {name}"):
        read_model(io.BytesIO(file.getvalue()), "my.model")


@pytest.mark.long
def test_altered_arrays_are_refused_or_harmless(request):
    """In a process of its own, which a fault would end. test_layout.py also checks each index."""
    count = 20_000 if request.config.getoption("long") else 300
    command = [sys.executable, "-m", "tests.support.altered_models", str(count)]
    outcomes = json.loads(subprocess.check_output(command, cwd=ROOT))
    assert min(outcomes["refused"], outcomes["run"]) > count / 5


@pytest.mark.slow
@pytest.mark.parametrize("which", range(len(altered_models.MODELS)))
@pytest.mark.long
def test_a_model_is_never_refused_at_whichever_row_it_is_saved(which):
    stream, _, settings = altered_models.MODELS[which]
    model = EmbeddedModel(LearnerSettings(**settings), 1 + which % 3)
    for block in [None, *blocks_of(stream[:20], 1), *blocks_of(stream, 20)[1:]]:
        list(model.run([block] if block else []))
        write_model(model.saved(), file := io.BytesIO())
        saved = read_model(io.BytesIO(file.getvalue()), "model")
    assert saved.rows_predicted == len(stream)
