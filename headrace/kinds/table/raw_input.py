"""A table model's inputs."""

from headrace.kinds.kind import TensorInfo
from headrace.kinds.table.manifest import TableManifest


def describe_inputs(info: TableManifest, shape: list[int | None]) -> list[TensorInfo]:
    return [
        TensorInfo(
            column=each.name.strip(),
            name=each.input,
            type=each.type,
            dtype=each.dtype if each.type == "number" else "string",
            shape=shape,
            missing="NaN" if each.type == "number" else "",
            derived=info.derive.get(each.name),
        )
        for each in info.features
    ]
