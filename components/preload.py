"""What a process imports before it runs a stock component that needs TensorFlow.

Keras and TensorBoard import these libraries wherever they are installed, for parts that those components never use.
That is a quarter of the import time, so they are hidden until it is done. They import as usual afterwards.
"""

import sys
from importlib import import_module

_UNUSED = ("IPython", "boto3", "fsspec", "matplotlib", "pandas", "scipy", "sklearn")

import_module("headrace.training")  # sets what TensorFlow reads as it is imported
_hidden = [name for name in _UNUSED if name not in sys.modules]
sys.modules.update(dict.fromkeys(_hidden))  # type: ignore[arg-type]
try:
    import_module("keras")
finally:
    for _name in _hidden:
        del sys.modules[_name]
for _name in ("kinds.table.encoding", "kinds.table.kind", "models.saved_model", "models.trained"):
    import_module(f"headrace.{_name}")  # with Polars: once, and not in each step
