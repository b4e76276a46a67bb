target: azureml
subscription: 00000000-0000-0000-0000-000000000000
resource_group: ml
workspace: ml-workspace
images: myregistry.azurecr.io/headrace
computes: {cpu-cluster: {cpus: 4, memory: 16Gi}}
input_types: {exports: uri_folder}
