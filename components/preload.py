"""What the stock components' fork server imports.

Keras imports these libraries wherever they are installed, for parts of it that those components never use. That is a
quarter of its import time, so they are hidden until it is done. They import as usual afterwards.
"""

import sys
from importlib import import_module

_UNUSED = ("matplotlib", "pandas", "scipy", "sklearn")

import_module("headrace.training")  # sets what TensorFlow reads as it is imported
_hidden = [name for name in _UNUSED if name not in sys.modules]
sys.modules.update(dict.fromkeys(_hidden))  # type: ignore[arg-type]
try:
    import_module("keras")
finally:
    for _name in _hidden:
        del sys.modules[_name]
import_module("headrace.kinds.table.encoding")  # with Polars: once, and not in each step
