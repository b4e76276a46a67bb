"""Each kind and make of model, asked by KServe's own client and by a plain TensorFlow Serving request."""

import base64
import io
import json
import shutil
import subprocess
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, customers, needs, sales, wait_until
from pictures import encoded, sound, sound_folders
from PIL import Image
from servers import PREDICT, promote, rows_of, running

from headrace import __version__, load_dataset, load_model, save_model
from headrace.components import import_model, predict, preprocess_audio, preprocess_series, preprocess_table, train

KSERVE = ROOT / ".tools/kserve/bin/python"


def b64(content):
    return {"b64": base64.b64encode(content).decode()}


def assert_same(found, expected):
    assert found.keys() == expected.keys() - {"file", "last_row"}
    for name, values in found.items():
        if name == "mask_png":
            assert values == [b64(each) for each in expected[name]]
        elif np.asarray(expected[name]).dtype.kind == "f":
            np.testing.assert_allclose(np.array(values, float), expected[name], rtol=1e-4, atol=1e-5)
        else:
            assert values == np.asarray(expected[name]).tolist()


def assert_all_clients_get(server, instances, expected):
    assert_same(server.predict(instances), expected)
    needs(KSERVE.exists(), "KServe's client is not installed: make .tools/kserve/.ready")
    Path("instances.json").write_text(json.dumps(instances))
    command = [KSERVE, Path(__file__).with_name("ask_with_kserve.py"), server.address, "instances.json"]
    answers = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    assert len(answers) == 3
    for found in answers.values():
        assert_same(found, expected)


def table_model(make):
    frame, options = customers(500), {"label": "churned"}
    if make == "regression with derived columns":
        options = {"label": "Body Mass (g)", "derive": {"twice": '2 * "größe"'}}
    elif make == "tags from text":
        frame["note"] = "a " + frame.region.fillna("far") + " customer who has " + frame.churned
        frame["churned"] += np.where(frame.member == "yes", "|member", "")
        options |= {"task": "multilabel", "types": {"note": "text"}}
    frame.to_csv("data.csv", index=False)
    preprocess_table(Path("data.csv"), Path("dataset"), **options)
    if make == "scikit-learn":
        from sklearn.ensemble import HistGradientBoostingClassifier

        features, labels = (dataset := load_dataset("dataset"))["train"].to_pandas()
        fitted = HistGradientBoostingClassifier(max_iter=5).fit(features.drop(columns="joined"), labels)
        save_model(Path("model"), fitted, dataset)
    elif make == "ONNX":
        from skl2onnx import to_onnx
        from sklearn.linear_model import LogisticRegression

        features, labels = load_dataset("dataset")["train"].to_pandas()
        mass = np.float32(features[["Body Mass (g)"]])
        Path("model.onnx").write_bytes(to_onnx(LogisticRegression().fit(mass, labels), mass).SerializeToString())
        import_model(Path("dataset"), Path("model.onnx"), Path("model"), columns=["Body Mass (g)"])
    else:
        train(Path("dataset"), Path("model"), **({"algorithm": "trees"} if make == "trees" else {"epochs": 2}))
    return frame.head(30).drop(columns=options["label"])


@pytest.mark.parametrize(
    "make", ["network", "trees", "scikit-learn", "ONNX", "regression with derived columns", "tags from text"]
)
def test_tables(make, tf):
    new = table_model(make)
    with running("model") as server:
        assert_all_clients_get(server, rows_of(new), load_model("model").predict(new))
        assert_same(server.predict(rows_of(new[:1])), load_model("model").predict(new[:1]))


