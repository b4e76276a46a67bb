"""Replacing the values of declared secrets with ***, in texts and in all that a step prints.

Run as a module, it copies its standard input to its standard output, masked.
"""

import base64
import html
import json
import os
import re
import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache
from typing import Any
from urllib.parse import unquote, urlsplit

_MASK = "***"
_DECLARED = "HEADRACE_SECRETS"  # the names of the variables that hold secrets, so that child processes know them too
_SHORTEST_ANYWHERE = 4  # a shorter secret is part of other words by chance, so it is masked only as a whole word
_SHORTEST_PIECE = 6  # of a secret that was cut short, or of a part of one
_LONGEST_LINE = 1 << 20
_DRAIN_SECONDS = 5
_OTHER_SPELLINGS = {" ": ["+"], "'": ["'\"'\"'", "&#39;"]}
# A credential inside a query string, a connection string or a JSON document.
_SETTING = re.compile(
    r"""(?:password|passwd|pwd|secret|token|key|sig|signature)["']?\s*[=:]\s*("(?:\\.|[^"\\])*"|[^\s;&,]+)""",
    re.IGNORECASE,
)


class Masker:
    """Finds some secrets in text, also where they are quoted, escaped, cut short, or only their password is shown."""

    def __init__(self, secrets: Iterable[str]) -> None:
        parts = {part for secret in secrets for part in _parts(secret)}
        self._parts = sorted(parts, key=len, reverse=True)  # the longest first, since one may hold another
        self._pattern = re.compile("|".join(map(_any_spelling, self._parts)))

    def __bool__(self) -> bool:
        return bool(self._parts)

    def text(self, text: str) -> str:
        """Return the text with each secret replaced."""
        if not self._parts:
            return text
        *cut_short, rest = self._pattern.sub(_MASK, text).split("…")
        return "…".join([*map(self._without_start_of_secret, cut_short), rest])

    def data(self, value: Any) -> Any:
        """Return a copy of JSON data with each secret in its texts and keys replaced."""
        if not self._parts:
            return value
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, list):
            return [self.data(item) for item in value]
        if isinstance(value, dict):
            return {self.data(key): self.data(item) for key, item in value.items()}
        return value

    def named(self, values: dict[str, Any]) -> dict[str, Any]:
        """Mask the values of parameters or outputs. Their names stay, since code looks them up."""
        return {name: self.data(value) for name, value in values.items()}

    def _without_start_of_secret(self, text: str) -> str:
        """Mask the end of a text that was cut short in the middle of a secret."""
        for part in self._parts:
            for spelling in (part, repr(part)[1:-1], json.dumps(part, ensure_ascii=False)[1:-1]):
                start = text.rfind(spelling[:_SHORTEST_PIECE])
                if start >= 0 and spelling.startswith(text[start:]):
                    return text[:start] + _MASK
        return text


def _parts(secret: str) -> set[str]:
    """Return the secret, and each piece of it that gives something away by itself."""
    secret = secret.strip()
    if not secret:
        return set()
    settings = [_without_quotes(value) for value in _SETTING.findall(secret)]
    pieces = [*settings, *_url_parts(secret), base64.b64encode(os.fsencode(secret)).decode().rstrip("=")]
    long_pieces = [piece for piece in pieces if len(piece) >= _SHORTEST_PIECE]
    # Logs are masked line by line, so each line of a key must be known by itself.
    texts = (secret, *long_pieces, *_url_password(secret))
    lines = [line.strip() for text in texts for line in text.splitlines()]
    return {secret, *(line for line in lines if any(map(str.isalnum, line)))}


def _without_quotes(value: str) -> str:
    with suppress(ValueError):
        if value.startswith('"'):
            return str(json.loads(value))
    return value.strip("'\"")


def _url_password(secret: str) -> list[str]:
    """The password of a URL, as it is written and as it is meant."""
    match = re.match(r"\S+://[^:/@]*:(.+)@", secret)
    return [match[1], unquote(match[1])] if match else []


def _url_parts(secret: str) -> list[str]:
    """What authorises a web address that has no password: a token in the user's place, or a webhook's path."""
    try:
        url = urlsplit(secret)
    except ValueError:
        return []
    if url.scheme not in ("http", "https") or url.password:
        return []
    return [url.username] if url.username else [url.path, url.query]


def _any_spelling(part: str) -> str:
    """A regular expression for a text, however it is quoted."""
    pattern = "".join(map(_any_spelling_of_character, part))
    if len(part) < _SHORTEST_ANYWHERE:
        return rf"(?<!\w){pattern}(?!\w)"
    return pattern


