"""Pieces of Markdown that read the same on GitHub and in MkDocs."""

import re
import textwrap
from collections.abc import Iterable, Sequence

WIDTH = 120


def page(blocks: Iterable[str]) -> str:
    return "\n\n".join(block.strip("\n") for block in blocks if block) + "\n"


def paragraph(text: str) -> str:
    return _fill(text, "", "")


def bullets(items: Iterable[str]) -> str:
    return "\n".join(_fill(item, "- ", "  ") for item in items)


def fenced(text: str, language: str = "text") -> str:
    return f"```{language}\n{text}\n```"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Without rows there is no table."""
    body = [[_escaped(cell).replace("|", "\\|") for cell in row] for row in rows]
    if not body:
        return ""
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, ["---"] * len(header), *body])


def names(words: Iterable[str]) -> str:
    return ", ".join(f"`{word}`" for word in words)


def _fill(text: str, first: str, rest: str) -> str:
    return textwrap.fill(
        _escaped(" ".join(text.split())),
        WIDTH,
        initial_indent=first,
        subsequent_indent=rest,
        break_long_words=False,
        break_on_hyphens=False,
    )


def _escaped(text: str) -> str:
    """Help texts are written for a terminal, where `*` is a wildcard and `<` opens no tag."""
    parts = re.split(r"(`[^`]*`)", text)
    return "".join(part if part.startswith("`") else part.replace("*", "\\*").replace("<", "&lt;") for part in parts)
