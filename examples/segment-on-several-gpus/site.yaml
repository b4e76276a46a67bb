target: argo
host: https://argo.example.com
namespace: ml
service_account: runner
images: registry.example.com/ml/headrace
storage_root: s3://my-bucket/headrace
gpu_tolerations:
  - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
