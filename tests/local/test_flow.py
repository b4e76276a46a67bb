"""Conditions, loops, nested pipelines and on_exit, on this machine."""

from pathlib import Path

import pytest
from graph_cases import EDGES, EXPECTED, FAILING, GRAPHS, recorded
from helpers import customers, statuses, write
from same_process import cli, run_json

import headrace
from headrace import HeadraceError, Pipeline


def run_graph(name, *arguments, code=0):
    Path("state").mkdir(exist_ok=True)
    return run_json(GRAPHS / f"{name}.yaml", "-p", f"state={Path('state').absolute()}", *arguments, code=code)


@pytest.mark.parametrize("name", EXPECTED)
def test_each_small_graph(name, monkeypatch):
    monkeypatch.setenv("API_TOKEN", "open sesame")
    run_graph(name, code=int(name in FAILING))
    assert repr(recorded("state")) == repr({key: EXPECTED[name][key] for key in recorded("state")})
    assert recorded("state") == EXPECTED[name]


def test_a_skipped_step_has_no_outputs_and_says_why():
    result = run_graph("when", "-p", "auc=0.7", "-p", "extra=true")
    assert recorded("state") == {"low": "low", "also": None, "wished": None}
    assert result["status"] == "succeeded"
    assert result["steps"]["high"] | {"seconds": 0} == {
        "status": "skipped",
        "seconds": 0,
        "outputs": {},
        "reason": "$score.auc >= 0.9 is false: it is 0.7",
    }
    assert result["steps"]["after_high"]["reason"] == "high was skipped"


def test_only_new_items_run_again_and_no_items_give_empty_lists():
    run_graph("nested")
    found = statuses(run_graph("nested", "-p", "words=z,x"))
    assert [found[name] for name in ("each.write", "each.write[0]", "each.write[1]", "one.write")] == [
        "ran",
        "ran",
        "cached",
        "cached",
    ]
    assert run_graph("nested", "-p", "words=[]")["steps"]["each.read"]["outputs"] == {"result": []}


def test_a_failed_item_fails_the_step_and_keeps_the_others():
    write(
        "p.yaml",
        f"""
        steps:
          w: {{use: {GRAPHS}/steps.py:flaky, for_each: [1, 2], with: {{state: .}}}}
          next: {{use: {GRAPHS}/steps.py:same, with: {{text: "${{w.result}}"}}}}
    """,
    )
    assert statuses(run_json("p.yaml", "-j", "1", code=1)) == {
        "w": "failed",
        "w[0]": "failed",
        "w[1]": "ran",
        "next": "skipped",
    }


def test_on_exit_hears_of_a_failed_turn_of_a_success_and_of_a_run_that_could_not_start():
    run_graph("on_exit_error", code=1)
    assert recorded("state") == EDGES["on_exit_error"]
    run_graph("on_exit_error", "-p", "words=a,b")
    assert recorded("state") == {"exit": ["succeeded", "", ""]}
    changes = ["schedule.cron=0 3 * * *", "steps.first.secrets.ABSENT=x"]
    run_graph("on_exit_error", "--tick", "2027-01-01T03:00", *(f"--set={each}" for each in changes), code=1)
    status, step, error = recorded("state")["exit"]
    assert (status, step) == ("failed", "") and error.startswith("the run could not start: step 'first' needs")


def test_on_exit_is_not_told_a_secret_that_the_error_repeats(monkeypatch):
    monkeypatch.setenv("ADDRESS", "open sesame")
    run_graph("on_exit_error", "-p", "words=open sesame", "--set", "steps.check_word.secrets.ADDRESS=x", code=1)
    assert recorded("state")["exit"][2] == "cannot use ***"


def test_a_missing_secret_is_named_and_a_given_one_is_not_stored(monkeypatch):
    assert "needs the secret API_TOKEN" in run_graph("secrets", code=2)["error"]
    monkeypatch.setenv("API_TOKEN", "open sesame")
    run_graph("secrets", "--set", "steps.variable.with.name=HOME")
    assert not any(b"open sesame" in path.read_bytes() for path in Path("home").rglob("*") if path.is_file())


