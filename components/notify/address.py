"""What a webhook's address may be. Its path is often the secret, so no message repeats it."""

import re
from urllib.parse import urlsplit


def check_address(url: str) -> str:
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid:
        raise ValueError("must be an address that starts with https:// or http://, and names a host.")
    if "@" in parts.netloc:
        raise ValueError("must not hold a user name or a password.")
    if not re.fullmatch(r"[!-~]+", url):
        raise ValueError("must have its spaces and its letters outside ASCII percent-encoded.")
    return url
