"""The findings of `headrace doctor`, and the checks that several targets share."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal

from headrace.errors import HeadraceError
from headrace.storage.paths import BucketPath
from headrace.targets.client import explaining
from headrace.targets.profile import Profile

_SECONDS = 10
_MANIFESTS = (
    "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, "
    "application/vnd.docker.distribution.manifest.list.v2+json, application/vnd.docker.distribution.manifest.v2+json"
)


@dataclass(frozen=True)
class DoctorFinding:
    """One line of `headrace doctor`: what was checked, what was found, and what to do about it."""

    level: Literal["ok", "warning", "problem"]  # a problem would stop a run
    subject: str
    text: str
    fix: str = ""


@dataclass
class Checkup:
    """Collects findings, each once."""

    findings: list[DoctorFinding] = field(default_factory=list)

    def ok(self, subject: str, text: str) -> None:
        """Add a finding that all is well."""
        self._add(DoctorFinding("ok", subject, text))

    def warning(self, subject: str, text: str, fix: str = "") -> None:
        """Add a finding that may stop a run, or that could not be checked."""
        self._add(DoctorFinding("warning", subject, text, fix))

    def problem(self, subject: str, text: str, fix: str = "") -> None:
        """Add a finding that would stop a run."""
        self._add(DoctorFinding("problem", subject, text, fix))

    @contextmanager
    def asking(self, subject: str, fix: str = "", vital: bool = False) -> Iterator[None]:
        """Turn an error in the block into a warning, or a problem if it is `vital`, so that the other checks go on."""
        try:
            with explaining():
                yield
        except HeadraceError as error:
            if vital:
                self.problem(subject, str(error), fix)
            else:
                self.warning(subject, f"not checked: {error}", fix)

    def _add(self, finding: DoctorFinding) -> None:
        if finding not in self.findings:
            self.findings.append(finding)


def check_image(image: str, checkup: Checkup) -> None:
    """Check that an image is in its registry."""
    push = "Push it, or set `images` or `image` in the profile."
    if image.startswith("localhost/"):
        checkup.warning("image", f"{image} is in no registry, so only a machine that already has it can run it.", push)
        return
    with checkup.asking("image", f"See that {image} is pushed, and that the platform may pull it."):
        if _image_exists(image):
            checkup.ok("image", image)
        else:
            checkup.problem("image", f"{image} is not in its registry.", push)


def check_version(name: str, version: str, least: tuple[int, int], checkup: Checkup) -> None:
    """Check that a platform's version is at least the major and minor version in `least`."""
    numbers = re.match(r"v?(\d+)\.(\d+)", version)
    needed = ".".join(map(str, least))
    if not numbers:
        checkup.warning("version", f"{name} does not say its version.", f"See that it is {needed} or later.")
    elif (int(numbers[1]), int(numbers[2])) < least:
        checkup.problem("version", f"{name} is {version}.", f"Upgrade it to {needed} or later.")
    else:
        checkup.ok("version", f"{name} {version}")


@contextmanager
def opened_as_by_steps(uri: str, profile: Profile) -> Iterator[BucketPath]:
    """Give a location, with the profile's variables for its store set in the block, such as its server's address."""
    remote = BucketPath.parse(uri)
    before = dict(os.environ)
    os.environ.update({name: value for name, value in profile.step_env.items() if name.startswith(remote.variables)})
    try:
        yield remote
    finally:
        os.environ.clear()
        os.environ.update(before)


def _image_exists(image: str) -> bool:
    """Ask an image's registry whether it has the image, without signing in."""
    import requests

    url = _manifest_url(image)
    headers = {"Accept": _MANIFESTS}
    try:
        answer = requests.head(url, headers=headers, timeout=_SECONDS)
        challenge = dict(re.findall(r'(\w+)="([^"]*)"', answer.headers.get("WWW-Authenticate", "")))
        if answer.status_code == 401 and "://" in challenge.get("realm", ""):  # a public image needs a token too
            granted = requests.get(challenge.pop("realm"), params=challenge, timeout=_SECONDS)
            if granted.ok:
                headers["Authorization"] = f"Bearer {granted.json().get('token') or granted.json().get('access_token')}"
                answer = requests.head(url, headers=headers, timeout=_SECONDS)
    except requests.RequestException as error:
        raise HeadraceError(f"the registry of {image} cannot be reached from here ({type(error).__name__}).") from None
    if answer.status_code not in (200, 404):
        raise HeadraceError(f"the registry of {image} answers only those who sign in ({answer.status_code}).")
    return bool(answer.status_code == 200)


def _manifest_url(image: str) -> str:
    host, _, name = image.partition("/")
    if not name or not re.search(r"[.:]", host):
        host = "docker.io"
        name = image
    if host == "docker.io":
        host = "registry-1.docker.io"
        name = name if "/" in name else f"library/{name}"
    name, _, digest = name.partition("@")
    repository, _, tag = name.partition(":")
    scheme = "http" if host.startswith(("localhost:", "127.")) else "https"  # as container engines have it
    return f"{scheme}://{host}/v2/{repository}/manifests/{digest or tag or 'latest'}"
