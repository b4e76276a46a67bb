"""The code that a step turned out to import. A cached result holds only while that code is unchanged."""

import os
import site
import sys
import sysconfig
import tempfile
from functools import cache
from pathlib import Path

from headrace.errors import HeadraceError
from headrace.storage.fingerprint import fingerprint_file

_INSTALLED = "installed:"


def record_imports(since_ns: int) -> dict[str, str]:
    """A stamp for each file of the user's that is loaded, and one for each installed package.

    A file written after `since_ns` may differ from what was imported, so its stamp never matches.
    """
    libraries = (*site.getsitepackages(), site.getusersitepackages())
    stamps = {}
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__")
        # Libraries generate modules in the step's temporary folder, as TensorFlow's autograph does.
        if not isinstance(file, str) or file.startswith(tempfile.gettempdir() + os.sep):
            continue
        if file.startswith(libraries):
            if "." not in name:
                stamps[file] = _stamp(file, installed=True)
        elif not file.startswith(_standard_library()) and os.path.isabs(file) and os.path.isfile(file):
            stamps[file] = "edited" if os.stat(file).st_ctime_ns > since_ns else _stamp(file, installed=False)
    return stamps


def first_changed(stamps: dict[str, str]) -> str | None:
    """Say what has changed since `record_imports`, if anything."""
    for file, stamp in stamps.items():
        installed = stamp.startswith(_INSTALLED)
        if _stamp(file, installed) != stamp:
            path = Path(file)
            name = path.parent.name if path.name == "__init__.py" else path.name
            return f"{'library' if installed else 'code'} changed: {name}"
    return None


@cache
def _standard_library() -> str:
    return sysconfig.get_path("stdlib") + os.sep


def _stamp(file: str, installed: bool) -> str:
    try:
        # An upgrade rewrites a package's files, which is cheaper to see than its content.
        return f"{_INSTALLED}{os.stat(file).st_mtime_ns}" if installed else fingerprint_file(Path(file))
    except (OSError, HeadraceError):
        return "absent"
