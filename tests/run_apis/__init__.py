"""The parts of each platform's API that tell of runs.

A test submits a pipeline, and then tells `play` which containers the platform started for it. Each module names the
sources of its rules. None imports Headrace.
"""

from .argo import ArgoRuns
from .azureml import AzureRuns
from .containers import Started
from .kubeflow import KubeflowRuns
from .sagemaker import SageMakerRuns

RUN_APIS = {"argo": ArgoRuns, "azureml": AzureRuns, "kfp": KubeflowRuns, "sagemaker": SageMakerRuns}
__all__ = ["RUN_APIS", "Started"]
