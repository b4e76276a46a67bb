"""The git commit of a project, marked where the code that ran is not all in it."""

import os
import subprocess
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

CODE_VERSION_VARIABLE = "HEADRACE_CODE_VERSION"  # the user's own name for the code, in place of its commit
UNTRACKED_VARIABLE = "HEADRACE_UNTRACKED_CODE"  # a runner sets it if its run has used a file that git does not track
_NOT_COMMITTED = "-dirty"


def project_commit(file_names: Iterable[str] = ()) -> str | None:
    """Give the working directory's commit, or None outside a repository.

    It ends in `-dirty` if a tracked file is edited, the run has used an untracked one, or git tracks no file with one
    of the `file_names`.
    """
    commit = _git("describe", "--always", f"--dirty={_NOT_COMMITTED}", "--abbrev=12").strip()
    if not commit or commit.endswith(_NOT_COMMITTED):
        return commit or None
    tracked_names = {file.name for file in _tracked_files()}
    if os.environ.get(UNTRACKED_VARIABLE) or not tracked_names.issuperset(file_names):
        return commit + _NOT_COMMITTED
    return commit


def last_commit_of(files: Iterable[Path], folder: Path) -> str | None:
    """Find the last commit that changed one of some files, in the repository that holds `folder`, or None.

    It ends in `-dirty` if one of them is edited or untracked. Files outside the repository do not count.
    """
    top = _git("-C", str(folder), "rev-parse", "--show-toplevel").rstrip("\n")
    if not top:
        return None
    root = Path(top).resolve()
    inside = [file for file in map(Path.resolve, files) if file.is_relative_to(root)]
    paths = sorted({str(_as_git_knows(file, root)) for file in inside})
    if not paths:
        return None
    options = ["-C", top, "--literal-pathspecs", "--no-optional-locks"]
    commit = _git(*options, "rev-list", "--max-count=1", "HEAD", "--", *paths).strip()
    changes = _git(*options, "status", "--porcelain", "--untracked-files=all", "--ignored", "--", *paths)
    if commit and changes:
        return commit + _NOT_COMMITTED
    return commit or None


def _as_git_knows(file: Path, root: Path) -> Path:
    """A file's path from the repository's root. Of a file in a submodule, the repository knows only that folder."""
    path = file.relative_to(root)
    folders = reversed(path.parents[:-1])
    return next((folder for folder in folders if (root / folder / ".git").exists()), path)


def all_tracked(files: Iterable[str | Path]) -> bool:
    """Say whether the working directory's repository tracks each of some files."""
    return _tracked_files().issuperset(Path(file).resolve() for file in files)


def _tracked_files() -> set[Path]:
    root = _git("rev-parse", "--show-toplevel").rstrip("\n")
    names = _git("-C", root, "ls-files", "-z", "--recurse-submodules").split("\0") if root else []
    return {Path(root, name) for name in names if name}


def _git(*arguments: str) -> str:
    """What a git command prints, which is nothing if it fails or there is no git."""
    with suppress(OSError, subprocess.SubprocessError):
        return os.fsdecode(subprocess.run(["git", *arguments], capture_output=True, timeout=20, check=True).stdout)
    return ""