def test_series_as_rows_as_windows_and_with_future(tf):
    (frame := sales(120).astype({"day": str})).to_csv("data.csv", index=False)
    options = {"lookback": 14, "horizon": 3, "time": ["day"], "group": "store", "known": ["promo"]}
    preprocess_series(Path("data.csv"), Path("dataset"), "sales", **options)
    train(Path("dataset"), Path("model"), epochs=1, quantiles="0.1,0.9")
    (new := frame.groupby("store").tail(20).sample(frac=1, random_state=0)).to_csv("new.csv", index=False)
    made = load_model("model").predict(new)
    for_each_row = {name: np.full((len(new), 3), np.nan) for name in made if name != "last_row"}
    for name, values in for_each_row.items():
        values[made["last_row"]] = made[name]
    with running("model") as server:
        assert_all_clients_get(server, rows_of(new), for_each_row)
        for future in (False, True):
            predict(Path("model"), Path("new.csv"), Path("scored.csv"), Path("masks"), future=future)
            path, body = f"/invocations?future={str(future).lower()}", Path("new.csv").read_bytes()
            reply = server.send(path, body, content_type="text/csv", accept="text/csv")
            pd.testing.assert_frame_equal(pd.read_csv(io.BytesIO(reply.body)), pd.read_csv("scored.csv"), rtol=1e-4)
        future = pd.read_csv("scored.csv")
        assert_same(server.predict(rows_of(new), "?future=true"), {name: future[name].to_numpy() for name in future})

        shop = frame[frame.store == "shop"].tail(23)
        window = {"store": "shop", **{name: shop[name].tolist()[:20] for name in ("sales", "weather")}}
        window |= {name: shop[name].tolist() for name in ("promo", "day")}
        np.testing.assert_allclose(
            server.predict([window])["value"][0], future.prediction[future.store == "shop"], 1e-4
        )
        for change, message in [
            (
                {"promo": window["promo"][:20]},
                "'promo' of example 1 has 20 values. It needs 20, as 'sales' has, and 3 more",
            ),
            ({"promo": [*window["promo"][:22], None]}, "'promo' of example 1 must be known"),
            ({"sales": [1, 2]}, "'sales' of example 1 must be a list of at least 14"),
        ]:
            assert message in server.refusal({"instances": [window | change]})
        assert "looks back 14 rows" in server.refusal({"instances": rows_of(shop[:3])})
        assert "row 2 has no time in 'day'" in server.refusal(
            {"instances": rows_of(shop.replace(shop.day.iloc[1], None))}
        )


@pytest.mark.parametrize(("pipeline", "folder"), [("images", "images"), ("segmentation", "masks/images")])
def test_images_and_masks(pipeline, folder, released, tf):
    files, model = sorted(Path(folder).rglob("*.png")), load_model(released[pipeline]["model"])
    first = model.predict(files[0])
    with running(released[pipeline]["model"]) as server:
        assert_all_clients_get(server, [{"image": b64(each.read_bytes())} for each in files], model.predict(files))
        picture = Image.open(files[0]).convert("RGB")
        for form in (b64(files[0].read_bytes()), b64(encoded(picture, "TIFF"))["b64"], np.asarray(picture).tolist()):
            assert_same(server.predict([form]), first)
        reply = server.send("/invocations", files[0].read_bytes(), content_type="image/png")
        assert_same({name: [value] for name, value in reply.json["predictions"][0].items()}, first)
        for place in (str(files[0].absolute()), f"{server.address}/ping", b64(bytes(files[0].absolute()))):
            assert "field 'image' of example 1" in server.refusal({"instances": [place]})
        huge = encoded(Image.new("1", (9_000, 9_000)), "PNG")
        assert "more than 64,000,000 pixels" in server.refusal({"instances": [b64(huge)]})


