import json
from pathlib import Path
from typing import NamedTuple

import pytest
import same_process
from helpers import cli, write

from headrace import File, HeadraceError, Input, Output, Pipeline, component


class Counted(NamedTuple):
    lines: int


def test_the_signature_is_the_definition():
    @component
    def head(source: Input[File], top: Output[File], limit: int = 3) -> Counted:
        """Keep the first lines.

        Args:
            limit: How many,
                at most.
        """
        return Counted(limit)

    assert {name: port.type_name for name, port in head.inputs.items()} == {"source": "File", "limit": "int"}
    assert {name: port.type_name for name, port in head.outputs.items()} == {"top": "File", "lines": "int"}
    assert (head.summary, head.inputs["limit"].description) == ("Keep the first lines.", "How many, at most.")
    assert head(None, None, 5) == (5,)


def untyped(x): ...
def bare_path(x: Path): ...
def bare_kind(x: File): ...
def starred(*x: int): ...
def wrong_default(x: int = "three"): ...
def opaque(x: json.JSONDecoder): ...


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (untyped, "needs a type"),
        (bare_path, "Input.File"),
        (bare_kind, "Input.File"),
        (starred, "passed by name"),
        (wrong_default, "must be a whole number"),
        (opaque, "as JSON"),
    ],
)
def test_a_signature_that_cannot_be_a_step_is_refused(function, message):
    with pytest.raises(HeadraceError, match=message):
        component(function)


ECHO = """
    import json
    from typing import Any, Literal

    from headrace import component

    @component
    def echo(given: {annotation}) -> str:
        return json.dumps(given)
"""


@pytest.mark.parametrize(
    ("annotation", "text", "value"),
    [
        ("bool", "False", False),
        ("float", "1e-3", 0.001),
        ("str", "007", "007"),
        ("str", "null", "null"),
        ("str | None", "null", None),
        ("int | None", "", None),
        ("list[int]", "1, 2", [1, 2]),
        ("list[str]", '["a,b", 3]', ["a,b", "3"]),
        ("list[str]", "", []),
        ("dict[str, Any]", "width=8,name=x,on=true", {"width": 8, "name": "x", "on": True}),
        ("Literal[1, 2]", "2", 2),
    ],
)
def test_text_is_read_by_type(annotation, text, value):
    write("steps.py", ECHO.format(annotation=annotation))
    printed = same_process.cli("step", "steps.py:echo", "--given", text).stdout
    assert json.loads(printed) == {"result": json.dumps(value)}


@pytest.mark.parametrize(("annotation", "value"), [(int, True), (int, "1.5"), (bool, "maybe"), (str, None)])
def test_wrong_values_are_refused(annotation, value):
    @component
    def take(given: annotation) -> None: ...

    pipeline = Pipeline("p")
    pipeline.step("take", take, given=value)
    with pytest.raises(HeadraceError, match=r"'given'.* must be"):
        pipeline.check()


def test_step_runs_one_component_from_flags():
    write(
        "steps.py",
        """
        from headrace import File, Folder, HeadraceError, Input, Output, component

        @component
        def shout(text: Input[File], loud: Output[Folder], repeat_count: int = 1, fail: bool = True) -> int:
            (loud / "out.txt").write_text(text.read_text().upper() * repeat_count)
            if fail:
                raise HeadraceError("asked to fail")
            return -repeat_count
        """,
    )
    write("in.txt", "ab")
    flags = ["step", "steps.py:shout", "--text", "in.txt", "--loud", "out"]
    assert "asked to fail" in cli(*flags, code=1).stderr
    assert not Path("out").exists()
    cli(*flags, "--repeat-count=2", "--fail", "False", "--result", "n.txt")
    assert (Path("out/out.txt").read_text(), Path("n.txt").read_text()) == ("ABAB", "-2")
    assert "Did you mean 'fail'" in cli(*flags, "--fial", "0", code=2).stderr


def test_components_are_listed_and_described():
    assert {"preprocess_table", "train", "evaluate"} <= {
        line.split(" ")[0] for line in same_process.cli("components").stdout.split("\n")
    }
    assert "Stop after this many epochs" in same_process.cli("components", "train").stdout


def test_a_step_can_free_a_cycle_that_was_alive_while_it_imported():
    write(
        "steps.py",
        """
        import gc, weakref
        from headrace import component

        class Model:
            pass

        @component
        def is_freed() -> bool:
            model = Model()
            model.itself = model
            reference = weakref.ref(model)
            import mailbox
            gc.collect()
            del model
            gc.collect()
            return reference() is None
        """,
    )
    assert json.loads(cli("step", "steps.py:is_freed").stdout) == {"result": True}
