"""Reading YAML into plain data, keeping each key's line and each unquoted scalar's text."""

import re
from contextlib import suppress
from typing import Any

import yaml

from headrace.graph.faults import Fault, Faults, KeyPath, Origin, PipelineError
from headrace.graph.values import Text
from headrace.text_encoding import usual_encoding_of

MAX_BYTES = 2_000_000
_MAX_VALUES = 200_000  # after aliases are expanded
_MAX_DEPTH = 50


def read_yaml(content: bytes, file: str) -> tuple[Any, Faults]:
    """Parse one document. Duplicate keys are recorded as faults; broken syntax is raised."""
    if len(content) > MAX_BYTES:
        raise PipelineError([Fault(Origin(file), f"the file is larger than {MAX_BYTES:,} bytes.")])
    # Editors indent with tabs, which YAML forbids.
    text = re.sub(r"(?m)^[ \t]+", lambda indent: indent[0].expandtabs(4), _decode(content, file))
    try:
        root = yaml.compose(text, Loader=yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 0
        line_text = "".join(text.split("\n")[line - 1 : line])  # empty if the line is unknown
        hint = " Put a value that holds ${...} in quotes." if "${" in line_text else ""
        raise PipelineError([Fault(Origin(file, line), f"not valid YAML: {error.problem}.{hint}")]) from None
    except (yaml.YAMLError, RecursionError) as error:
        raise PipelineError([Fault(Origin(file), f"not valid YAML: {str(error).splitlines()[0]}.")]) from None
    reader = _NodeReader(file)
    document = reader.value(root, ()) if root else None
    return document, reader.faults


def _decode(content: bytes, file: str) -> str:
    encoding = usual_encoding_of(content)
    if encoding:
        with suppress(UnicodeDecodeError):  # only the start of a long file is judged
            return content.decode(encoding)
    raise PipelineError([Fault(Origin(file), "the file's encoding is unknown. Save it as UTF-8.")])


class _NodeReader:
    """Turns YAML's nodes into plain data, and notes in `faults` where each value was written."""

    def __init__(self, file: str) -> None:
        self.file = file
        self.faults = Faults({(): Origin(file, 1)})
        self.values_read = 0

    def value(self, node: yaml.Node, path: KeyPath) -> Any:
        self.values_read += 1
        if self.values_read > _MAX_VALUES or len(path) > _MAX_DEPTH:
            limit = f"more than {_MAX_VALUES:,} values or {_MAX_DEPTH} levels"
            raise PipelineError([Fault(self._origin(node), f"with its aliases expanded, the file has {limit}.")])
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, path)
        if isinstance(node, yaml.SequenceNode):
            for position, item in enumerate(node.value):
                self.faults.origins[(*path, position)] = self._origin(item)
            return [self.value(item, (*path, position)) for position, item in enumerate(node.value)]
        if node.tag.endswith(":null"):
            return None
        is_quoted = bool(getattr(node, "style", None))  # a block of text counts as quoted
        return node.value if is_quoted else Text(node.value)

    def _mapping(self, node: yaml.MappingNode, path: KeyPath) -> dict[str, Any]:
        result: dict[str, Any] = {}
        lines: dict[str, int] = {}
        # Merged keys (`<<: *anchor`) come first, so that the mapping's own replace them.
        for key, value in sorted(node.value, key=lambda pair: not pair[0].tag.endswith(":merge")):
            origin = self._origin(key)
            if key.tag.endswith(":merge"):
                sources = value.value if isinstance(value, yaml.SequenceNode) else [value]
                for merged in reversed(sources):  # of several, the first wins
                    if isinstance(merged, yaml.MappingNode) and merged is not node:
                        result.update(self.value(merged, path))
                    else:
                        self.faults.found.append(Fault(origin, "'<<' must merge in another mapping."))
            elif not isinstance(key, yaml.ScalarNode):
                self.faults.found.append(Fault(origin, "a key must be a name, not a list or a mapping."))
            elif key.value in lines:
                message = f"duplicate key '{key.value}'; it is first given on line {lines[key.value]}."
                self.faults.found.append(Fault(origin, message))
            else:
                lines[key.value] = origin.line
                self.faults.origins[(*path, key.value)] = origin
                result[key.value] = self.value(value, (*path, key.value))
        return result

    def _origin(self, node: yaml.Node) -> Origin:
        return Origin(self.file, node.start_mark.line + 1)
