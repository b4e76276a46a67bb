import csv
import io
import json
import struct
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import customers
from hypothesis import given, settings
from hypothesis import strategies as st
from servers import INFER, PREDICT, rows_of, running

from headrace import HeadraceError, events, load_dataset, load_model
from headrace.components import predict, preprocess_table
from headrace.kinds.kind import kind_of
from headrace.kinds.request import RowRequest

NEW = customers(40, seed=5)
ROW = {"Body Mass (g)": 4100, "größe": 1.5, "region": "north", "member": True, "joined": "2021-02-03"}
MISSPELT = {name.replace("region", "regoin"): cell for name, cell in ROW.items()}


@pytest.fixture(scope="module")
def server(churn):
    with running(churn / "model") as client:
        yield client


@pytest.fixture(scope="module")
def expected(churn):
    return load_model(churn / "model").predict(NEW)


def assert_same(found, expected):
    assert list(found["label"]) == list(expected["label"])
    np.testing.assert_allclose(found["probabilities"], expected["probabilities"], atol=1e-5)


def by_name(predictions):
    return {name: [row[name] for row in predictions] for name in predictions[0]}


def tensor(name, datatype, data, shape=None):
    return {"name": name, "datatype": datatype, "shape": shape or [len(data)], "data": data}


def tensors(rows):
    types = {name: "FP64" if name in ("Body Mass (g)", "größe") else "BYTES" for name in ROW}
    return [tensor(name, datatype, [row[name] for row in rows]) for name, datatype in types.items()]


def test_every_form_of_request_gets_the_answers_of_predict(server, expected):
    rows = rows_of(NEW)
    assert server.send(PREDICT, {"instances": rows}).json["predictions"][0].keys() == {"label", "probabilities"}
    assert_same(server.predict(rows), expected)
    assert_same(
        server.predict(rows_of(NEW.rename(columns={"region": "REGION", "Body Mass (g)": "Body_Mass_g"}))), expected
    )
    assert_same(server.send(PREDICT, {"inputs": by_name(rows)}).json["outputs"], expected)
    assert_same(by_name(server.send("/invocations", rows).json["predictions"]), expected)
    assert_same(by_name([server.send("/invocations", row).json["predictions"][0] for row in rows]), expected)
    lines = "application/jsonlines"
    reply = server.send("/invocations", "\n".join(map(json.dumps, rows)), content_type=lines, accept=lines)
    assert_same(by_name([json.loads(line) for line in reply.body.splitlines()]), expected)
    reply = server.send(INFER, {"id": "a1", "inputs": tensors(rows)}).json
    assert (reply["id"], reply["model_name"], reply["model_version"]) == ("a1", "model", "1")
    assert_same({each["name"]: np.reshape(each["data"], each["shape"]) for each in reply["outputs"]}, expected)


