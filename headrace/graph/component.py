"""`@component`: a typed function whose signature is the only definition of a step.

The signature becomes ports, one for each input and output. A call is refused if one of its outputs would replace a file
that its arguments name.
"""

import dataclasses
import inspect
import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import update_wrapper, wraps
from pathlib import Path
from types import GenericAlias
from typing import Annotated, Any, Literal, get_args, get_origin, get_type_hints, is_typeddict, overload

from pydantic import PydanticUserError

from headrace.errors import UsageError
from headrace.graph.artifacts import READS, WRITES, Artifact
from headrace.graph.values import ValueType, database_file
from headrace.storage.protection import Protected, Written, refuse_additions, refuse_overwrites, stand_ins_for
from headrace.usercode import split_reference

SINGLE_OUTPUT = "result"
Size = Literal["small", "medium", "large"]


@dataclass(frozen=True)
class Port:
    """An input or output of a component, or a pipeline's parameter: an artifact of some kind, or a typed value."""

    name: str
    type: type[Artifact] | ValueType
    description: str = ""
    required: bool = True
    default: Any = None
    many: bool = False  # a list of artifacts

    def locations(self, value: Any) -> list[Any]:
        """List the paths in an artifact port's value, whether it holds none, one or many."""
        if value is None and not self.required:
            return []
        return list(value) if self.many else [value]

    def map(self, change: Callable[[Any], Any], value: Any) -> Any:
        """Apply `change` to each path in an artifact port's value, and keep the value's shape."""
        if value is None and not self.required:
            return None
        if self.many:
            return [change(location) for location in value]
        return change(value)

    def collected(self) -> "Port":
        """Return this output as a repeated step gives it: a list with an entry for each item."""
        if not isinstance(self.type, ValueType):
            return replace(self, many=True)
        return replace(self, type=ValueType(GenericAlias(list, (self.type.annotation,))))

    @property
    def is_artifact(self) -> bool:
        """Whether it holds a file or a folder, and not a value."""
        return not isinstance(self.type, ValueType)

    @property
    def type_name(self) -> str:
        """The type as messages and the reference write it."""
        if isinstance(self.type, ValueType):
            return str(self.type)
        return f"list[{self.type.__name__}]" if self.many else self.type.__name__


