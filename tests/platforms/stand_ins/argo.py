"""Argo Workflows 3.6, with its default executor, which runs as root.

Sources: workflow/controller/workflowpod.go, dag.go and operator.go, workflow/executor/executor.go, and the pages
enhanced-depends-logic.md, retries.md, workflow-rbac.md and, of Argo 4.1, initless-pod.md.
"""

import json
import re
import tarfile
import uuid
from graphlib import TopologicalSorter
from pathlib import Path

import yaml

from .argo_pods import pod_spec, with_defaults
from .base import Refused, check_workflow_size, copy, tree
from .expressions import evaluate
from .kubernetes import OnKubernetes

INITLESS_INPUTS = "/argo/inputs/artifacts"


class Argo(OnKubernetes):
    is_initless = False  # the controller's `initlessPod`

    def run(self, values=None):
        manifest = yaml.safe_load((self.folder / "pipeline.yaml").read_text())
        check_workflow_size(manifest)
        self.uid = str(uuid.uuid4())
        self.spec, self.workflow = manifest["spec"], f"{manifest['metadata']['name']}-{self.uid[:5]}"
        self.apply_rights()
        for file in sorted({"pipeline.yaml", "schedule.yaml"} & {each.name for each in self.folder.iterdir()}):
            self.cluster.apply(yaml.safe_load((self.folder / file).read_text()), self.namespace)
        self.parameters = []  # of each pod of the task that is running
        self.templates = {each["name"]: with_defaults(each, self.spec) for each in self.spec["templates"]}
        for template in self.templates.values():
            if "cap" in template.get("retryStrategy", {}).get("backoff", {}):
                raise Refused('unknown field "cap"')
        declared = self.spec.get("arguments", {}).get("parameters", [])
        given = {each["name"]: each.get("value") for each in declared} | (values or {})
        self.tags = {f"workflow.parameters.{name}": value for name, value in given.items()}
        self.tags |= {"workflow.uid": self.uid, "workflow.creationTimestamp": "2030-01-01T00:00:00Z"}
        self.failures = []
        succeeded = self.dag(self.spec["entrypoint"])
        if "onExit" in self.spec:
            self.tags["workflow.status"] = "Succeeded" if succeeded else "Failed"
            if not succeeded:
                self.note_failure(self.workflow, self.spec["entrypoint"], "")
            self.tags["workflow.failures"] = quoted_json(self.failures[::-1] or None)  # Go's maps have no order
            succeeded &= self.dag(self.spec["onExit"])
        return succeeded

    def note_failure(self, node, template, message):
        names = {"displayName": node, "message": message, "templateName": template, "phase": "Failed"}
        self.failures.append(names | {"podName": f"{self.workflow}-1", "finishedAt": "2030-01-01T00:00:01Z"})

    def output(self, task, name):
        return json.loads(self.tags[f"tasks.{task}.outputs.parameters.{name}"])

    def dag(self, name):
        tasks = {each["name"]: each for each in self.templates[name]["dag"]["tasks"]}
        needs = {name: re.findall(r"([\w-]+)\.(\w+)", task.get("depends", "")) for name, task in tasks.items()}
        results = {}
        for name in TopologicalSorter({name: dict(each) for name, each in needs.items()}).static_order():
            is_due = all(result in results[need] for need, result in needs[name])
            results[name] = self.task(tasks[name]) if is_due else {"Omitted"}
        return not any("Failed" in each for each in results.values())

    def task(self, task):
        """What `depends` can ask of it. Items are made first, and each is then skipped or run by itself."""
        items = json.loads(fill(task["withParam"], self.tags)) if "withParam" in task else task.get("withItems")
        runs = "when" not in task or evaluate(re.fullmatch(r"\{\{=(.*)\}\}", task["when"])[1], self.tags)
        if items is None:
            if not runs:
                return {"Skipped"}
            return {"Succeeded" if self.attempts(task, dict(self.tags), task["name"]) else "Failed"}
        self.parameters = []
        ended = [
            self.attempts(task, self.tags | item_tags(item), turn_node(task["name"], index, item))
            for index, item in enumerate(items)
            if runs
        ]
        if not all(ended):
            self.note_failure(task["name"], task["template"], "")
        self.tags[f"tasks.{task['name']}.outputs.parameters"] = json.dumps(self.parameters)
        return {"Succeeded" if all(ended) else "Failed", *(["AnySucceeded"] if any(ended) else [])}

    def attempts(self, task, tags, node):
        """With a strategy, each attempt is a node below the task's own."""
        template = self.templates[task["template"]]
        strategy = template.get("retryStrategy", {})
        for retries in range(int(strategy.get("limit", 0)) + 1):
            code, message = self.pod(task, template, tags)
            if not code:
                return True
            last = {"retries": str(retries), "lastRetry.exitCode": str(code)}
            last["lastRetry.message"] = said = f"main: Error (exit code {code})" + (f": {message}" if message else "")
            self.note_failure(f"{node}({retries})" if strategy else node, task["template"], said)
            if not evaluate(strategy.get("expression", "True"), last):
                break
        if strategy:
            self.note_failure(node, task["template"], "retryStrategy.expression evaluated to false")
        return False

    def pod(self, task, template, tags):
        arguments, inputs = task.get("arguments", {}), template.get("inputs", {})
        given = {each["name"]: each["default"] for each in inputs.get("parameters", []) if "default" in each}
        given |= {each["name"]: fill(each["value"], tags) for each in arguments.get("parameters", [])}
        tags = tags | {f"inputs.parameters.{name}": value for name, value in given.items()}
        keys = {
            each["name"]: fill(each.get("from") or each["s3"]["key"], tags) for each in arguments.get("artifacts", [])
        }
        mounts = {"/tmp": self.scratch(0o1777)}
        for each in template["container"].get("volumeMounts", []):
            mounts[each["mountPath"]] = self.scratch(0o777)

        def outside(path):
            inside = max((each for each in mounts if Path(path).is_relative_to(each)), key=len)
            if not (found := mounts[inside] / Path(path).relative_to(inside)).exists():
                raise Refused(f"{path}: no such file or directory")
            return found

        for artifact in inputs.get("artifacts", []):
            if "raw" in artifact:
                keys[artifact["name"]] = uuid.uuid4().hex
                data = fill(fill(artifact["raw"]["data"], tags), tags)
                # The executor is given the template in a variable, which Kubernetes expands.
                (self.storage / keys[artifact["name"]]).write_text(data.replace("$$", "$"))
            loaded = self.load(artifact, keys.get(artifact["name"]) or fill(artifact["s3"]["key"], tags))
            if self.is_initless:  # the input is a link into a volume that holds them all
                mounts[f"{INITLESS_INPUTS}/{artifact['name']}"] = loaded
                link = mounts["/tmp"] / Path(artifact["path"]).relative_to("/tmp")
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(f"{INITLESS_INPUTS}/{artifact['name']}")
            else:
                mounts[artifact["path"]] = loaded
        name = f"{self.workflow}-{template['name']}-{uuid.uuid4().int % 10**10}"
        spec = self.pod_spec(template, tags)
        for verb in ("create", "patch"):
            self.require_right(spec["serviceAccountName"], verb, "argoproj.io", "workflowtaskresults")
        code, message = self.run_pod(name, spec, mounts)
        prefix = f"tasks.{task['name']}"
        self.tags[f"{prefix}.message"] = message
        files = template.get("outputs", {}).get("parameters", []) if not code else ()
        values = {each["name"]: outside(each["valueFrom"]["path"]).read_text().removesuffix("\n") for each in files}
        self.tags |= {f"{prefix}.outputs.parameters.{name}": text for name, text in values.items()}
        self.parameters += [values] if values else []
        for each in template.get("outputs", {}).get("artifacts", []) if not code else ():
            key = fill(each["s3"]["key"], tags) if "s3" in each else f"{name}/{each['name']}"
            copy(outside(each["path"]), self.storage / key)
            self.tags[f"{prefix}.outputs.artifacts.{each['name']}"] = key
        return code, message

    def load(self, artifact, key):
        if not (self.storage / key).exists():
            raise Refused(f"artifact {artifact['name']} failed to load: The specified key does not exist.")
        copy(self.storage / key, path := self.scratch() / artifact["name"])
        if "archive" not in artifact and path.is_file() and tarfile.is_tarfile(path):
            with tarfile.open(path.rename(path.with_name("packed"))) as archive:
                archive.extractall(path, filter="data")
        for each in tree(path):
            has_mode = "mode" in artifact and (each == path or artifact.get("recurseMode"))
            each.chmod(artifact["mode"] if has_mode else 0o700 if each.is_dir() else 0o600)
        return path

    def pod_spec(self, template, tags):
        main = template["container"] | {"name": "main"}
        # Tags are filled in, and then once more, also those that a value brought.
        for key in ("command", "args"):
            main[key] = [fill(fill(word, tags), tags) for word in main.get(key, [])]
        own = [{"name": "ARGO_CONTAINER_NAME", "value": "main"}, {"name": "ARGO_NODE_ID", "value": self.uid}]
        given = [
            variable | {"value": fill(variable["value"], tags)} if "value" in variable else variable
            for variable in main.get("env", [])
        ]
        main["env"] = [*given, *own]
        return pod_spec(self.spec, template, main, self.is_initless)


def turn_node(task, index, item):
    text = ",".join(f"{key}:{value}" for key, value in sorted(item.items())) if isinstance(item, dict) else str(item)
    return f"{task}({index}:{re.sub(r'[()]', '', text)})"


def quoted_json(value):
    """Go's strconv.Quote of its json.Marshal."""
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    text = re.sub("[<>&\u2028\u2029]", lambda found: f"\\u{ord(found[0]):04x}", text)
    text = text.replace("\\", "\\\\").replace('"', '\\"')
    return '"' + "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text) + '"'


def item_tags(item):
    """A text in a mapping keeps its JSON escapes."""
    if not isinstance(item, dict):
        return {"item": str(item)}
    return {f"item.{key}": json.dumps(value, ensure_ascii=False)[1:-1] for key, value in item.items()}


def fill(text, tags):
    def value(found):
        assert found[1] in tags or not found[1].startswith(("inputs.", "tasks.", "workflow.", "item")), found[0]
        return tags.get(found[1], found[0])

    return re.sub(r"\{\{\s*([^{}]*?)\s*\}\}", value, text)
