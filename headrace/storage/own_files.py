"""Which files in an artifact's folder are its own, and so may be deleted when it is replaced."""

import json
import re
from contextlib import suppress

from headrace.storage.manifest import LISTS_ONLY_OWN_FILES

_ARRAYS = (
    "features|labels|weights|keys|groups|marks|source_rows|files|masks|waveforms|sizes|rates"
    "|series|starts|values|naive_errors|season_lags|season_values"
)
_SPLIT_FILE = rf"({_ARRAYS})(_ends)?\.npy|(rows|rare_words)\.parquet|(dataset|profile|shards)\.json"
_SAVED_MODEL_FILE = r"(saved_model|fingerprint)\.pb|variables/variables\.(index|data-\d+-of-\d+)"
# What earlier releases wrote, by format. Their manifests also list any files that lay in the folder before.
_EARLIER_NAMES = {
    "dataset": [r"shapes\.json", rf"(train|validation|test)/(\d+-[0-9a-f]{{16}}/)?({_SPLIT_FILE})"],
    "model": [
        rf"(saved_model/|1/)?({_SAVED_MODEL_FILE})",
        r"model\.(keras|skops)|onnx/model\.onnx|lightgbm/[^/]+\.txt",
        r"(training_keys|training_groups|marks)\.npy|profile\.json",
        r"tensorboard/(train|validation)/events\.out\.tfevents\.\d+\.headrace",
    ],
    "evaluation": [r"predictions\.csv"],
}


def own_files(manifest: bytes) -> set[str]:
    """The names of the files that Headrace wrote with a manifest. Another tool's manifest has none."""
    with suppress(ValueError, KeyError, TypeError):
        content = json.loads(manifest)
        if "headrace" in content:
            names = {name for name in content["files"] if not name.startswith("/") and ".." not in name.split("/")}
            if content.get(LISTS_ONLY_OWN_FILES):
                return names
            pattern = re.compile("|".join(_EARLIER_NAMES[content["format"]]))
            return set(filter(pattern.fullmatch, names))
    return set()
