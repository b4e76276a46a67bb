from kfp import compiler, dsl

import headrace

IMAGES = "registry.example.com/ml/headrace"
preprocess = headrace.to_kfp("preprocess_table", images=IMAGES)
train = headrace.to_kfp("train", images=IMAGES)
evaluate = headrace.to_kfp("evaluate", images=IMAGES)


@dsl.container_component
def announce(metrics: dict):
    return dsl.ContainerSpec(image="docker.io/library/debian:bookworm-slim", command=["echo", "scored", metrics])


@dsl.pipeline
def churn(data: str):
    table = dsl.importer(data, dsl.Dataset)
    dataset = preprocess(data=table.output, label="churned").outputs["dataset"]
    model = train(dataset=dataset, epochs=5).outputs["model"]
    announce(metrics=evaluate(dataset=dataset, model=model).outputs["metrics"])


compiler.Compiler().compile(churn, "kfp.yaml")