def _any_spelling_of_character(character: str) -> str:
    """A regular expression for a character as it is, and as a URL, HTML, JSON, a shell or `repr` writes it."""
    if character.isascii() and character.isalnum():
        return character
    encoded = os.fsencode(character)
    escaped = [
        "".join(f"%{byte:02x}" for byte in encoded),
        "".join(f"\\x{byte:02x}" for byte in encoded),
        f"\\u{ord(character):04x}",
        json.dumps(character)[1:-1],
        ascii(character)[1:-1],
        html.escape(character),
        *_OTHER_SPELLINGS.get(character, []),
    ]
    spellings = [f"(?i:{re.escape(text)})" for text in dict.fromkeys(escaped) if text != character]
    choices = "|".join([*spellings, re.escape(character)])
    return rf"\\{{0,3}}(?:{choices})"  # text that is escaped again gains backslashes


def declared_secrets() -> list[str]:
    """Return the names of the variables that hold the running step's secrets."""
    return os.environ.get(_DECLARED, "").split()


def masker_of(variables: Iterable[str]) -> Masker:
    """Return a masker for the values that these environment variables have now."""
    return _masker(tuple(os.environ.get(name, "") for name in variables))


def step_masker() -> Masker:
    """Return a masker for the running step's secrets. Outside a step it masks nothing."""
    return masker_of(declared_secrets())


@lru_cache(maxsize=1)
def _masker(secrets: tuple[str, ...]) -> Masker:
    return Masker(secrets)


@contextmanager
def declaring(variables: Iterable[str]) -> Iterator[None]:
    """Make `step_masker` know some variables as secrets, here and in child processes."""
    before = declared_secrets()
    os.environ[_DECLARED] = " ".join([*before, *variables])
    try:
        yield
    finally:
        os.environ[_DECLARED] = " ".join(before)
        if not before:
            del os.environ[_DECLARED]


@contextmanager
def masking_output() -> Iterator[None]:
    """Mask the declared secrets in all that this process and its children write to standard output and error."""
    with ExitStack() as filters:
        if step_masker() and os.path.sameopenfile(1, 2):  # one filter keeps the two streams' lines in order
            filters.enter_context(_filtering(1, 2))
        elif step_masker():
            filters.enter_context(_filtering(1))
            filters.enter_context(_filtering(2))
        yield


@contextmanager
def _filtering(*descriptors: int) -> Iterator[None]:
    """Send what is written to some file descriptors through a process that masks it.

    A thread would not do: it would lose the last words of a step that crashes, and stall code that prints while it
    holds Python's lock. The process has a session of its own, so that it outlives a step that is killed.
    """
    _flush()
    original = os.dup(descriptors[0])
    command = [sys.executable, "-P", "-m", __name__]
    process = subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=original, stderr=subprocess.DEVNULL, start_new_session=True
    )
    assert process.stdin
    with process.stdin:
        for descriptor in descriptors:
            os.dup2(process.stdin.fileno(), descriptor)
    try:
        yield
    finally:
        _flush()
        for descriptor in descriptors:
            os.dup2(original, descriptor)
        os.close(original)
        with suppress(subprocess.TimeoutExpired):  # a child that the step left running may hold the pipe open
            process.wait(_DRAIN_SECONDS)


def _flush() -> None:
    with suppress(OSError, ValueError):
        sys.stdout.flush()
        sys.stderr.flush()


def _copy_masked() -> None:
    """Pass on whole lines only, so that a secret is found however its writer split it."""
    masker = step_masker()
    unfinished = b""
    for block in iter(lambda: os.read(0, 1 << 16), b""):
        unfinished += block
        end = max(unfinished.rfind(b"\n"), unfinished.rfind(b"\r")) + 1
        if len(unfinished) - end > _LONGEST_LINE:  # half stays, which holds any secret that is still incomplete
            unfinished = os.fsencode(masker.text(os.fsdecode(unfinished)))
            end = len(unfinished) // 2
        _write_masked(masker, unfinished[:end])
        unfinished = unfinished[end:]
    _write_masked(masker, unfinished)


def _write_masked(masker: Masker, content: bytes) -> None:
    with suppress(OSError):  # a full disk must not block the step
        sys.stdout.buffer.write(os.fsencode(masker.text(os.fsdecode(content))))
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    _copy_masked()
