"""The jobs in a compiled Kubeflow pipeline, for reading its runs."""

from dataclasses import dataclass
from typing import Any

from headrace.targets.kubeflow.contract import CLASSIFICATION, SCALARS
from headrace.targets.run_jobs import JobSpec, plan_in
from headrace.targets.run_names import Names


@dataclass
class Task:
    conditions: list[str]  # the keys of those that it lies in
    loop: str  # the key of the one that it lies in, if any
    artifacts: dict[str, str]  # the extension of each, where it is a file
    reports: bool  # it has Headrace in it, and outputs to print

    @property
    def blocks(self) -> list[str]:
        return [*self.conditions, *filter(None, [self.loop])]


class Definition:
    def __init__(self, content: dict[str, Any], description: str) -> None:
        self._spec = spec = content.get("pipeline_spec", content)  # one with Kubernetes settings has two parts
        self.names = Names.load(description)
        self.name: str = self.names.pipeline or spec.get("pipelineInfo", {}).get("name", "")
        root = spec.get("root", {})
        parameters = root.get("inputDefinitions", {}).get("parameters", {})
        self.defaults = {name: each["defaultValue"] for name, each in parameters.items() if "defaultValue" in each}
        self.unset = {name for name, each in parameters.items() if "-1 leaves it unset" in each.get("description", "")}
        self.specs: list[JobSpec] = []
        self.tasks: dict[str, Task] = {}  # by key, which is the job's name
        self._add(root.get("dag", {}), [], "", [])
        self.is_ours = bool(self.names.pipeline) or any(each.plan for each in self.specs)
        self.sources = self.names.outputs or self._declared_outputs(root.get("dag", {}).get("outputs", {}))

    def _add(self, dag: dict[str, Any], conditions: list[str], loop: str, outer_needs: list[str]) -> None:
        tasks = dag.get("tasks", {})
        for key, task in tasks.items():
            component = self._spec["components"][task["componentRef"]["name"]]
            needs = outer_needs + [job for need in task.get("dependentTasks", []) for job in self._jobs_in(need, tasks)]
            if "dag" in component:
                is_condition = "condition" in task.get("triggerPolicy", {})
                inner = key if "parameterIterator" in task else loop
                self._add(component["dag"], [*conditions, key] if is_condition else conditions, inner, needs)
                continue
            plan = plan_in(self._container(component).get("args", []))
            step, outputs = task.get("taskInfo", {}).get("name", key), component.get("outputDefinitions", {})
            artifacts = {
                self.names.port(step, name): ".html" if each["artifactType"].get("schemaTitle") == "system.HTML" else ""
                for name, each in outputs.get("artifacts", {}).items()
                if name not in (SCALARS, CLASSIFICATION)
            }
            has_outputs = bool(artifacts or outputs.get("parameters", {}).keys() - {"headrace_done"})
            self.specs.append(JobSpec(key, step, needs, plan))
            self.tasks[key] = Task(conditions, loop, artifacts, bool(plan) and has_outputs)

    def _container(self, component: dict[str, Any]) -> dict[str, Any]:
        executors = self._spec.get("deploymentSpec", {}).get("executors", {})
        return dict(executors.get(component.get("executorLabel"), {}).get("container", {}))

    def _jobs_in(self, key: str, tasks: dict[str, Any]) -> list[str]:
        """A task may wait for a whole loop."""
        component = self._spec["components"][tasks[key]["componentRef"]["name"]]
        if "dag" not in component:
            return [key]
        inner = component["dag"].get("tasks", {})
        return [job for each in inner for job in self._jobs_in(each, inner)]

    def _declared_outputs(self, outputs: dict[str, Any]) -> dict[str, list[Any]]:
        steps = {spec.name: spec.step for spec in self.specs}
        selectors = {name: each.get("valueFromParameter", {}) for name, each in outputs.get("parameters", {}).items()}
        selectors |= {name: each["artifactSelectors"][0] for name, each in outputs.get("artifacts", {}).items()}
        return {
            name: [steps[each["producerSubtask"]], each.get("outputParameterKey") or each["outputArtifactKey"]]
            for name, each in selectors.items()
            if each.get("producerSubtask") in steps
        }
