"""MkDocs hooks. The site is the repository's Markdown at its own paths, so the same links work in both."""

import os
import re
from pathlib import Path
from typing import Any

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).resolve().parent.parent
PAGES = ("*.md", "docs/**/*.md", "examples/README.md", "examples/*/README.md", "components/*/README.md")
LINK = re.compile(r"\[([^\]]+)\]\((?!https?:|#)([^)#]+)\)")


def on_config(config: MkDocsConfig) -> None:
    """The menu is the manual's own index."""
    _, *sections = re.split(r"(?m)^## ", (ROOT / "docs/README.md").read_text("utf-8"))
    config.nav = [
        {"Home": "README.md"},
        {"Manual": "docs/README.md"},
        {"Tutorial": "docs/tutorial.md"},
        {"Recipes": ["examples/README.md", *_menu("examples", (ROOT / "examples/README.md").read_text("utf-8"))]},
        *({section.partition("\n")[0]: _menu("docs", section)} for section in sections),
    ]


def _menu(folder: str, text: str) -> list[dict[str, str]]:
    return [{title: os.path.normpath(f"{folder}/{link}")} for title, link in LINK.findall(text) if link.endswith(".md")]


def on_files(files: Files, config: MkDocsConfig) -> Files:
    site = Files([each for each in files if each.src_dir != config.docs_dir])  # the theme's
    for page in (page for pattern in PAGES for page in sorted(ROOT.glob(pattern))):
        text = page.read_text("utf-8")
        for link in {link for _, link in LINK.findall(text) if not link.endswith(".md")}:
            text = text.replace(f"]({link})", f"]({link.rstrip('/')}{_add(site, config, page.parent / link)})")
        site.append(File.generated(config, _path(page), content=_indented(text)))
    return site


def _add(site: Files, config: MkDocsConfig, linked: Path) -> str:
    """A browser would download source files, so they become pages. Returns what that adds to the name."""
    content: Any
    if linked.suffix in (".png", ".ipynb"):
        ending, content = "", linked.read_bytes()
    else:
        sources = sorted(filter(Path.is_file, linked.iterdir())) if linked.is_dir() else [linked]
        ending, content = ".md", f"---\nsearch: {{exclude: true}}\n---\n# {_path(linked)}\n"
        for source in sources:
            content += f"\n## {source.name}\n" if linked.is_dir() else ""
            content += f"\n````{source.suffix[1:]}\n{source.read_text('utf-8')}````\n"
    if not site.get_file_from_path(_path(linked) + ending):
        site.append(File.generated(config, _path(linked) + ending, content=content))
    return ending


def _path(path: Path) -> str:
    return path.resolve().relative_to(ROOT).as_posix()


def _indented(text: str) -> str:
    """Python-Markdown wants four spaces before what belongs to a numbered item, where GitHub wants three."""
    return re.sub(r"(?m)^\d\. .*\n(?:(?:   .*)?\n)*", lambda item: item[0].replace("\n   ", "\n    "), text)
