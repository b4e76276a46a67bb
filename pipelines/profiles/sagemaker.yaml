target: sagemaker
region: us-east-1
role: arn:aws:iam::123456789012:role/headrace-pipelines
scheduler_role: arn:aws:iam::123456789012:role/headrace-scheduler
storage_root: s3://example-bucket/headrace
spot: false # true trains on spot instances, and resumes from checkpoints

# What a company's account often demands.
# subnets: [subnet-0a1b2c3d]
# security_groups: [sg-0a1b2c3d]
# kms_key: 1234abcd-12ab-34cd-56ef-1234567890ab
# tags: {team: churn}

# The stock images, pushed to ECR in the same region as headrace-{base,cpu,gpu}:VERSION-root.
images: 123456789012.dkr.ecr.us-east-1.amazonaws.com/headrace

# To reuse what earlier runs computed, and to log each step to MLflow.
# cache: s3://example-bucket/headrace-cache
# mlflow: https://mlflow.example.com

# For every step that uses this component, where the pipeline does not say otherwise.
defaults:
  train:
    resources: {gpus: 1}
