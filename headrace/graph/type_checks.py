"""Whether what a step is given fits the input that takes it."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from headrace.graph.artifacts import File, Untyped
from headrace.graph.component import Port
from headrace.graph.faults import Faults, KeyPath
from headrace.graph.references import Reference, Template, references_in
from headrace.graph.values import ANY, ValueType

UNREADABLE = object()  # stands for a value whose fault is already recorded


class TypeChecker:
    """`find` gives what a reference names, or records a fault and gives None."""

    def __init__(self, faults: Faults, find: Callable[[Reference, KeyPath, str], Port | None]) -> None:
        self._faults = faults
        self._find = find

    def check(self, value: Any, port: Port, path: KeyPath, owner: str) -> None:
        if value is UNREADABLE:
            return
        if isinstance(port.type, ValueType):
            self._check_value(value, port.type, path, owner)
        elif port.many and isinstance(value, list):
            for item in value:
                self.check(item, replace(port, many=False), path, f"an item of {owner}")
        else:
            self._check_artifact(value, port, path, owner)

    def _check_artifact(self, value: Any, port: Port, path: KeyPath, owner: str) -> None:
        kind = port.type
        assert not isinstance(kind, ValueType)
        wanted = f"{owner} needs {'a list of artifacts' if port.many else 'an artifact'} of kind {kind.__name__}"
        if isinstance(value, Reference):
            source = self._find(value, path, owner)
            if source is None:
                return
            if isinstance(source.type, ValueType):
                may_be_path = source.type.families in (["list"] if port.many else ["str"], ["any"])
                if value.source not in ("params", "item") or not may_be_path:
                    self._faults.add(path, f"{wanted}, but {value} is a value of type {source.type_name}.")
            elif source.many != port.many or not issubclass(source.type, (Untyped, File if kind.companions else kind)):
                self._faults.add(path, f"{wanted}, but {value} is of kind {source.type_name}.")
        elif port.many:
            self._faults.add(path, f"{wanted}: give a list, or the output of a step with `for_each`.")
        elif isinstance(value, Template):
            self._check_value(value, ANY, path, owner)
        elif not (isinstance(value, str) and value) and (port.required or value not in (None, "")):
            self._faults.add(path, f"{wanted}: give a path or a reference.")

    def _check_value(self, value: Any, wanted: ValueType, path: KeyPath, owner: str) -> None:
        if isinstance(value, Reference):
            source = self._find(value, path, owner)
            if source and not isinstance(source.type, ValueType):
                message = f"{owner} needs a value, but {value} is an artifact of kind {source.type_name}."
                self._faults.add(path, message)
            elif source and isinstance(source.type, ValueType) and not wanted.accepts(source.type):
                self._faults.add(path, f"{owner} has type {wanted}, but {value} has type {source.type_name}.")
        elif isinstance(value, Template):
            for reference in references_in(value):
                self._check_value(reference, ANY, path, owner)
        elif not any(references_in(value)):
            try:
                wanted.parse(value)
            except ValueError as error:
                self._faults.add(path, f"{owner} {error}")
        elif wanted.accepts(ValueType(type(value))):
            for item in value.values() if isinstance(value, dict) else value:
                self._check_value(item, wanted.item or ANY, path, f"an item of {owner}")
        else:
            self._faults.add(path, f"{owner} must be {wanted.in_words()}, not {ValueType(type(value)).in_words()}.")