@pytest.mark.parametrize(
    ("options", "charset"),
    [
        ({}, "utf-8"),
        ({}, "utf-8-sig"),
        ({"sep": ";", "decimal": ",", "lineterminator": "\r\n"}, "windows-1252"),
        ({"sep": "\t"}, "utf-16"),
        ({"quoting": csv.QUOTE_ALL, "columns": list(NEW)[::-1]}, "utf-8"),
        ({"lineterminator": "\n \n\n"}, "utf-8"),
        ({"header": False}, "utf-8"),
        ({"header": False, "columns": list(ROW)}, "utf-8"),
    ],
)
def test_csv_as_people_save_it_gets_the_file_that_predict_writes(options, charset, server, churn):
    NEW.to_csv("new.csv", index=False)
    predict(churn / "model", Path("new.csv"), Path("scored.csv"), Path("masks"))
    content_type = "text/csv" if charset.startswith("utf-8") else f"text/csv; charset={charset}"
    body = NEW.to_csv(index=False, **options).encode(charset)
    reply = server.send("/invocations", body, content_type=content_type, accept="text/csv")
    pd.testing.assert_frame_equal(pd.read_csv(io.BytesIO(reply.body)), pd.read_csv("scored.csv"), atol=1e-5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"größe": "tall"}, "'größe' of example 2 is the text 'tall'"),
        ({"größe": float("inf")}, "row 2: column 'größe' is infinite"),
        ({"größe": 10**400}, "'größe' of example 2 is too large"),
        ({"größe": [1.5]}, "'größe' of example 2 must be one number or text"),
        ({"region": {"name": "north"}}, "'region' of example 2 must be one number or text"),
        ({"region": {"b64": "/w=="}}, "'region' of example 2 is not text in UTF-8"),
        ({"member": "perhaps"}, "row 2: 'member' must be a boolean or null, and is 'perhaps'"),
        ({"joined": "2021-02-30"}, "row 2: 'joined' must be a date or null"),
    ],
)
def test_a_bad_value_gets_a_400_that_names_its_field(change, message, server):
    assert message in server.refusal({"instances": [ROW, ROW | change]})


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({"instances": [ROW, MISSPELT]}, "example 2 has no field 'region'. Is it 'regoin'?"),
        ({"instances": [list(ROW.values())]}, "Send objects with the fields Body Mass (g), größe, region"),
        ({"instances": ["data.csv"]}, "cannot take an example without names"),
        ({"instances": "data.csv"}, "'instances' must be a list"),
        ({"instances": []}, "holds no examples"),
        ({"instances": [ROW], "signature_name": "other"}, "must be serving_default"),
        ({"instances": [ROW], "parameters": {"future": True}}, "`future` is for a forecast"),
        ({"inputs": {"größe": [1, 2], "region": ["north"]}}, "'region' has 1 example, and 'größe' has 2"),
        ('"data.csv"', "the body must be"),
        ('{"instances": [', "the body is not JSON"),
        ("[" * 100_000, "the body is not JSON"),
        (b"\xff\xfe", "the body is not JSON"),
    ],
    ids=range(12),
)
def test_a_malformed_request_gets_a_400_with_the_cause(body, message, server):
    NEW.to_csv("data.csv", index=False)
    assert message in server.refusal(body)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("4100,1.5,north", "has 3 cells and names none of the model's fields"),
        ("größe,region\n1,north", "no field 'Body Mass (g)'"),
        ("4100,1.5,north,yes,2021-02-03\n4100,1.5", "row 2 has 2 cells, and needs 5"),
        ("north,1.5,4100,yes,2021-02-03", "'Body Mass (g)' must be a number"),
        ('4100,1.5,"north,yes', "line 1 is not CSV"),
        ("größe".encode("latin-1"), "not text in utf-8"),
        ("", "holds no examples"),
    ],
)
def test_bad_csv_gets_a_400_with_the_cause(body, message, server):
    assert message in server.refusal(body, "/invocations", content_type="text/csv")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"shape": [2]}, "it has 1 value, and its shape [2] needs 2"),
        ({"shape": [10**9, 0], "data": []}, "'shape' must be a list of positive sizes"),
        ({"datatype": "FLOAT"}, "'datatype' must be one of"),
        ({"data": None}, "'data' must be a list"),
        ({"shape": [1, 2], "data": ["a", 1]}, "no FP64"),
        ({"parameters": {"binary_data_size": 8}}, "fewer bytes"),
    ],
)
def test_a_bad_tensor_gets_a_400_that_names_it(change, message, server):
    first, *others = tensors([ROW])
    said = server.refusal({"inputs": [first | change, *others]}, INFER)
    assert said.startswith("input 'Body Mass (g)': ") and message in said


def test_binary_tensors_go_both_ways_and_outputs_can_be_chosen(server):
    inputs = [each for each in tensors([ROW]) if each["name"] != "region"]
    inputs.append({"name": "region", "datatype": "BYTES", "shape": [1, 1], "parameters": {"binary_data_size": 9}})
    head = json.dumps({"inputs": inputs, "outputs": [{"name": "probabilities", "parameters": {"binary_data": True}}]})
    reply = server.send(
        INFER, head.encode() + struct.pack("<I", 5) + b"north", inference_header_content_length=len(head)
    )
    length = int(reply.headers["inference-header-content-length"])
    assert [each["name"] for each in json.loads(reply.body[:length])["outputs"]] == ["probabilities"]
    np.testing.assert_allclose(np.frombuffer(reply.body[length:], "<f4"), server.predict([ROW])["probabilities"][0])
    assert server.predict([ROW], "?outputs=label").keys() == {"label"}
    assert "Did you mean 'label'?" in server.refusal({"instances": [ROW]}, f"{PREDICT}?outputs=labels")


def test_input_unlike_training_s_is_answered_with_a_warning_that_stays_one_header(server):
    before = server.metric("headrace_warned_requests_total")
    reply = server.send(PREDICT, {"instances": [ROW | {"region": "火\r\nset-cookie: a=b"}]})
    assert reply.status == 200 and "set-cookie" not in reply.headers
    assert "column 'region' holds categories that training never saw" in reply.headers["x-model-warning"]
    assert "x-model-warning" not in server.send(PREDICT, {"instances": [ROW]}).headers
    assert server.metric("headrace_warned_requests_total") == before + 1


def test_health_and_metadata(server):
    for path in ("/ping", "/v2/health/ready", "/v2/models/model/ready", "/v1/models/model/versions/1"):
        assert server.send(path).json["ready"] is True
    assert [each["name"] for each in server.send("/v2/models/model").json["inputs"]] == list(ROW)
    signature = server.send("/v1/models/model/metadata").json["metadata"]["signature_def"]["signature_def"]
    assert signature["serving_default"]["outputs"]["probabilities"]["dtype"] == "DT_FLOAT"
    assert "This one is 'model'" in server.refusal({}, "/v1/models/other:predict", 404)
    assert "Version 1 is" in server.refusal({}, "/v2/models/model/versions/2/infer", 404)
    assert "POST to /v1/models/model:predict" in server.refusal(None, "/../model/manifest.json", 404)


