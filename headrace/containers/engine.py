"""podman or Docker, and the names of the stock images."""

import os
import shutil
import subprocess
from functools import cache
from pathlib import Path

from headrace import __version__
from headrace.errors import UsageError, shorten

STOCK_IMAGES = ("base", "cpu", "gpu")


def find_engine() -> str:
    wanted = os.environ.get("HEADRACE_ENGINE")
    if found := next(filter(None, map(shutil.which, [wanted] if wanted else ["podman", "docker"])), None):
        return found
    raise UsageError(f"containers need {wanted or 'podman or Docker'}, which is not installed.")


def is_podman(engine: str) -> bool:
    return "podman" in Path(engine).name


def is_own_image(image: str | None) -> bool:
    return bool(image) and image not in STOCK_IMAGES


def image_name(image: str) -> str:
    """`base`, `cpu` and `gpu` stand for the stock images; any other name is taken as it is."""
    prefix = os.environ.get("HEADRACE_IMAGE_PREFIX") or "localhost/headrace"
    return f"{prefix}-{image}:{__version__}" if image in STOCK_IMAGES else image


@cache
def image_id(engine: str, name: str) -> str:
    """Changes when a new image is put under the same tag."""
    done = subprocess.run([engine, "image", "inspect", "--format", "{{.Id}}", name], capture_output=True, text=True)
    if done.returncode:
        said = shorten(done.stderr.strip().rpartition("\n")[2], 200)
        raise UsageError(f"the image {name} is not here ({said}). Pull it, or build the stock ones with `make images`.")
    return done.stdout.strip().removeprefix("sha256:")


def certificate_options() -> list[str]:
    """Lets pip in a build trust what it trusts on this machine, without putting the bundle in the image."""
    bundle = next(filter(None, map(os.environ.get, ("PIP_CERT", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"))), None)
    return ["--secret", f"id=ca,src={bundle}"] if bundle else []
