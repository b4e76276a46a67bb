"""A JSON value of the wrong type gets a 400, in each protocol and for each kind of data."""

import json

import pytest
from servers import INFER, PREDICT, running

ROW = {"Body Mass (g)": 4100, "größe": 1.5, "region": "north", "member": True, "joined": "2021-02-03"}


@pytest.fixture(scope="module")
def server(churn):
    with running(churn / "model") as client:
        yield client


def tensor(name, datatype, data, shape=(1,)):
    return {"name": name, "datatype": datatype, "shape": shape, "data": data}


def tensors(row):
    return [tensor(name, "BYTES", [cell]) for name, cell in row.items()]


@pytest.mark.parametrize(
    ("name", "cell"),
    [("größe", True), ("größe", False), ("region", True), ("region", 3), ("joined", True), ("member", 2)],
)
def test_a_table_s_cell(name, cell, server):
    wrong = ROW | {name: cell}
    for error in [
        server.refusal({"instances": [wrong]}),
        server.refusal({"instances": [ROW, wrong]}),
        server.refusal({"inputs": {key: [value] for key, value in wrong.items()}}),
        server.refusal(json.dumps(wrong), "/invocations", content_type="application/jsonlines"),
        server.refusal({"inputs": tensors(wrong)}, INFER),
    ]:
        assert f"'{name}'" in error and "must be" in error


def test_other_spellings_of_the_right_type_are_taken(server):
    assert server.predict([ROW | {"größe": "1.5", "member": 1}]) == server.predict([ROW])


@pytest.mark.parametrize(("datatype", "cell"), [("FP64", True), ("FP64", "1"), ("INT32", 1.5), ("BOOL", True)])
def test_a_tensor_s_value(datatype, cell, server):
    others = [given for given in tensors(ROW) if given["name"] != "größe"]
    assert "'größe'" in server.refusal({"inputs": [*others, tensor("größe", datatype, [cell])]}, INFER)


@pytest.mark.parametrize(
    "more",
    [{"parameters": {"future": 0}}, {"parameters": {"binary_data_output": "no"}}, {"parameters": []}, {"id": []}],
)
def test_a_request_s_settings(more, server):
    assert "must be" in server.refusal({"inputs": tensors(ROW), **more}, INFER)


def test_pixels(released, tf):
    with running(released["images"]["model"]) as server:
        assert server.send(PREDICT, {"instances": [[[1, 0], [0, 1]]]}).status == 200
        for pixels in ([[True, 0], [0, 1]], [[True, False], [False, True]], [[None, 0], [0, 1]], [["1", 0], [0, 1]]):
            assert "'image' of example 1 must be a list of numbers" in server.refusal({"instances": [pixels]})
        assert "no UINT8" in server.refusal({"inputs": [tensor("image", "UINT8", [True, 0, 0, 1], [1, 2, 2])]}, INFER)
        assert "of numbers" in server.refusal({"inputs": [tensor("image", "BOOL", [True] * 4, [1, 2, 2])]}, INFER)
