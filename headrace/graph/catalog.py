"""Finding components and stock pipelines by name."""

from importlib import import_module
from importlib.resources import files
from pathlib import Path

from headrace.errors import HeadraceError, UsageError, suggest
from headrace.events import warn
from headrace.graph.component import Component
from headrace.plugins import installed
from headrace.usercode import describe_exception, load_object


def is_installed(name: str) -> bool:
    return ":" not in name and name in installed("components")  # which reads every package's metadata


def installed_name(component: Component) -> str | None:
    package = component.function.__module__.partition(".")[0]
    own = (entry for entry in installed("components").values() if entry.module.partition(".")[0] == package)
    return next((entry.name for entry in own if entry.load() is component), None)


def installed_components() -> dict[str, Component]:
    """Every installed component that loads; a broken package costs a warning."""
    found = {}
    for name in sorted(installed("components")):
        try:
            found[name] = find_component(name)
        except UsageError as error:
            warn(str(error))
    return found


def find_component(use: str, base: Path = Path()) -> Component:
    """Resolve an installed component's name, FILE.py:FUNCTION (relative to `base`) or MODULE:FUNCTION."""
    source, colon, name = use.rpartition(":")
    if not colon and not use.endswith(".py") and use not in installed("components"):
        raise UsageError(f"unknown component '{use}'.{suggest(use, sorted(installed('components')), 'Installed')}")
    try:
        if source.endswith(".py") or use.endswith(".py"):
            found = load_object(use, base)
        else:
            found = getattr(import_module(source), name) if colon else installed("components")[use].load()
    except HeadraceError as error:
        raise UsageError(str(error)) from error
    except Exception as error:
        raise UsageError(f"cannot load component '{use}': {describe_exception(error, None)}") from error
    if not isinstance(found, Component):
        raise UsageError(f"'{use}' is not a component. Put @component above the function.")
    return found


def stock_pipelines() -> dict[str, Path]:
    folder = Path(str(files("headrace.pipelines")))
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}
