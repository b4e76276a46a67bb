"""What is installed: finding components and stock pipelines by name, and the package that holds a component.

A step's `version` pins that package. It is checked on this machine, and again in the step's image.
"""

import json
from functools import cache
from importlib import import_module, metadata
from importlib.resources import files
from pathlib import Path

from headrace.errors import HeadraceError, UsageError, shorten, suggest
from headrace.events import warn
from headrace.graph.command import Command
from headrace.graph.component import Component
from headrace.plugins import installed
from headrace.usercode import MODULE_PREFIX, describe_exception, load_object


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


def stock_pipelines() -> dict[str, Path]:
    """Return the file of each stock pipeline, by its name."""
    folder = Path(str(files("headrace.pipelines")))
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def read_pin(component: Component, versions: str) -> str:
    """Check a step's `version` against what is installed, and return it as a requirement, such as `acme>=1.2`.

    Raises ValueError with the rest of a sentence that starts with the key's name.
    """
    from packaging.specifiers import InvalidSpecifier, SpecifierSet

    versions = versions.strip()
    try:
        specifier = SpecifierSet(f"=={versions}" if versions[:1].isdigit() else versions)
    except InvalidSpecifier:
        specifier = SpecifierSet()
    if not specifier:
        raise ValueError(f"must be a version such as 1.4.2, or a range such as '>=1.4,<2', not '{shorten(versions)}'.")
    package = package_of(component)
    if package is None:
        raise ValueError(f"cannot pin '{component.name}', which is not from an installed package and has no version.")
    pin = f"{package.name}{specifier}"
    if not _allows(pin, package.version):
        raise ValueError(
            f"asks for {pin}, and {package.name} {package.version} is installed. "
            "Install a version that fits, or change `version`."
        )
    return pin


def check_pin_in_image(pin: str) -> None:
    """In a step's container, refuse a package that does not meet the requirement that `read_pin` gave."""
    from packaging.requirements import Requirement

    name = Requirement(pin).name
    fix = "Build the image with a version that fits, or change the step's `version`."
    try:
        version = metadata.version(name)
    except metadata.PackageNotFoundError:
        raise HeadraceError(f"the step's `version` asks for {pin}, and this image has no {name}. {fix}") from None
    if not _allows(pin, version):
        raise HeadraceError(f"the step's `version` asks for {pin}, and this image has {name} {version}. {fix}")


def _allows(pin: str, version: str) -> bool:
    from packaging.requirements import Requirement

    return Requirement(pin).specifier.contains(version, prereleases=True)


def package_of(component: Component) -> metadata.Distribution | None:
    """Return the installed package of a component. A command, or a function in a loose file, has none."""
    module = str(component.function.__module__)
    if isinstance(component, Command) or module == "__main__" or module.startswith(MODULE_PREFIX):
        return None
    name = installed_name(component)
    if name:
        return installed("components")[name].dist
    for package_name in _packages_by_module().get(module.partition(".")[0], []):
        package = metadata.distribution(package_name)
        if _holds(package, Path(component.file).resolve()):
            return package
    return None


def editable_folder(package: metadata.Distribution) -> Path | None:
    """Return the folder of a package from `pip install -e`, whose files change under one version, or None."""
    from urllib.parse import unquote, urlparse

    source = json.loads(package.read_text("direct_url.json") or "{}")
    if not source.get("dir_info", {}).get("editable"):
        return None
    return Path(unquote(urlparse(source["url"]).path)).resolve()


def _holds(package: metadata.Distribution, file: Path) -> bool:
    """Whether a file belongs to a package.

    Its module's name does not tell: packages can share a namespace, and a project's module can hide an installed one.
    """
    folder = editable_folder(package)
    if folder:
        return file.is_relative_to(folder)
    root = Path(str(package.locate_file(""))).resolve()
    if not file.is_relative_to(root):
        return False
    return package.files is None or file.relative_to(root).as_posix() in map(str, package.files)


@cache
def _packages_by_module() -> dict[str, list[str]]:
    return dict(metadata.packages_distributions())