def test_a_nested_pipeline_finds_its_own_files_and_takes_an_artifact():
    write("lib/note.txt", "beside")
    write(
        "lib/inner.yaml",
        f"""
        params: {{given: {{type: uri}}, own: {{type: uri, default: note.txt}}}}
        steps:
          join: {{use: {GRAPHS}/steps.py:join, with: {{files: [$params.own]}}}}
          read: {{use: {GRAPHS}/steps.py:read, with: {{file: $params.given}}}}
        outputs: {{own: $join.result, given: $read.result}}
    """,
    )
    pipeline = Pipeline("outer")
    words = pipeline.step("words", f"{GRAPHS}/steps.py:write", text=pipeline.item).configure(for_each=["p", "$q"])
    inner = pipeline.step("inner", "lib/inner.yaml", given=words.file.key(1)).configure(
        when=f"{words.result.key(0)} > 0"
    )
    pipeline.output("own", inner.own)
    pipeline.output("given", inner.given)
    pipeline.output("files", words.file)
    assert headrace.run(pipeline, output="out", quiet=True).outputs.items() >= {"own": "beside", "given": "$Q"}.items()
    assert Path("out/files/0").read_text() == "P"


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ("when: $score.auc", "needs true or false, but $score.auc has type float"),
        ("when: $score.auc >= high", "is compared with must be a number"),
        ("when: $score.auc > 1 and $score.good", "one comparison with a literal"),
        ("when: $score.names == a", "cannot compare $score.names"),
        ("when: $item, for_each: [1]", "cannot use $item"),
        ("for_each: $score.auc", "needs a list, but $score.auc has type float"),
        (f"for_each: {list(range(1001))}", "1,001 items"),
        ("with: {text: $item}", "only the inputs of a step with `for_each` have an item"),
        ("with: {text: $score.auc.low}", "has no part 'low'"),
        ("with: {text: $run.status}", "only `on_exit` knows"),
        ("with: {text: $run.error}", "only `on_exit` knows"),
        ("with: {text: $each.result}", "has type list[int]"),
        ("secrets: {'a b': c}", "must map variables' names"),
    ],
)
def test_faults_are_found_before_running(step, message):
    write(
        "p.yaml",
        f"""
        steps:
          score: {{use: {GRAPHS}/steps.py:score, with: {{given: 1}}}}
          each: {{use: {GRAPHS}/steps.py:write, for_each: [a], with: {{text: $item}}}}
          same: {{use: {GRAPHS}/steps.py:same, {step}{"" if step.startswith("with") else ", with: {text: a}"}}}
    """,
    )
    with pytest.raises(HeadraceError) as caught:
        Pipeline.load("p.yaml").check()
    assert message in str(caught.value)
    assert str(caught.value).startswith("p.yaml:4: ") and len(str(caught.value).splitlines()) == 1


def test_pipelines_that_use_each_other_are_refused():
    write("a.yaml", "steps: {b: {use: b.yaml}}")
    write("b.yaml", "steps: {a: {use: a.yaml}}")
    assert "in a circle" in cli("check", "a.yaml", code=2).stderr


@pytest.mark.slow
def test_sweep_picks_the_best_on_validation(tf):
    customers(1_500).to_csv("data.csv", index=False)
    job = ["sweep", "-p", "data=data.csv", "-p", "label=churned", "-p", "epochs=3"]
    result = run_json(*job, "-p", 'settings=[{"learning_rate": 1e-9}, {"learning_rate": 0.003}]')
    outputs = result["outputs"]
    assert outputs["best"] == {"learning_rate": 0.003} and outputs["scores"][1] > max(0.8, outputs["scores"][0])
    assert headrace.load_model(outputs["model"]).manifest["training"]["settings"]["learning_rate"] == 0.003
    assert "cannot set 'rate'" in run_json(*job, "-p", 'settings=[{"rate": 1}]', code=2)["error"]


def test_the_arrays_of_a_manifest_travel_with_it_and_count_for_the_cache():
    Path("state").mkdir(exist_ok=True)
    job = [GRAPHS / "companions.yaml", "-p", "state=state", "-o", "listing=out/list.csv"]
    kept = Path(run_json(*job)["steps"]["make"]["outputs"]["listing"])
    assert Path("out", Path("out/list.csv").read_text()).read_text() == recorded("state")["all"] == "an array"
    (kept.parent / "clips/a.npy").unlink()
    assert run_json(*job)["steps"]["make"]["reason"] == "cached listing was altered"
