"""What a step runs in and on: its image, how its code gets there, and its machine where a platform rents whole ones."""

import site
import sys
from collections.abc import Mapping
from contextlib import suppress
from importlib.resources import files
from pathlib import Path
from typing import Any

import yaml

from headrace import __version__, events
from headrace.containers import STOCK_IMAGES, image_name, is_own_image
from headrace.errors import HeadraceError, listing
from headrace.graph.catalog import installed_name
from headrace.graph.command import Command
from headrace.graph.model import Step
from headrace.graph.spec import Resources
from headrace.runtime.bundles import bundle, local_files, outside_imports, own_files, travelling
from headrace.runtime.command_helpers import CommandInputs, CommandValues, compressed_if_long
from headrace.targets.commands import MOST_FILE_BYTES
from headrace.targets.profile import Profile
from headrace.targets.program import Job, Unsupported, capabilities_of
from headrace.usercode import MODULE_PREFIX

BUILD_HINT = "Build an image with `headrace image build`, and name it as `image` in the profile"


def has_own_image(step: Step, profile: Profile) -> bool:
    """Say whether a step runs in an image of the user's, which the step or the profile names."""
    if step.image:
        return step.image not in STOCK_IMAGES
    return bool(profile.gpu_image if step.resources.gpus else profile.image)


def choose_image(step: Step, profile: Profile) -> str:
    """Give the image that a step runs in: its own, the profile's, or a stock one."""
    gpus = step.resources.gpus
    if gpus and profile.image and not (step.image or profile.gpu_image):
        raise Unsupported(step, profile.target, "it asks for GPUs, and the profile has `image` but no `gpu_image`.")
    if gpus and step.image in ("base", "cpu"):
        raise Unsupported(step, profile.target, f"it asks for GPUs, which the image '{step.image}' cannot use.")
    if has_own_image(step, profile):
        return str(step.image or (profile.gpu_image if gpus else profile.image))
    return _stock_image(_stock_flavor(step), profile)


def _stock_flavor(step: Step) -> str:
    """Say which stock image suits a step: `base`, `cpu` or `gpu`."""
    if step.image:
        return step.image
    if step.resources.gpus:
        return "gpu"
    return "cpu" if "tensorflow" in step.component.preload else "base"


def _stock_image(flavor: str, profile: Profile) -> str:
    """Give the whole name of a stock image, for the profile's registry and target."""
    name = f"{profile.images}-{flavor}:{__version__}" if profile.images else image_name(flavor)
    return f"{name}-root" if capabilities_of(profile.target).mounts_as_root else name


def image_for_gpu_machine(job: Job, profile: Profile) -> str:
    """Give the image in which a job would use its machine's GPUs, unless the user chose one for the step."""
    uses_tensorflow = _stock_flavor(job.step) == "cpu"
    if job.step.image or not uses_tensorflow:
        return job.image
    if profile.image:
        return profile.gpu_image or job.image
    return profile.gpu_image or _stock_image("gpu", profile)


def warn_unless_root(image: str, target: str) -> None:
    """Warn of an image that could not write its outputs on the target."""
    if capabilities_of(target).mounts_as_root and not image.endswith("-root"):
        events.warn(
            f"the folders that {target} mounts belong to root, so {image} must run as root. "
            "`headrace image build --root` makes such an image."
        )


def locate_code(step: Step, profile: Profile, base: Path) -> tuple[str, str]:
    """Give the name by which `headrace step` finds a step's component, and any files that must travel with the step."""
    component = step.component
    module = step.component.function.__module__
    holder = vars(sys.modules[module]) if module in sys.modules else {}
    variable = next((name for name, value in holder.items() if value is component), None)
    name = installed_name(component)
    file = Path(component.file).resolve()
    if not (name or variable):
        raise Unsupported(step, profile.target, "its component must be defined at the top level of a file.")
    is_script = module == "__main__" or module.startswith(MODULE_PREFIX)
    is_installed = name or module.startswith("headrace.") or str(file).startswith(tuple(site.getsitepackages()))
    if is_installed or (not is_script and has_own_image(step, profile)):
        if not module.startswith("headrace.") and not has_own_image(step, profile):
            events.warn(f"step '{step.name}' needs the package {module.partition('.')[0]} in its image. {BUILD_HINT}.")
        return name or f"{module}:{variable}", ""
    if not file.is_file():
        raise Unsupported(step, profile.target, "its component must be defined in a file, and not in a notebook.")
    if not has_own_image(step, profile):
        if "." in module:
            raise Unsupported(step, profile.target, f"its component is part of a package. {BUILD_HINT}.")
        _warn_of_missing_packages(step, file)
        return f"{file.name}:{variable}", bundle(own_files(file), file.parent)
    root = next((folder for folder in (Path.cwd(), base) if file.is_relative_to(folder)), file.parent)
    return f"{file.relative_to(root).as_posix()}:{variable}", ""


def pack_command(step: Step, profile: Profile) -> tuple[dict[str, Any], str]:
    """Give a command as its plan holds it, and the files that must travel with it, for an image that has Headrace."""
    command = step.component
    own_image = is_own_image(step.image)
    if not isinstance(command, Command):
        assert isinstance(command, CommandInputs | CommandValues)
        return command.dump(), ""
    try:
        packed = travelling(command, own_image, MOST_FILE_BYTES)
    except HeadraceError as error:
        raise Unsupported(step, profile.target, str(error)) from None
    for file in sorted(local_files(command, own_image)):
        if file.suffix == ".py" and not has_own_image(step, profile):
            with suppress(SyntaxError, ValueError):
                _warn_of_missing_packages(step, file)
    start = {"start": packed.start} if packed.start else {}
    return compressed_if_long(packed.command.dump() | start), packed.files


def _warn_of_missing_packages(step: Step, file: Path) -> None:
    modules = yaml.safe_load(files("headrace.targets").joinpath("image_modules.yaml").read_text())
    flavor = _stock_flavor(step)
    available = {*sys.stdlib_module_names, *modules["base"], *(modules["tensorflow"] if flavor != "base" else ())}
    missing = sorted(outside_imports(file, step.component.function.__name__) - available)
    if missing:
        fix = "Give the step `image: cpu`" if set(missing) <= set(modules["tensorflow"]) else BUILD_HINT
        events.warn(f"step '{step.name}' imports {listing(missing)}, which the {flavor} image lacks. {fix}.")


def machine_sizes(table: dict[str, tuple[int, int, int]]) -> dict[str, Resources]:
    """Turn each machine's cores, GiB and GPUs into `Resources`."""
    return {
        name: Resources.model_construct(cpus=cpus, memory=f"{gib}Gi", gpus=gpus)
        for name, (cpus, gib, gpus) in table.items()
    }


def first_fitting_machine(step: Step, machines: Mapping[str, Resources], target: str, fix: str) -> str:
    """Choose the first machine that has a step's resources. A size that is not stated fits anything.

    A step without GPUs gets a machine without, if there is one.
    """
    wanted = step.resources
    fitting = [
        name
        for name, size in machines.items()
        if size.gpus >= wanted.gpus
        and (not size.cpus or size.cpus >= (wanted.cpus or 0))
        and (not size.memory_bytes or size.memory_bytes >= (wanted.memory_bytes or 0))
    ]
    if not fitting:
        asked = ", ".join(f"{name} {value}" for name, value in wanted.given.items() if name != "workers")
        raise Unsupported(step, target, f"no machine has its resources ({asked}). {fix}")
    return min(fitting, key=lambda name: bool(machines[name].gpus))
