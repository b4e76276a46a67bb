from pathlib import Path

from hera.workflows import DAG, Parameter, S3Artifact, WorkflowTemplate

import headrace

IMAGES = "registry.example.com/ml/headrace"
preprocess = headrace.to_hera("preprocess_table", images=IMAGES)
train = headrace.to_hera("train", images=IMAGES)
evaluate = headrace.to_hera("evaluate", images=IMAGES)

with (
    WorkflowTemplate(name="churn", entrypoint="main", arguments={"key": "customers.csv"}) as workflow,
    DAG(name="main"),
):
    table = S3Artifact(name="data", key="{{workflow.parameters.key}}")
    prepared = preprocess(arguments=[table, Parameter(name="label", value="churned")])
    dataset = prepared.get_artifact("dataset")
    trained = train(arguments=[dataset, Parameter(name="epochs", value=5)])
    prepared >> trained >> evaluate(arguments=[dataset, trained.get_artifact("model")])

Path("argo.yaml").write_text(workflow.to_yaml())