def test_concurrent_requests_share_batches_and_each_gets_its_own_answer(server, expected):
    rows, calls = rows_of(NEW), server.metric("headrace_batch_examples_count")
    with ThreadPoolExecutor(40) as pool:
        found = list(pool.map(lambda row: server.send(PREDICT, {"instances": [row]}).json["predictions"][0], rows * 5))
    assert_same(by_name(found), {name: np.concatenate([values] * 5) for name, values in expected.items()})
    assert server.metric("headrace_batch_examples_count") - calls < len(found)


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    """A table's kind, from a file with decimal commas, markers, codes, percentages and text."""
    folder, random = tmp_path_factory.mktemp("awkward"), np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "size": np.where(random.random(300) < 0.1, -999, random.normal(size=300).round(2)),
            "code": random.choice(["1", "2", "2.5", "North", "true", ""], 300),
            "flag": random.choice(["yes", "no", ""], 300),
            "day": random.choice(["13.01.2021", "04.03.2022", "25.12.2020", ""], 300),
            "note": random.choice(["good thing here", "bad thing there", "café crème", ""], 300),
            "share": [f"{each}%" for each in random.integers(20, 90, 300)],
            "y": random.choice(["a", "b"], 300),
        }
    )
    kinds = {}
    plain = frame.drop(columns="share")
    for name, columns in {"plain": plain, "point": plain, "percent": frame[["share", "size", "y"]]}.items():
        columns.to_csv(folder / "data.csv", index=False, sep=";", decimal="." if name == "point" else ",")
        types = {"note": "text"} if "note" in columns else {}
        preprocess_table(folder / "data.csv", folder / name, "y", missing=["-999"], types=types)
        kinds[name] = kind_of(load_dataset(folder / name).info)
    return kinds


PLAIN = {"size": 1.5, "code": 2, "flag": 1, "day": "2021-03-04", "note": "Good thing!"}
ANY_CELL = st.one_of(st.none(), st.booleans(), st.integers(-1_000, 3), st.floats(), st.text(max_size=4))
CELLS = {
    "size": st.one_of(
        st.floats(-5, 5), st.sampled_from([1.234, 1, -999, None, 1e29, "1.234", "-999.0", "?", "007", "1,5"])
    ),
    "code": st.sampled_from(
        [1, 2.0, 2.5, "2", "North", "north", True, None, " North", "Mars 2", "02", 7, "NA", "-999"]
    ),
    "flag": st.sampled_from([True, False, 1, 0.0, "yes", "Y", None]),
    "day": st.one_of(
        st.dates().map(str), st.datetimes().map(lambda at: f"{at:%Y-%m-%d %H:%M:%S}"), st.just("2021-03-04")
    ),
    "note": st.sampled_from(["good thing", "café", "cafe\u0301", " bad\x1f", "NA", "-999", None]),
}


@pytest.mark.slow
@pytest.mark.parametrize("which", ["plain", "point"])
@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.lists(st.fixed_dictionaries(CELLS), min_size=1, max_size=2), st.sampled_from([*CELLS, *"abc"]), ANY_CELL)
def test_the_quick_reader_agrees_with_the_full_one(awkward, which, rows, name, cell):
    rows[0][name], kind = cell, awkward[which]
    for request in [
        RowRequest(rows),
        RowRequest([PLAIN | {"size": rows[0]["size"]}] * 20),
        *(RowRequest([PLAIN | {key: row[key]}]) for row in rows for key in CELLS),
    ]:
        with events.collecting_warnings() as quick_warnings:
            quick = kind.plain_batch(request)
        if quick:
            with events.collecting_warnings() as warnings:
                (full,) = kind.request_batches(request)
            for key, values in full.items():
                np.testing.assert_array_equal(quick[key], values, key, strict=True)
            assert quick_warnings == warnings


def test_numbers_are_never_read_by_training_s_decimal_comma_and_a_bare_percentage_is_not_guessed(awkward):
    kind, rows = awkward["percent"], [{"share": "50%", "size": 1}, {"share": "60%", "size": 1.234}]
    assert awkward["plain"].plain_batch(RowRequest([PLAIN]))
    for (batch,) in (kind.request_batches(RowRequest(rows)), kind.feed(rows)):
        np.testing.assert_allclose(batch["size"], [1, 1.234])
    with pytest.raises(HeadraceError, match="'share' could be in percent or not"):
        list(kind.request_batches(RowRequest([{"share": 0.5, "size": 1}])))


def test_the_content_type_can_say_whether_there_is_a_header(server):
    body = "4100,1.5,region,yes,2021-02-03"  # a value that is also a field's name
    assert "holds no examples" in server.refusal(body, "/invocations", content_type="text/csv")
    assert len(server.send("/invocations", body, content_type="text/csv; header=absent").json["predictions"]) == 1


def test_a_repeated_name_in_a_header_is_numbered_as_in_a_file(server):
    body = "Body Mass (g),größe,region,member,joined,größe\n4100,1.5,north,yes,2021-02-03,tall"
    reply = server.send("/invocations", body, content_type="text/csv")
    assert_same(by_name(reply.json["predictions"]), server.predict([ROW]))


def test_a_nested_record_gives_the_columns_that_its_file_gave():
    rows = RowRequest([{"user": {"home": {"City": "Oslo"}}}, {"user.home.city": "Rome"}])
    assert rows.field("user.home.city") == ["Oslo", "Rome"]
