"""What a graph would do on a GPU, read from the kernel registry of TensorFlow's CUDA build. No GPU is needed."""

from functools import cache

from tensorflow.python.framework import kernels

# These move or read no values: control flow, and ops that look only at a shape.
_FREE = {"Placeholder", "Identity", "IdentityN", "NoOp", "Const", "While", "StatelessWhile"}
_SHAPES = {"Shape", "ShapeN", "Size", "Rank", "VariableShape"}


def trips_to_the_host(function):
    """The ops in the body of a function's loop for which values would leave the GPU at each step."""
    (loop,) = (each for each in function.graph.get_operations() if each.type in ("While", "StatelessWhile"))
    body = function.graph._get_function(loop.get_attr("body").name).graph
    on_device = {each.ref() for each in body.inputs if each.dtype.name != "int32" or each.shape.rank}
    found = set()
    for op in body.get_operations():
        if op.type in _SHAPES or not (taken := [at for at, each in enumerate(op.inputs) if each.ref() in on_device]):
            continue
        on_device |= {each.ref() for each in op.outputs}
        if op.type in _FREE:
            continue
        kernel = next((each for each in _gpu_kernels(op.type) if _fits(each, op)), None)
        names = _input_names(op)
        if not kernel or any(
            names[at] in kernel.host_memory_arg and op.inputs[at].dtype.name != "resource" for at in taken
        ):
            found.add(f"{op.type}({', '.join(op.inputs[at].dtype.name for at in taken)})")
    return found


@cache
def _gpu_kernels(op):
    listed = kernels.get_registered_kernels_for_op(op).kernel
    return [each for device in ("GPU", "DEFAULT") for each in listed if each.device_type == device]


def _fits(kernel, op):
    return all(op.node_def.attr[each.name].type in each.allowed_values.list.type for each in kernel.constraint)


def _input_names(op):
    counts = ((each.name, op.get_attr(each.number_attr) if each.number_attr else 1) for each in op.op_def.input_arg)
    return [name for name, count in counts for _ in range(count)]