class Component:
    """A function with its inputs and outputs. Calling it calls the function."""

    # Takes some of the inputs by name, and raises what the step would. A local run calls it as soon as they exist.
    precheck: Callable[..., None] | None = None
    # Takes the values that are known before a run, by name, and raises if they do not fit together.
    check_settings: Callable[[Mapping[str, Any]], None] | None = None
    # From the arguments, the names of the inputs that it reads in their bucket, so that they are not downloaded.
    reads_in_place: Callable[[Mapping[str, Any]], Collection[str]] = staticmethod(lambda _: ())
    size: Size = "medium"

    def __init__(
        self,
        function: Callable[..., Any],
        preload: Sequence[str] = (),
        cache: bool | None = None,
        size: Size = "medium",
    ) -> None:
        update_wrapper(self, function)
        self.function = function
        self.name: str = function.__name__
        self.preload = tuple(preload)
        self.cache = cache
        if size not in get_args(Size):
            raise self._fault(f"its size must be small, medium or large, and not {size!r}.")
        self.size = size
        self.summary, self._descriptions = _read_docstring(inspect.getdoc(function) or "")
        self.inputs: dict[str, Port] = {}
        self.outputs: dict[str, Port] = {}
        self.returns_record = False
        try:
            hints = get_type_hints(function, include_extras=True)
        except NameError as error:
            raise self._fault(f"an annotation cannot be resolved ({error}).") from None
        for parameter in inspect.signature(function).parameters.values():
            self._add_argument(parameter, hints)
        self._add_returned(hints.get("return", type(None)))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return _call_safely(self, inspect.signature(self.function).bind(*args, **kwargs).arguments)

    def __repr__(self) -> str:
        return f"<component {self.name}>"

    @property
    def is_stock(self) -> bool:
        """Whether it is one of Headrace's own Python components, which read only what their inputs declare."""
        return str(self.function.__module__).startswith(("headrace.components.", "headrace.runtime."))

    @property
    def file(self) -> str:
        """The path of the file that defines the function."""
        return str(inspect.unwrap(self.function).__code__.co_filename)

    def _add_argument(self, parameter: inspect.Parameter, hints: dict[str, Any]) -> None:
        """Add the port that one of the function's arguments stands for."""
        name = parameter.name
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise self._fault(f"argument '{name}' must be one that can be passed by name.")
        if name not in hints:
            raise self._fault(f"argument '{name}' needs a type, such as int, str or Input[File].")
        hint = hints[name]
        hint_arguments = get_args(hint)
        many = get_origin(hint) is list and READS in get_args(hint_arguments[0])  # list[Input[KIND]]
        optional = hint_arguments[1:] == (type(None),) and READS in get_args(hint_arguments[0])  # Input[KIND] | None
        single = hint_arguments[0] if many or optional else hint
        kind, *markers = get_args(single) if get_origin(single) is Annotated else (single,)
        if READS in markers:
            self.inputs[name] = self._artifact_port(parameter, kind, many, optional)
        elif WRITES in markers:
            self.outputs[name] = self._artifact_port(parameter, kind, many, optional)
        else:
            self.inputs[name] = self._value_port(parameter, hint)

    def _artifact_port(self, parameter: inspect.Parameter, kind: Any, many: bool, optional: bool) -> Port:
        name = parameter.name
        if not (isinstance(kind, type) and issubclass(kind, Artifact)):
            raise self._fault(
                f"'{name}' needs an artifact kind, such as Input[File], list[Input[Model]] or Output[Folder]."
            )
        has_default = parameter.default is not parameter.empty
        if has_default != optional or (optional and parameter.default is not None):
            raise self._fault(
                f"artifact '{name}' cannot have a default, unless it is optional: Input[File] | None = None."
            )
        return Port(name, kind, self._descriptions.get(name, ""), required=not optional, many=many)

    def _value_port(self, parameter: inspect.Parameter, hint: Any) -> Port:
        name = parameter.name
        value_type = self._value_type(name, hint)
        has_default = parameter.default is not parameter.empty
        if has_default and parameter.default is None and not value_type.nullable:
            value_type = ValueType(hint | None)
        try:
            default = value_type.parse(parameter.default) if has_default else None
        except ValueError as error:
            raise self._fault(f"the default of '{name}' {error}") from None
        return Port(name, value_type, self._descriptions.get(name, ""), required=not has_default, default=default)

    def _add_returned(self, hint: Any) -> None:
        """Add an output for each field of a returned record, or one for any other returned value."""
        if hint is type(None):
            return
        self.returns_record = hasattr(hint, "_fields") or is_typeddict(hint) or dataclasses.is_dataclass(hint)
        fields = get_type_hints(hint, include_extras=True) if self.returns_record else {SINGLE_OUTPUT: hint}
        for name, field in fields.items():
            if name in self.inputs or name in self.outputs:
                raise self._fault(f"'{name}' names both an argument and a returned value.")
            self.outputs[name] = Port(name, self._value_type(name, field), self._descriptions.get(name, ""))

    def _value_type(self, name: str, hint: Any) -> ValueType:
        if _mentions_files(hint):
            # A bare path would hide the file's content from the cache and from the platforms.
            raise self._fault(
                f"'{name}' is a file or folder: make it an argument of type Input[KIND] or Output[KIND], "
                "such as Input[File]."
            )
        value_type = ValueType(hint)
        try:
            if "any" in value_type.families:
                value_type.adapter.json_schema()
        except PydanticUserError:
            raise self._fault(
                f"'{name}' has a type that cannot pass between steps as JSON. Pass it in a file instead."
            ) from None
        return value_type

    def _fault(self, message: str) -> UsageError:
        return UsageError(f"component '{self.name}': {message}")


@overload
def component(function: Callable[..., Any], /) -> Component: ...
@overload
def component(
    *, preload: Sequence[str] = (), cache: bool | None = None, size: Size = "medium"
) -> Callable[[Callable[..., Any]], Component]: ...
def component(
    function: Callable[..., Any] | None = None,
    /,
    *,
    preload: Sequence[str] = (),
    cache: bool | None = None,
    size: Size = "medium",
) -> Any:
    """Turn a typed function into a pipeline component.

    Args:
        preload: Slow modules that the function imports. A local run imports them once for all steps.
        cache: By default a result is reused only if Headrace could see all that the function read. True reuses it
            even so, and False never does.
        size: Chooses the requests, limits and deadline that its steps get on a platform, unless they state their own.
    """
    if function is None:
        return lambda decorated: Component(decorated, preload, cache, size)
    return Component(function, preload, cache, size)


def _mentions_files(hint: Any) -> bool:
    if isinstance(hint, type) and issubclass(hint, Artifact | Path):
        return True
    return any(_mentions_files(argument) for argument in get_args(hint))


def _read_docstring(docstring: str) -> tuple[str, dict[str, str]]:
    """Return the text before `Args:` or `Returns:`, and the `name: description` entries under them."""
    summary, *sections = re.split(r"^(?:Args|Returns):\n", docstring, flags=re.MULTILINE)
    entries = re.findall(r"^( +)(\w+): (.*(?:\n\1 +.*)*)", "\n".join(sections), flags=re.MULTILINE)
    return summary.strip(), {name: " ".join(text.split()) for _, name, text in entries}


