import os

import pytest
from helpers import SHARED_DATA, customers, needs


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HEADRACE_HOME", str(tmp_path / "home"))


@pytest.fixture
def said():
    """The notes and warnings given during a test, as lines."""
    from headrace import events

    lines = []
    with events.sending_to(lambda event: lines.append(f"{event['event']}: {event['text']}")):
        yield lines


@pytest.fixture(scope="session")
def shared_data():
    needs(SHARED_DATA.is_dir(), "the public data sets are not in ../shared/data")
    return SHARED_DATA


@pytest.fixture(scope="session")
def tf():
    """TensorFlow with three logical CPUs, which must be made before its first op."""
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    import tensorflow

    cpu = tensorflow.config.list_physical_devices("CPU")[0]
    tensorflow.config.set_logical_device_configuration(cpu, [tensorflow.config.LogicalDeviceConfiguration()] * 3)
    return tensorflow


@pytest.fixture(scope="session")
def churn(tmp_path_factory, tf):
    """A folder with data.csv, and the dataset and model made from it."""
    from headrace.components import preprocess_table, train

    folder = tmp_path_factory.mktemp("churn")
    customers(3_000).to_csv(folder / "data.csv", index=False)
    preprocess_table(folder / "data.csv", folder / "dataset", "churned")
    train(folder / "dataset", folder / "model", epochs=6)
    return folder
