from headrace.errors import HeadraceError
from headrace.graph.artifacts import Dataset, File, Input, Model, Output
from headrace.graph.component import component
from headrace.graph.values import Location
from headrace.runtime.smoke_errors import checking

from ..common import TENSORFLOW


@component(cache=False, size="small")
def start(data: Output[File], storage: Location | None = None, cache: Location | None = None) -> bool:
    """Try every operation on the site's buckets, and make up a small table.

    Args:
        data: A CSV file with the label `side`.
        storage: A bucket prefix under which to write, list, read and delete a few objects.
        cache: The same for the cache, where steps need not be allowed to delete.

    Returns:
        result: True, for the pipeline's conditions to test.
    """
    from .bucket import try_bucket
    from .table import write_table

    if storage:
        with checking("storage"):
            try_bucket(storage, must_delete=True)
    if cache:
        with checking("cache"):
            try_bucket(cache, must_delete=False)
    write_table(data)
    return True


@component(cache=False, size="small")
def square(number: int) -> int:
    """Square a number, as one turn of a loop."""
    return number**2


@component(cache=False, size="small")
def never() -> None:
    """Fail, since this step's condition is false."""
    with checking("condition"):
        raise HeadraceError("a step ran although its condition is false.")


@component(preload=TENSORFLOW, cache=False)
def check(
    dataset: Input[Dataset],
    model: Input[Model],
    shapes: dict[str, dict[str, list[int]]],
    squares: list[int],
    storage: Location | None = None,
    gpus: int = 0,
    workers: int = 1,
) -> None:
    """Check what the other steps made, and put the model through a registry that is removed afterwards.

    Args:
        dataset: What preprocessing wrote.
        model: What training wrote.
        shapes: What preprocessing reported.
        squares: What the loop returned.
        storage: A bucket prefix for the registry. Without it, the registry is a temporary folder.
        gpus: How many GPUs each worker must have trained on.
        workers: How many workers must have trained together.
    """
    from . import checks

    with checking("shapes"):
        checks.check_shapes(shapes, dataset)
    with checking("loop"):
        checks.check_loop(squares)
    with checking("training"):
        checks.check_accuracy(model, dataset)
    with checking("GPU"):
        checks.check_gpus(model, gpus)
    with checking("workers"):
        checks.check_workers(model, workers)
    with checking("registry"):
        checks.check_registry(model, dataset, storage)
