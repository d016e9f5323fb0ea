"""The Open Inference Protocol, with the client of NVIDIA's Triton server."""

import json
from contextlib import closing

import numpy as np
import pytest
from tritonclient.http import InferenceServerClient, InferInput, InferRequestedOutput
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from tests.support.entities import payments
from tests.support.runs import trained
from tests.support.serving import classifier, regressor, serving

COLUMNS = {
    "id": np.array([11, 12, 13]),
    "x": np.array([1.5, -1.0, 0.25], np.float32),
    "y": np.array([[1], [9], [4]], np.uint8),
    "shop": np.array(["south", "north", "café"], object),
}
ROWS = [
    {"id": 11, "features": {"x": 1.5, "y": 1, "shop": "south"}},
    {"id": 12, "features": {"x": -1.0, "y": 9, "shop": "north"}},
    {"id": 13, "features": {"x": 0.25, "y": 4, "shop": "café"}},
]


@pytest.fixture(scope="module")
def client(_compiled_kernels):
    with serving(classifier(), explain=2) as own:
        yield own


def triton_for(client):
    return closing(InferenceServerClient(client.address))


def inputs_of(columns, **options):
    return [
        InferInput(name, each.shape, np_to_triton_dtype(each.dtype)).set_data_from_numpy(
            each, **options
        )
        for name, each in columns.items()
    ]


def test_health_and_metadata(client):
    with triton_for(client) as triton:
        assert triton.is_server_live() and triton.is_server_ready()
        assert triton.is_model_ready("m") and triton.is_model_ready("m", "7")
        assert not triton.is_model_ready("other") and not triton.is_model_ready("m", "6")
        assert triton.get_server_metadata()["name"] == "riparian"
        metadata = triton.get_model_metadata("m")
        with pytest.raises(InferenceServerException, match="no model 'other' here, only 'm'"):
            triton.infer("other", inputs_of(COLUMNS))
    kinds = {each["name"]: each["datatype"] for each in metadata["inputs"]}
    assert kinds == dict.fromkeys(["x", "y", "noise", "late"], "FP64") | {"shop": "BYTES"}
    assert metadata["versions"] == ["7"]


def test_metadata_names_a_time_and_not_its_parts():
    with serving(trained(payments(300), time_field="time").saved()) as client:
        inputs = client.ask("/v2/models/m")[1]["inputs"]
    assert {each["name"] for each in inputs} == {"time", "card", "shop", "amount"}


@pytest.mark.parametrize("is_binary", [True, False])
@pytest.mark.parametrize("compression", [None, "gzip", "deflate"])
def test_tensors_get_what_their_rows_get(client, is_binary, compression):
    expected, inputs = client.predict(ROWS), inputs_of(COLUMNS, binary_data=is_binary)
    with triton_for(client) as triton:
        result = triton.infer(
            "m", inputs, request_id="r", request_compression_algorithm=compression
        )
    assert (result.get_response()["id"], result.get_response()["model_version"]) == ("r", "7")
    assert list(map(json.loads, result.as_numpy("event"))) == expected
    assert result.as_numpy("id").tolist() == ["11", "12", "13"]
    assert result.as_numpy("prediction").tolist() == [each["prediction"] for each in expected]
    classes, table = result.as_numpy("classes"), result.as_numpy("probabilities")
    named = [dict(zip(classes, row, strict=True)) for row in table]
    assert named == [each["probabilities"] for each in expected]
    assert classes.tolist() == sorted(classes)


def test_a_regression_gives_the_numbers_that_are_asked_for():
    wanted = list(map(InferRequestedOutput, ["upper", "prediction"]))
    with serving(regressor()) as client, triton_for(client) as triton:
        result = triton.infer("m", inputs_of(COLUMNS), outputs=wanted)
        expected = client.predict(ROWS)
    assert {each["name"]: each["data"] for each in result.get_response()["outputs"]} == {
        name: [each[name] for each in expected] for name in ("upper", "prediction")
    }


@pytest.mark.parametrize(("name", "prefix"), [("features", ""), ("pixels", "pixels.")])
def test_a_matrix_is_an_array_for_each_row(name, prefix):
    table = np.random.default_rng(0).random((300, 2))
    stream = [({f"{prefix}0": a, f"{prefix}1": b}, a > b) for a, b in table.tolist()]
    with serving(trained(stream).saved()) as client, triton_for(client) as triton:
        said = triton.infer("m", inputs_of({name: table})).as_numpy("prediction")
    assert np.mean((said == "true") == (table[:, 0] > table[:, 1])) > 0.85


def tensor(**fields):
    return {"name": "x", "shape": [2], "datatype": "FP64", "data": [1, None]} | fields


@pytest.mark.parametrize(
    ("inputs", "words"),
    [
        ([], "inputs is not valid"),
        ([tensor(datatype="FP128")], "inputs.0.datatype"),
        ([tensor(shape=[-1])], "inputs.0.shape"),
        ([tensor(shape=[2, 10**30])], "do not fill"),
        ([tensor(shape=[2, 2], data=[[1], [1, 2, 3]])], "do not fit"),
        ([tensor(data=[1, "a"])], "not FP64"),
        ([tensor(data=None)], "no data"),
        ([tensor(), tensor()], "two inputs"),
        ([tensor(), tensor(name="y", shape=[1], data=[1])], "'y' has 1 rows"),
        ([tensor(parameters={"binary_data_size": 16})], "binary_data_size"),
        ([tensor(shape=[10**9, 0], data=[])], "the limit is 10,000"),
        ([tensor(name="x" * 2_000, shape=[9_000], data=[0] * 9_000)], "would take over"),
        ([tensor(name="X")], "row 0: it has none of the model's columns"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_tensors_are_refused_with_their_cause(client, inputs, words):
    status, problem = client.ask("/v2/models/m/infer", {"inputs": inputs})
    assert 400 <= status < 500
    assert words in problem["error"]


@pytest.mark.parametrize(
    ("datatype", "content", "words"),
    [
        ("FP64", b"123", "are not FP64"),
        ("BYTES", b"\x09\0\0\0a", "not UTF-8"),
        ("BYTES", b"\x01\0\0\0\xff", "not UTF-8"),
        ("INT8", b"1234", "4 values"),
    ],
)
def test_bad_bytes_are_refused_with_their_cause(client, datatype, content, words):
    given = tensor(datatype=datatype, parameters={"binary_data_size": len(content)})
    head = json.dumps({"inputs": [given]}).encode()
    status, problem = client.ask(
        "/v2/models/m/infer", head + content, Inference_Header_Content_Length=len(head)
    )
    assert (status, words in problem["error"]) == (400, True)


def test_an_unknown_output_is_refused(client):
    body = {"inputs": [tensor()], "outputs": [{"name": "score"}]}
    assert '"probabilities"' in client.ask("/v2/models/m/infer", body)[1]["error"]
