from importlib.metadata import EntryPoint

import pytest

from headrace import plugins


@pytest.fixture(scope="module")
def quick_models():
    """Installs the algorithms booster and untrained."""
    with pytest.MonkeyPatch.context() as patch:
        for name in ("booster", "untrained"):
            entry = EntryPoint(name, f"quick_models:{name.title()}", "headrace.models")
            patch.setitem(plugins.installed("models"), name, entry)
        yield
