from pathlib import Path

from sagemaker.core.workflow.parameters import ParameterString
from sagemaker.mlops.workflow.pipeline import Pipeline

import headrace

SITE = {
    "role": "arn:aws:iam::123456789012:role/headrace",
    "storage_root": "s3://my-bucket/runs",
    "images": "123456789012.dkr.ecr.us-east-1.amazonaws.com/headrace",
}
data = ParameterString("data")
prepared = headrace.to_sagemaker("preprocess_table", {"data": data, "label": "churned"}, **SITE)
dataset = prepared.output("dataset")
trained = headrace.to_sagemaker("train", {"dataset": dataset, "epochs": 5}, **SITE)
scored = headrace.to_sagemaker("evaluate", {"dataset": dataset, "model": trained.output("model")}, **SITE)

pipeline = Pipeline("churn", parameters=[data], steps=[prepared, trained, scored])
Path("sagemaker.json").write_text(pipeline.definition())
