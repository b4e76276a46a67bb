"""What the Python pages list, and in which order. Listing a name here promises that it stays compatible.

A class also shows the attributes that its docstring has under `Attributes:`, and its abstract methods.
"""

import headrace
import headrace.extensions

# By heading.
PYTHON = {
    "Running a pipeline": "run RunRecord StepRecord RunFailed",
    "Building a pipeline": "Pipeline StepHandle Reference",
    "Models and datasets": "load_model TrainedModel save_model load_dataset StoredDataset Split",
    "Writing a component": "component Input Output context Context note warn progress summarize HeadraceError strategy",
    "Artifact kinds": "Artifact Data File Folder ArrayManifest Report Dataset Model Evaluation",
    "Components on a platform": "to_kfp to_hera to_sagemaker job_shapes report_shapes",
}
EXTENSIONS = {
    "Kinds of data": "Kind TensorInfo PredictRequest Identity Encoding Defaults",
    "Writing a dataset": (
        "hash_texts Shares split_by_key TRAIN check_split DatasetWriter DatasetManifest Label SplitRule Split"
    ),
    "Tasks": "Task Outcome Metric Terms",
    "Models": "Algorithm Fitted Training",
    "Targets": "Target Unsupported Profile Contract Client Started Progress Scheduled RunReader RemoteRun RemoteStep",
    "Stores": "Store Entry NotFound",
}

# Classes that a user gets from a call and never imports, with their modules.
RETURNED = {
    "RunRecord": "runtime.records",
    "StepRecord": "runtime.records",
    "StepHandle": "graph.pipeline",
    "Reference": "graph.expressions",
    "TrainedModel": "models.trained",
    "StoredDataset": "datasets.dataset",
    "Split": "datasets.dataset",
    "Context": "runtime.run_context",
}

# For a class that lists attributes which it inherits, the module and the name of its base.
BASES = {"Target": ("targets.program", "Capabilities")}

# Methods and properties.
PYTHON_MEMBERS = {
    "RunRecord": "outputs",
    "Pipeline": "load param step command on_exit run_fact output set check",
    "StepHandle": "configure",
    "Reference": "key",
    "TrainedModel": "predict keras_model",
    "Split": "features labels weights source_rows rows to_polars to_pandas tf_dataset",
}
EXTENSION_MEMBERS = {
    "Kind": "predictions identity_as figures",
    "DatasetWriter": "add shapes finish",
    "Label": "fitted",
    "Split": "features labels array rows",
    "Outcome": "figures",
    "Terms": "means",
    "Algorithm": "describe",
    "Target": "cron",
    "Contract": "artifact fetch_secrets",
    "Client": "runs",
    "RemoteStep": "add_artifact",
    "Store": "stat list read upload create delete",
}

# Classes that users or plug-ins call themselves.
CONSTRUCTED = (
    "Pipeline Defaults Shares DatasetWriter Metric Terms Fitted Unsupported Started Progress Scheduled Store Entry"
)


def module_of(name: str) -> str:
    for modules in (headrace._MODULES, headrace.extensions._MODULES):
        for module, names in modules.items():
            if name in names.split():
                return module
    return RETURNED[name]


def exported() -> set[str]:
    return {*headrace.__all__, *headrace.extensions.__all__}
