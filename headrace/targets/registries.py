"""Asking an image registry whether it has an image, without signing in."""

import re

from headrace.errors import HeadraceError

_SECONDS = 10
_MANIFESTS = (
    "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, "
    "application/vnd.docker.distribution.manifest.list.v2+json, application/vnd.docker.distribution.manifest.v2+json"
)


def image_exists(image: str) -> bool:
    import requests

    url, headers = _manifest_url(image), {"Accept": _MANIFESTS}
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
        host, name = "docker.io", image
    if host == "docker.io":
        host, name = "registry-1.docker.io", name if "/" in name else f"library/{name}"
    name, _, digest = name.partition("@")
    repository, _, tag = name.partition(":")
    scheme = "http" if host.startswith(("localhost:", "127.")) else "https"  # as container engines have it
    return f"{scheme}://{host}/v2/{repository}/manifests/{digest or tag or 'latest'}"
