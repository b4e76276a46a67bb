target: azureml
subscription: 00000000-0000-0000-0000-000000000000
resource_group: ml
workspace: ml-workspace
storage_account: examplestorage # of az:// locations, which steps reach with their compute's managed identity

# A step gets the first that fits it. Without any, it runs on serverless compute of a fitting size.
computes:
  cpu-cluster: {cpus: 8, memory: 32Gi}
  gpu-cluster: {cpus: 64, memory: 440Gi, gpus: 4}

# The stock images, pushed as registry.example.com/ml/headrace-{base,cpu,gpu}:VERSION-root.
images: registry.example.com/ml/headrace

# To reuse what earlier runs computed, and to log each step to MLflow.
# cache: az://example-container/headrace-cache
# mlflow: https://mlflow.example.com

# For every step that uses this component, where the pipeline does not say otherwise.
defaults:
  train:
    resources: {gpus: 1}
