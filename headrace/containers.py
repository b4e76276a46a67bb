"""Container images: finding podman or Docker, naming the stock images, and building a project's image.

A project's image is its Python files and requirements on a stock image, tagged by its content.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from headrace import __version__, events
from headrace.errors import HeadraceError, UsageError, listing, shorten
from headrace.storage.fingerprint import fingerprint, fingerprint_bytes

STOCK_IMAGES = ("base", "cpu", "gpu")
_REQUIREMENTS = "requirements.txt"
_NOT_THE_PROJECT = {"__pycache__", "node_modules", "site-packages", "build", "dist"}
_SECRET = re.compile(
    r"(.*[_.-])?(secrets?|credentials?|passwords?)([_.-].*)?|.*\.(pem|key|p12|pfx)|id_(rsa|ed25519)", re.I
)
# Already in the stock image; and a package index's `headrace` would be a stranger's.
_PROVIDED = re.compile(r"\s*(headrace|tensorflow|tensorflow[-_]cpu)\s*($|[\[=<>~!@;#])", re.I)

_INSTALL = """\
COPY requirements.txt /tmp/requirements.txt
RUN --mount=type=secret,id=ca \\
    if [ -f /run/secrets/ca ]; then export PIP_CERT=/run/secrets/ca SSL_CERT_FILE=/run/secrets/ca; fi; \\
    pip install --no-cache-dir -r /tmp/requirements.txt
"""
_DOCKERFILE = """\
FROM {base}
USER root
{install}COPY --chown=1000:0 project /project
RUN python -m compileall -q /project && chmod -R g=u /project
ENV PYTHONPATH=/project
WORKDIR /project
USER {user}
"""


def find_engine() -> str:
    """Return the path of the program that HEADRACE_ENGINE names, or else of podman, or else of Docker."""
    wanted = os.environ.get("HEADRACE_ENGINE")
    names = [wanted] if wanted else ["podman", "docker"]
    for name in names:
        path = shutil.which(name)
        if path:
            return path
    raise UsageError(f"containers need {wanted or 'podman or Docker'}, which is not installed.")


def is_podman(engine: str) -> bool:
    """Whether the program that `find_engine` gave is podman, whose flags differ from Docker's."""
    return "podman" in Path(engine).name


def is_own_image(image: str | None) -> bool:
    """Whether a step's `image` names an image of the user's, and not a stock one."""
    return bool(image) and image not in STOCK_IMAGES


def image_name(image: str) -> str:
    """Return an image's full name. `base`, `cpu` and `gpu` stand for the stock images; others stay as they are."""
    prefix = os.environ.get("HEADRACE_IMAGE_PREFIX") or "localhost/headrace"
    return f"{prefix}-{image}:{__version__}" if image in STOCK_IMAGES else image


@cache
def image_id(engine: str, name: str) -> str:
    """Return the id of a local image, which changes when a new image is put under the same tag."""
    command = [engine, "image", "inspect", "--format", "{{.Id}}", name]
    inspected = subprocess.run(command, capture_output=True, text=True)
    if inspected.returncode:
        why = shorten(inspected.stderr.strip().rpartition("\n")[2], 200)
        raise UsageError(f"the image {name} is not here ({why}). Pull it, or build the stock ones with `make images`.")
    return inspected.stdout.strip().removeprefix("sha256:")