def test_arrays_of_any_length(released, tf):
    model, files = load_model(released["arrays"]["model"]), sorted(Path("arrays").glob("*.npy"))[:6]
    axis, arrays = model.info.dataset.array.time_axis, [np.load(each) for each in files]
    shortest = min(each.shape[axis] for each in arrays)
    alike = [each.take(range(shortest), axis) for each in arrays]
    with running(released["arrays"]["model"]) as server:
        assert_all_clients_get(server, [{"array": each.tolist()} for each in alike], model.predict(alike))
        reply = server.send("/invocations", files[0].read_bytes(), content_type="application/x-npy")
        assert reply.json["predictions"][0]["probabilities"] == pytest.approx(
            model.predict(files[0])["probabilities"][0]
        )
        np.save("pickled.npy", np.array([{}]))
        assert "pickled objects" in server.refusal({"instances": [b64(Path("pickled.npy").read_bytes())]})
        arrays[0] = arrays[0].take(range(2), axis)
        assert_same(server.predict([each.tolist() for each in arrays]), model.predict(arrays))
        assert "Paths and URLs are not read" in server.refusal({"instances": [str(files[0])]})
        assert "'array' of example 1 cannot be used: its shape" in server.refusal({"instances": [[[[1.0]]]]})


def test_sounds_as_files_and_as_samples(tf):
    preprocess_audio(sound_folders(Path("data"), 6), Path("dataset"))
    train(Path("dataset"), Path("model"), epochs=2)
    model, files = load_model("model"), sorted(Path("data").rglob("*.*"))[::3]
    rate, samples = model.info.dataset.mel.sample_rate, sound("rising", 1, 22_050)
    with running("model") as server:
        assert_all_clients_get(server, [{"waveform": b64(each.read_bytes())} for each in files], model.predict(files))
        given = [{"waveform": {"samples": samples.tolist(), "rate": 22_050}}, {"audio": samples.tolist()}]
        assert_same(server.predict(given), model.predict([(samples, 22_050), (samples, rate)]))
        assert "field 'waveform' of example 1" in server.refusal({"instances": [str(files[0].absolute())]})


def test_a_registry_in_a_bucket_is_followed(cloud, churn):
    registry, rows = f"{cloud.uri}/models/churn", rows_of(customers(3))
    promote(churn / "model", registry)
    with running(registry) as server:
        assert_same(server.predict(rows), load_model(churn / "model").predict(rows))
        promote(churn / "model", registry)
        wait_until(lambda: server.send(PREDICT, {"instances": rows}).headers["x-model-version"] == "2")


def test_an_archive_in_a_bucket_is_served(s3, churn):
    with tarfile.open("model.tar.gz", "w:gz") as archive:
        archive.add(churn / "model", ".")
    s3.put("job/model.tar.gz", Path("model.tar.gz").read_bytes())
    with running(f"{s3.uri}/job/") as server:
        assert_same(server.predict(rows := rows_of(customers(3))), load_model(churn / "model").predict(rows))


@pytest.mark.parametrize("tag", ["", "-root"])
def test_the_cpu_image_started_as_sagemaker_starts_it(tag, shared, churn):
    """With no network but its own loopback, on which a second process calls it."""
    shutil.copytree(churn / "model", shared / "model")
    subprocess.run(["chmod", "-R", "a+rX", shared], check=True)
    run = ["podman", "run", "--detach", "--rm", "--timeout=300", "--memory=3g", "--network=none"]
    run += [f"--volume={shared}/model:/opt/ml/model:ro", f"localhost/headrace-cpu:{__version__}{tag}", "serve"]
    container = subprocess.check_output(run, text=True).strip()
    ask = (
        "import sys, urllib.request as u; body = sys.stdin.buffer.read() or None;"
        "request = u.Request('http://127.0.0.2:8080' + sys.argv[1], body, {'Content-Type': 'text/csv'});"
        "print(u.urlopen(request).read().decode())"
    )

    def call(path, body=""):
        command = ["podman", "exec", "-i", container, "python", "-c", ask, path]
        return subprocess.run(command, input=body, text=True, capture_output=True).stdout

    try:
        wait_until(lambda: call("/ping"), 180)
        found = json.loads(call("/invocations", (new := customers(5)).to_csv(index=False)))["predictions"]
        assert_same({name: [row[name] for row in found] for name in found[0]}, load_model(churn / "model").predict(new))
    finally:
        subprocess.run(["podman", "stop", "--time=20", container], check=True, stdout=subprocess.DEVNULL)
