import json
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
import yaml
from helpers import STOCK_PIPELINES, write
from hypothesis import HealthCheck, given, settings, strategies
from same_process import cli

from headrace import HeadraceError, Pipeline, component
from headrace.components import evaluate, preprocess_table, train
from headrace.graph.binding import Binding
from headrace.graph.describing import draw_text
from headrace.graph.expressions import Reference


def faults(text):
    with pytest.raises(HeadraceError) as caught:
        Pipeline.load(write("p.yaml", text)).check()
    return str(caught.value).splitlines()


def test_every_fault_is_reported_at_once_with_its_line():
    write(
        "p.yaml",
        """
        version: 1
        params:
          data: {type: uri}
          epochs: {type: int, default: many}
        steps:
          preprocess:
            use: preprocess_table
            with: {data: $params.dta, test_size: $params.data}
          train:
            use: train
            retires: 2
            with:
              dataset: $evaluate.report
              epoch: 3
              seed: 1
              seed: 2
          evaluate:
            use: evaluate
            with: {dataset: $preproces.dataset, model: $train.modle}
          other:
            use: trian
        outputs:
          fine: $other.anything
        """,
    )
    assert cli("check", "p.yaml", code=2).stderr.splitlines() == [
        "p.yaml:4: the default of parameter 'epochs' must be a whole number, not 'many'.",
        "p.yaml:6: step 'preprocess' is missing its required input 'label' (str).",
        "p.yaml:8: input 'data' of step 'preprocess' refers to $params.dta, but there is no parameter 'dta'. "
        "Did you mean 'data'?",
        "p.yaml:8: input 'test_size' of step 'preprocess' has type float, but $params.data has type str.",
        "p.yaml:9: steps form a cycle: train -> evaluate -> train.",
        "p.yaml:11: step 'train' has no key 'retires'. Did you mean 'retries'?",
        "p.yaml:13: input 'dataset' of step 'train' needs an artifact of kind Dataset, but $evaluate.report is of "
        "kind Report.",
        "p.yaml:14: step 'train' has no input 'epoch'. Did you mean 'epochs'?",
        "p.yaml:16: duplicate key 'seed'; it is first given on line 15.",
        "p.yaml:19: input 'dataset' of step 'evaluate' refers to $preproces.dataset, but there is no step "
        "'preproces'. Did you mean 'preprocess'?",
        "p.yaml:19: input 'model' of step 'evaluate' refers to $train.modle, but step 'train' has no output "
        "'modle'. Did you mean 'model'?",
        "p.yaml:21: step 'other': unknown component 'trian'. Did you mean 'train'?",
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "must be a mapping"),
        ("steps: {a: [}", "not valid YAML"),
        ("steps: {}", "between 1 and"),
        ("version: 2\nnew_key: 1", "Upgrade Headrace"),
        ("steps: {params: {use: train, with: {dataset: d}}}", "cannot be named 'params'"),
        ("steps: {a: {use: train, with: {dataset: d}, after: a}}", "cycle: a -> a"),
        ("steps: {a: {use: train, with: {dataset: d}, timeout: soon}}", "a duration such as"),
        ("steps: {a: {use: train, with: {dataset: d, epochs: 0}}}", "greater than or equal to 1"),
        ("steps: {a: {use: train, with: {dataset: d, devices: TPU}}}", "GPU:0,GPU:2"),
        ("steps: {a: {use: train, with: {dataset: d, model_fn: build}}}", "FILE.py:FUNCTION"),
        ("steps: {a: {use: train, with: {dataset: $data}}}", "malformed reference"),
        ("steps: {a: {use: train, with: {dataset: d}, resources: {gpu: 1}}}", "Did you mean 'gpus'"),
        ("steps: {a: {use: 'nowhere.py:f'}}", "there is no file"),
        ("steps: {a: {use: train, with: {dataset: d}}}\nschedule: {cron: 61 * * * *}", "five-field cron"),
        ("steps: &a {a: *a}", "aliases expanded"),
    ],
)
def test_one_fault_gives_one_message(text, message):
    (line,) = faults(text)
    assert message in line


def test_a_users_file_that_fails_to_load_is_named_with_its_line():
    write("steps.py", "import os\nos.nothing\n")
    assert "steps.py:2: AttributeError" in faults("steps: {a: {use: 'steps.py:f'}}")[0]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_unquoted_text_means_what_its_input_needs(encoding):
    text = "steps:\r\n\ta:\r\n\t\tuse: preprocess_table\r\n\t\twith: {data: d, label: no, drop: [on, 010, größe, $$5], seed: 010, shuffle: no}\r\n"  # noqa: E501
    Path("p.yaml").write_bytes(text.encode(encoding))
    graph = Pipeline.load("p.yaml").check()
    arguments = Binding(graph, {}, Path()).arguments(graph.steps["a"], {})
    assert (arguments["label"], arguments["drop"]) == ("no", ["on", "010", "größe", "$5"])
    assert (arguments["seed"], arguments["shuffle"]) == (10, False)