def with_fields_as_inputs(function: Callable[..., Any]) -> Callable[..., Any]:
    """Replace a function's last argument, a dataclass, with one argument for each of its fields.

    The `Args:` of the dataclass's docstring join those of the function's.
    """
    signature = inspect.signature(function)
    *leading, last = signature.parameters.values()
    record = last.annotation
    defaults = record()
    fields = [
        last.replace(name=field.name, annotation=field.type, default=getattr(defaults, field.name))
        for field in dataclasses.fields(record)
    ]
    signature = signature.replace(parameters=[*leading, *fields])

    @wraps(function)
    def gathered(*args: Any, **kwargs: Any) -> Any:
        given = signature.bind(*args, **kwargs).arguments
        named = {parameter.name: given.pop(parameter.name) for parameter in leading if parameter.name in given}
        return function(**named, **{last.name: record(**given)})

    gathered.__signature__ = signature  # type: ignore[attr-defined]
    gathered.__annotations__ = function.__annotations__ | {field.name: field.annotation for field in fields}
    described = (inspect.getdoc(record) or "").partition("Args:\n")[2]
    gathered.__doc__ = (inspect.getdoc(function) or "").replace("\n\nReturns:", f"\n{described}\n\nReturns:")
    return gathered


def _call_safely(component: Component, arguments: Mapping[str, Any]) -> Any:
    """Call a component's function, refusing outputs that would replace an input.

    Whatever else lies where an output goes is replaced only once the function has ended.
    """
    outputs = []
    for name, port in component.outputs.items():
        if not isinstance(port.type, ValueType) and isinstance(arguments.get(name), str | os.PathLike):
            location = os.fspath(arguments[name])
            is_folder = port.type.layout == "folder" or os.path.isdir(location)
            outputs.append(Written(name, location, is_folder, port.type.companions))
    protected = check_call(component, arguments, outputs)
    # An output whose folder is also its `shards` is written in place, since the shards cannot wait for the rest.
    locations = [
        Path(os.path.realpath(arguments[name]))
        for name, port in component.inputs.items()
        if isinstance(port.type, ValueType) and port.type.is_location and arguments.get(name)
    ]
    deferred = [output for output in outputs if Path(os.path.realpath(output.location)) not in locations]
    with stand_ins_for(deferred, protected) as stand_ins:
        return component.function(**{**arguments, **stand_ins})


def check_call(component: Component, arguments: Mapping[str, Any], outputs: Sequence[Written]) -> list[Protected]:
    """Raise a UsageError if a call would write over what it reads, or into a registry. Return what it reads."""
    protected = list(_protected_by_call(component, arguments))
    refuse_overwrites(outputs, protected)
    names = [name for name, port in component.inputs.items() if is_added_to(port) and arguments.get(name)]
    refuse_additions({f"input '{name}'": os.fspath(arguments[name]) for name in names}, protected)
    return protected


def _protected_by_call(component: Component, arguments: Mapping[str, Any]) -> Iterator[Protected]:
    """Yield a component's own file, and the locations that its inputs read."""
    yield Protected(f"the code of {component.name}", component.file)
    for name, port in component.inputs.items():
        if arguments.get(name) is not None:
            yield from protected_by(port, arguments[name], f"input '{name}'")


def protected_by(port: Port, value: Any, name: str) -> Iterator[Protected]:
    """Yield the locations that one input reads. `name` is what a message calls the input."""
    kind = port.type
    if not isinstance(kind, ValueType):
        for location in port.locations(value):
            if isinstance(location, str | os.PathLike):
                yield Protected(name, os.fspath(location), kind.companions)
        return
    text = str(value) if isinstance(value, str | os.PathLike) else ""
    if not text:
        return
    database = database_file(text) if kind.is_database else None
    if kind.is_location:
        if port.name == "registry":
            yield Protected(f"the model registry {text}", text, is_closed=True)
    elif kind.names_code(text):
        yield Protected(name, str(split_reference(text)[0]))
    elif database:
        yield Protected(name, database)
    else:
        looks_like_a_path = "." in text or "/" in text  # or a column's name would be taken for a file's
        if (kind.may_be_folder and os.path.isdir(text)) or (looks_like_a_path and os.path.isfile(text)):
            yield Protected(name, text)


def is_added_to(port: Port) -> bool:
    """Whether an input names a folder that its step adds files to, apart from its outputs."""
    return isinstance(port.type, ValueType) and port.type.is_location and port.name in ("shards", "tensorboard")
