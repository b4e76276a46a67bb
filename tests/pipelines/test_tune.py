import json
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from helpers import HEADRACE, cli, customers, run_json, wait_until
from training_runs import small_dataset

from headrace import HeadraceError, load_model
from headrace.components import evaluate, tune

MODEL = Path("model")
SPACE = {"tree_args.num_leaves": {"low": 2, "high": 20}, "tree_args.learning_rate": [0.0001, 0.2]}


@pytest.mark.slow
def test_the_search_prunes_bad_trials_keeps_the_best_and_needs_no_test_split(churn):
    shutil.copytree(churn / "dataset", "dataset", ignore=shutil.ignore_patterns("test"))
    best, score, tried = tune(Path("dataset"), MODEL, SPACE, 10, algorithm="trees", tree_args={"num_iterations": 60})
    assert len(tried) == 10 and best["tree_args.learning_rate"] == 0.2
    assert score == max(each["score"] or 0 for each in tried)
    assert any(each["state"] == "pruned" and each["settings"]["tree_args.learning_rate"] < 0.1 for each in tried)
    used = load_model(MODEL).manifest["training"]["settings"]["tree_args"]
    assert used == {"num_iterations": 60, "num_leaves": best["tree_args.num_leaves"], "learning_rate": 0.2}
    Path("evaluation").mkdir()
    assert (
        evaluate(Path("dataset"), MODEL, Path("evaluation"), Path("report"), split="validation").metrics["auc"] == score
    )


def test_a_trial_that_fails_does_not_end_the_search(tf):
    best, _, tried = tune(small_dataset(), MODEL, {"tree_args.num_leaves": [1, 3]}, 4, algorithm="trees")
    assert best == {"tree_args.num_leaves": 3} and {each["state"] for each in tried} == {"failed", "complete"}


def test_a_small_space_is_tried_once_through(tf, said):
    space = {"tree_args.num_leaves": {"low": 2, "high": 5}, "tree_args.extra_trees": [False, True]}
    _, _, tried = tune(small_dataset(), MODEL, space, 20, algorithm="trees", tree_args={"num_iterations": 5})
    points = sorted(tuple(each["settings"].values()) for each in tried)
    assert points == [(leaves, extra) for leaves in (2, 3, 4, 5) for extra in (False, True)]
    assert any("the search ends early" in line for line in said)


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ({"learning_rat": [0.1]}, "cannot set 'learning_rat'"),
        ({"learning_rate": {"low": 0, "high": 1}}, "must have a valid learning_rate"),
        ({"batch_size": {"low": 64, "high": 8}}, "low below high"),
        ({"batch_size": 64}, "a list of choices, or a range"),
        ({"tree_args.output_model": ["x"]}, "cannot set 'output_model'"),
    ],
)
def test_a_wrong_space_is_refused(churn, space, message):
    with pytest.raises(HeadraceError, match=message):
        tune(churn / "dataset", MODEL, space)


@pytest.mark.slow
def test_a_killed_search_goes_on_and_ends_as_an_undisturbed_one(churn):
    def command(name):
        flags = ["--dataset", churn / "dataset", "--model", name, "--checkpoints", f"{name}-kept", "--trials", 8]
        return [
            "step",
            "tune",
            *flags,
            "--space",
            json.dumps(SPACE),
            "--algorithm",
            "trees",
            "--tree_args",
            "n_estimators=60",
        ]

    def done():
        return sum(len(json.loads(each.read_text())) for each in Path("killed-kept").glob("*.trials.json"))

    whole = cli(*command("whole"))
    with subprocess.Popen([*HEADRACE, *map(str, command("killed"))], stderr=subprocess.DEVNULL) as process:
        wait_until(lambda: done() >= 4, 120)
        process.send_signal(signal.SIGKILL)
    before, again = done(), cli(*command("killed"))
    assert f"with {before} trials done" in again.stderr and f"trial {before} of" not in again.stderr
    assert again.stderr.splitlines()[-2:] == whole.stderr.splitlines()[-2:]
    assert load_model("killed").fingerprint == load_model("whole").fingerprint


@pytest.mark.slow
def test_the_pipeline_searches_a_default_space_from_the_usual_settings():
    customers(600).to_csv("data.csv", index=False)
    job = ["-p", "data=data.csv", "-p", "label=churned", "-p", "trials=3", "-p", "epochs=3", "-p", "batch_size=32"]
    outputs = run_json("tune", *job)["outputs"]
    assert [sorted(each["settings"]) for each in outputs["tried"]] == [[], *[["learning_rate", "weight_decay"]] * 2]
    assert outputs["metrics"]["auc"] > 0.7