def test_python_builds_the_same_graph_as_yaml():
    write(
        "p.yaml",
        """
        params: {data: {type: uri}, epochs: {type: int, default: 20}}
        steps:
          preprocess: {use: preprocess_table, with: {data: $params.data, label: "$$ spent"}}
          train: {use: train, with: {dataset: $preprocess.dataset, epochs: $params.epochs}, retries: 2, timeout: 1m}
          evaluate: {use: evaluate, with: {dataset: $preprocess.dataset, model: $train.model, slices: [region]}}
        outputs: {model: $train.model}
        schedule: {cron: "0 3 * * MON", timezone: Europe/Berlin, with: {data: "s3://bucket/${run.date}/"}}
        """,
    )
    pipeline = Pipeline("p")
    prepared = pipeline.step("preprocess", preprocess_table, data=pipeline.param("data", "uri"), label="$ spent")
    trained = pipeline.step("train", train, dataset=prepared.dataset, epochs=pipeline.param("epochs", int, 20))
    trained.configure(retries=2, timeout=60)
    pipeline.step("evaluate", evaluate, dataset=prepared.dataset, model=trained.model, slices=["region"])
    pipeline.output("model", trained.model)
    built, loaded = pipeline.check(), Pipeline.load("p.yaml").check()
    assert (built.steps, built.outputs) == (loaded.steps, loaded.outputs)


def test_a_fault_in_python_names_the_line_of_the_call():
    pipeline = Pipeline("p")
    pipeline.step("train", train, dataset="d", epoch=3)
    line = sys._getframe().f_lineno - 1
    with pytest.raises(HeadraceError, match=f"test_check.py:{line}: step 'train' has no input 'epoch'"):
        pipeline.check()


@pytest.fixture(scope="module")
def schema():
    document = json.loads(cli("schema").stdout)
    validator = jsonschema.validators.validator_for(document)
    validator.check_schema(document)
    return validator(document)


@pytest.mark.parametrize("name", STOCK_PIPELINES)
def test_stock_pipelines_fit_the_schema_and_repeat_their_components_defaults(name, schema):
    schema.validate(yaml.safe_load(STOCK_PIPELINES[name].read_text()))
    graph = Pipeline.load(name).check()
    for step in graph.steps.values():
        for key, value in step.inputs.items():
            param = graph.params.get(value.field) if getattr(value, "source", "") == "params" else None
            if param and not param.required and key != "settings" and not step.component.inputs[key].required:
                assert param.default == step.component.inputs[key].default, (step.name, key)


@pytest.mark.parametrize("inputs", [{"dataset": "d", "epoch": 3}, {"dataset": "d", "epochs": "many"}, {}])
def test_the_schema_knows_each_components_inputs(inputs, schema):
    with pytest.raises(jsonschema.ValidationError):
        schema.validate({"steps": {"train": {"use": "train", "with": inputs}}})


def test_checking_imports_nothing_heavy():
    script = (
        "import sys, headrace.components, headrace.cli.main; from headrace import Pipeline, run;"
        "Pipeline.load('table').check();"
        "print({'tensorflow', 'keras', 'polars', 'pyarrow', 'pandas', 'numpy'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


@pytest.mark.parametrize(
    ("arguments", "unused"),
    [
        (["--help"], ("pydantic", "yaml", "jinja2", "headrace.graph", "headrace.runtime")),
        (["step", "stop_if", "--help"], ("headrace.targets", "headrace.components.train", "numpy")),
    ],
)
def test_a_command_imports_only_what_it_needs(arguments, unused):
    script = (
        "import atexit, sys; from headrace.cli.main import main;"
        f"atexit.register(lambda: print([name for name in sys.modules if name.startswith({unused})])); main()"
    )
    assert subprocess.check_output([sys.executable, "-c", script, *arguments], text=True).splitlines()[-1] == "[]"


def test_a_stock_component_is_not_hidden_by_the_package_that_defines_it():
    script = "import headrace.components.train.definition; from headrace.components import train; print(train)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "<component train>"


@given(strategies.data())
@settings(max_examples=150, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
def test_a_graph_is_accepted_exactly_when_it_has_no_cycle_and_no_unknown_step(data):
    names = [f"s{number}" for number in range(data.draw(strategies.integers(1, 7)))]
    some = strategies.lists(strategies.sampled_from([*names * 8, "absent"]), max_size=2, unique=True)
    needs = {name: data.draw(some) for name in names}
    pipeline = Pipeline("random")
    for name, others in needs.items():
        references = [Reference(other, "result") for other in others[:1]]
        pipeline.step(name, total, numbers=references).configure(after=others[1:])
    sound = set()
    for _ in names:
        sound |= {name for name in names if sound >= set(needs[name])}
    if sound != set(names):
        with pytest.raises(HeadraceError, match=r"cycle|absent"):
            pipeline.check()
        return
    order = list(pipeline.check().steps)
    assert all(order.index(other) < order.index(name) for name in names for other in needs[name])
    assert [picture.count("●") for picture, _, _ in draw_text(pipeline.check())] == [1] * len(names)


@component
def total(numbers: list[int]) -> int:
    return sum(numbers)


def test_check_draws_the_graph():
    drawn = cli("check", "sweep", "--graph").stdout.splitlines()[2:]
    assert [line.split()[:2] for line in drawn] == [
        ["●", "preprocess"],
        ["├─●", "train"],
        ["├─●", "select"],
        ["╰─●", "evaluate"],
    ]
    assert "for each of $params.settings" in drawn[1]
    assert "s1 -->|model| s2" in cli("check", "sweep", "--mermaid").stdout


def test_pipelines_that_multiply_are_refused_before_they_are_expanded():
    write(
        "inner.yaml",
        json.dumps({"steps": {f"s{number}": {"use": "stop_if", "with": {"problems": []}} for number in range(50)}}),
    )
    write("outer.yaml", json.dumps({"steps": {f"s{number}": {"use": "inner.yaml"} for number in range(2_000)}}))
    with pytest.raises(HeadraceError, match="more than 2,000 steps"):
        Pipeline.load("outer.yaml").check()
