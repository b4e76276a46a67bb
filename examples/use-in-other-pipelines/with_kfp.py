from kfp import compiler, dsl, kubernetes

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
    prepared = preprocess(data=table.output, label="churned")
    trained = train(dataset=prepared.outputs["dataset"], epochs=5)
    scored = evaluate(dataset=prepared.outputs["dataset"], model=trained.outputs["model"])
    announced = announce(metrics=scored.outputs["metrics"])
    for task in (prepared, trained, scored, announced):  # as a namespace under Pod Security's `restricted` demands
        kubernetes.set_security_context(task, run_as_user=1000, run_as_non_root=True)


compiler.Compiler().compile(churn, "kfp.yaml")
