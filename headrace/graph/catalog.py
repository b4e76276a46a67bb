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
    """Whether an installed package offers a component of this name."""
    # The cheap test comes first, since `installed` reads every package's metadata.
    return ":" not in name and name in installed("components")


def installed_name(component: Component) -> str | None:
    """Return the name that a component is installed under, if it is installed."""
    package = component.function.__module__.partition(".")[0]
    # Most are installed under their function's name, and trying that first spares loading the others.
    for entry in sorted(installed("components").values(), key=lambda entry: entry.name != component.name):
        if entry.module.partition(".")[0] == package and entry.load() is component:
            return entry.name
    return None


def installed_components() -> dict[str, Component]:
    """Load every installed component, by name. One that does not load is left out with a warning."""
    components = {}
    for name in sorted(installed("components")):
        try:
            components[name] = find_component(name)
        except UsageError as error:
            warn(str(error))
    return components


def find_component(use: str, base: Path = Path()) -> Component:
    """Resolve an installed component's name, FILE.py:FUNCTION (relative to `base`) or MODULE:FUNCTION."""
    source, colon, name = use.rpartition(":")
    if not colon and not use.endswith(".py") and use not in installed("components"):
        raise UsageError(f"unknown component '{use}'.{suggest(use, sorted(installed('components')), 'Installed')}")
    try:
        if source.endswith(".py") or use.endswith(".py"):
            loaded = load_object(use, base)
        elif colon:
            loaded = getattr(import_module(source), name)
        else:
            loaded = installed("components")[use].load()
    except HeadraceError as error:
        raise UsageError(str(error)) from error
    except Exception as error:
        raise UsageError(f"cannot load component '{use}': {describe_exception(error, None)}") from error
    if not isinstance(loaded, Component):
        raise UsageError(f"'{use}' is not a component. Put @component above the function.")
    return loaded


def stock_pipelines() -> dict[str, Path]:
    """Return the file of each stock pipeline, by its name."""
    folder = Path(str(files("headrace.pipelines")))
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}
