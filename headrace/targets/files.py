"""Writing compiled files for a reviewer to read: what is short stays on one line, and what repeats is said once."""

import json
from typing import Any

import yaml

_LONGEST_YAML_LINE = 160  # characters of a list or a mapping that is written on one line
_LONGEST_JSON_LINE = 500  # enough for the arguments of a SageMaker job, or one of its inputs
_TAG = "tag:yaml.org,2002:"


class Shared:
    """A value that a YAML document spells out once, under this name, however often it holds an equal one."""

    def __init__(self, name: str, value: Any) -> None:
        self.name = name
        self.value = value


class MergeKey(str):
    """YAML's key `<<`, whose value is a mapping with more keys for the mapping that holds it."""


MERGE = MergeKey("<<")


class _Dumper(yaml.SafeDumper):
    def represent(self, data: Any) -> None:
        """Write one document. An anchor holds only inside its own."""
        self._shared: dict[tuple[str, str], yaml.Node] = {}  # by name and value
        self._anchors: dict[yaml.Node, str] = {}
        super().represent(data)

    def represent_shared(self, shared: Shared) -> yaml.Node:
        """Equal values get the very same node, which PyYAML writes as an anchor and its aliases."""
        key = (shared.name, _one_line(shared.value))
        if key not in self._shared:
            variants = sum(name == shared.name for name, _ in self._shared)
            node = self.represent_data(shared.value)
            self._shared[key] = node
            self._anchors[node] = f"{shared.name}-{variants + 1}" if variants else shared.name
        return self._shared[key]

    def generate_anchor(self, node: yaml.Node) -> str:
        return self._anchors[node]

    def ignore_aliases(self, data: Any) -> bool:
        return True


def _text(dumper: yaml.SafeDumper, text: str) -> yaml.Node:
    """Go's YAML readers take more for numbers and booleans than Python's, such as 1e3 and y."""
    is_word = text[:1].isalpha() and text.lower() not in ("y", "n")
    if is_word or text.startswith(("--", "/")):
        return dumper.represent_scalar(f"{_TAG}str", str(text))
    quote = '"' if "'" in text and '"' not in text else "'"
    return dumper.represent_scalar(f"{_TAG}str", str(text), quote)


def _merge_key(dumper: yaml.SafeDumper, key: MergeKey) -> yaml.Node:
    return dumper.represent_scalar(f"{_TAG}merge", str(key))


def _list(dumper: yaml.SafeDumper, items: list[Any]) -> yaml.Node:
    return dumper.represent_sequence(f"{_TAG}seq", items, flow_style=_fits_a_yaml_line(items))


def _mapping(dumper: yaml.SafeDumper, content: dict[str, Any]) -> yaml.Node:
    return dumper.represent_mapping(f"{_TAG}map", content, flow_style=_fits_a_yaml_line(content))


_Dumper.add_multi_representer(str, _text)
_Dumper.add_representer(str, _text)
_Dumper.add_representer(MergeKey, _merge_key)
_Dumper.add_representer(list, _list)
_Dumper.add_representer(dict, _mapping)
_Dumper.add_representer(Shared, _Dumper.represent_shared)


def dump_yaml(*documents: Any) -> str:
    """Write one or more YAML documents."""
    return yaml.dump_all(documents, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=1_000_000)


def load_yaml(text: str) -> list[Any]:
    """Read the documents of a compiled file. libyaml, where PyYAML has it, does that ten times as fast."""
    return list(yaml.load_all(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader)))


def dump_json(content: Any) -> str:
    """Write a JSON document, with each short part on one line."""
    return _json(content, indent="") + "\n"


def _json(part: Any, indent: str) -> str:
    if not isinstance(part, dict | list) or len(_one_line(part)) <= _LONGEST_JSON_LINE:
        return _one_line(part)
    inner = indent + " "
    if isinstance(part, list):
        lines = [inner + _json(item, inner) for item in part]
        return "[\n" + ",\n".join(lines) + f"\n{indent}]"
    lines = [f"{inner}{json.dumps(key)}: {_json(value, inner)}" for key, value in part.items()]
    return "{\n" + ",\n".join(lines) + f"\n{indent}}}"


def _one_line(part: Any) -> str:
    return json.dumps(part, separators=(",", ":"), default=lambda shared: shared.value)


def _fits_a_yaml_line(part: Any) -> bool:
    text = _one_line(part)
    return len(text) <= _LONGEST_YAML_LINE and "\\n" not in text