def build_project(folder: Path, base: str, name: str | None, include: Sequence[str], root: bool) -> str:
    """Build a project's image on `base`, and return its full name. An image of the same content is not built again.

    With `root`, the image runs as root.
    """
    engine = find_engine()
    base = image_name(base)
    files = _project_files(folder, include)
    requirements = _requirements(folder / _REQUIREMENTS)
    if not files and not requirements:
        raise UsageError(f"{folder} has no Python files and no {_REQUIREMENTS}.")
    with tempfile.TemporaryDirectory(prefix="headrace-image-") as scratch:
        context = Path(scratch)
        copy_files(folder, files, context / "project")
        (context / _REQUIREMENTS).write_text(requirements)
        dockerfile = _DOCKERFILE.format(base=base, install=_INSTALL if requirements else "", user=0 if root else 1000)
        (context / "Dockerfile").write_text(dockerfile)

        content = fingerprint_bytes((image_id(engine, base) + fingerprint(context)).encode())[:16]
        suffix = "-root" if root else ""
        tag = f"{name or _default_name(folder)}:{content}{suffix}"
        if subprocess.run([engine, "image", "inspect", tag], capture_output=True).returncode == 0:
            events.note("nothing has changed, so the image is kept")
            return tag

        contents = [*files, _REQUIREMENTS] if requirements else files
        events.note(f"building on {base}: {listing(contents, 20)}")
        command = [engine, "build", "--network=host", *certificate_options(), "--tag", tag, scratch]
        if subprocess.run(command, stdout=sys.stderr).returncode:
            raise HeadraceError("the image could not be built; the engine's output is above.")
    return tag


def certificate_options() -> list[str]:
    """Return the flags that let pip in a build trust what it trusts on this machine.

    The bundle is mounted as a secret, so that it does not end up in the image.
    """
    for variable in ("PIP_CERT", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"):
        bundle = os.environ.get(variable)
        if bundle:
            return ["--secret", f"id=ca,src={bundle}"]
    return []


def _project_files(folder: Path, include: Sequence[str] = ()) -> list[Path]:
    """List the files that go into a project's image, relative to its folder.

    These are the Python files, and what `include` matches. So neither data nor state can get in by accident.
    """
    files = _python_files(folder)
    suspect = sorted(path for path in files if any(map(_SECRET.fullmatch, path.parts)))
    if suspect:
        events.warn(f"left out, as they may hold secrets: {listing(suspect)}.")
    files -= set(suspect)
    for pattern in include:
        if Path(pattern).is_absolute() or ".." in Path(pattern).parts:
            raise UsageError(f"--include {pattern} must lie inside {folder}.")
        matches = [path.relative_to(folder) for path in folder.glob(pattern) if path.is_file()]
        if not matches:
            raise UsageError(f"--include {pattern} matches no file in {folder}.")
        files.update(matches)
    return sorted(files)


def _python_files(folder: Path) -> set[Path]:
    files = set()
    for parent, subfolders, names in os.walk(folder):
        subfolders[:] = [name for name in subfolders if _is_source_folder(Path(parent, name))]
        for name in names:
            if name.endswith(".py") and not name.startswith("."):
                files.add(Path(parent, name).relative_to(folder))
    return files


def _is_source_folder(path: Path) -> bool:
    is_environment = (path / "pyvenv.cfg").exists() or (path / "conda-meta").exists()
    return not (path.name[0] == "." or path.name in _NOT_THE_PROJECT or is_environment)


def copy_files(folder: Path, names: Sequence[Path], target: Path) -> None:
    """Copy files, named relative to `folder`, to the same relative paths under `target`."""
    target.mkdir(parents=True, exist_ok=True)
    for name in names:
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(folder / name, target / name)


def _default_name(folder: Path) -> str:
    name = re.sub(r"[^a-z0-9]+", "-", folder.resolve().name.lower()).strip("-")
    return f"localhost/{name or 'project'}"


def _requirements(path: Path) -> str:
    """Return a requirements file without comments, and without the packages that the stock image provides."""
    lines = path.read_text("utf-8-sig").splitlines() if path.is_file() else []
    kept = []
    for number, line in enumerate(lines, 1):
        if re.search(r"://[^/\s]+@", line) and "ssh://" not in line:
            raise UsageError(f"{path}:{number}: a URL with credentials would be stored in the image.")
        is_blank_or_comment = line.strip()[:1] in ("", "#")
        if not is_blank_or_comment and not _PROVIDED.match(line):
            kept.append(f"{line}\n")
    return "".join(kept)
