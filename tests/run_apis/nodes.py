"""A workflow's nodes. Sources: Argo's workflow/controller/operator.go and dag.go, and workflow/util/pod_name.go."""

import zlib

from .containers import SECONDS, stamp

MESSAGES = {
    "memory": "main: OOMKilled (exit code 137)",
    "deadline": "Pod was active on the node longer than the specified deadline",
    "preempted": "pod deleted",
    "waiting": 'ImagePullBackOff: Back-off pulling image "registry.example.com/ml/headrace-base"',
}
PHASES = {"ok": "Succeeded", "running": "Running", "waiting": "Pending", "preempted": "Error"}


class Nodes(dict):
    def __init__(self, workflow, number):
        super().__init__()
        self.workflow, self.number, self.logs = workflow, number, {}

    def add(self, name, kind, phase, **more):
        """`name` is what follows the workflow's own."""
        node = {"id": f"{self.workflow}-{zlib.crc32(name.encode())}", "name": self.workflow + name, "type": kind}
        node |= {"displayName": name.rpartition(".")[2], "phase": phase, "startedAt": stamp(self.number, len(self))}
        node["finishedAt"] = None if phase in ("Running", "Pending") else stamp(self.number, len(self) + SECONDS)
        return self.setdefault(node["id"], node | {key: value for key, value in more.items() if value})

    def add_attempts(self, name, template, attempts, is_retried):
        """The last attempt's node. With a retry strategy, even the first is a child of the task's node."""
        if is_retried:
            phase = PHASES.get(attempts[-1].end, "Failed").replace("Pending", "Running")
            message = "retryStrategy.expression evaluated to false" if phase == "Failed" else ""
            self.add(name, "Retry", phase, templateName=template, message=message)
        for number, each in enumerate(attempts):
            message = MESSAGES.get(each.end)
            if each.end == "error":
                message = "main: Error (exit code 1)" + (f": {each.message}" if each.message else "")
            own = f"{name}({number})" if is_retried else name
            node = self.add(own, "Pod", PHASES.get(each.end, "Failed"), templateName=template, message=message)
            if each.end not in ("waiting", "preempted"):
                self.logs[f"{self.workflow}-{template}-{node['id'].rpartition('-')[2]}"] = each.log
        return node
