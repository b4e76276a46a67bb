"""What Kubeflow and Argo share."""
