"""Outside data as Azure ML's mounted inputs, which must be declared a file or a folder."""

from headrace.graph.artifacts import Artifact
from headrace.targets.azureml.profile import AzureProfile

FILE, FOLDER = "uri_file", "uri_folder"
_MOUNTED = ("azureml:", "wasbs://", "abfss://", "adl://", "https://", "http://")
_ARCHIVES = (".tar.gz", ".tgz")
# Not .parquet, which names a folder as often as a file.
_SINGLE_FILES = (".csv", ".tsv", ".txt", ".json", ".jsonl", ".xlsx", ".gz")


def input_type(name: str, kind: type[Artifact], location: str, profile: AzureProfile) -> str | None:
    """None where neither the profile, the kind nor the location settles it."""
    if name in profile.input_types:
        return profile.input_types[name]
    if location.endswith("/"):
        return FOLDER
    if kind.layout == "file" or location.lower().endswith(_ARCHIVES) or location.startswith("http"):
        return FILE
    if kind.layout == "folder":
        return FOLDER
    return FILE if location.lower().endswith(_SINGLE_FILES) else None


def is_mountable(name: str, kind: type[Artifact], location: str, profile: AzureProfile) -> bool:
    """A step can fetch az:// by itself, and so needs no guess about it."""
    if location.startswith("az://"):
        return bool(profile.storage_account and input_type(name, kind, location, profile))
    return location.startswith(_MOUNTED)


def data_input(location: str | None, kind: str, profile: AzureProfile) -> dict[str, str]:
    if location and location.startswith("az://"):
        container, _, path = location.removeprefix("az://").partition("/")
        location = f"wasbs://{container}@{profile.storage_account}.blob.core.windows.net/{path}"
    return {"type": kind, **({"path": location} if location else {}), "mode": "ro_mount"}
