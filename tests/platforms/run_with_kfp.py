"""Run a compiled file with Kubeflow's DockerRunner: python run_with_kfp.py PIPELINE ROOT"""

import sys
import time

from docker.errors import APIError
from docker.models.containers import ContainerCollection
from docker.models.images import ImageCollection
from kfp import components, local
from kfp.local.orchestrator import task_spec_utils

run, make_turn = ContainerCollection.run, task_spec_utils.create_parameter_loop_iteration_task_spec
list_images = ImageCollection.list


def run_and_keep(self, *arguments, **options):
    """kfp has a container removed as it ends, and takes one that it can no longer find for a success."""
    container = run(self, *arguments, **options | {"auto_remove": False})
    wait = container.wait

    def wait_and_remove():
        status = wait()
        container.remove()
        return status

    container.wait = wait_and_remove
    return container


def list_images_again(self):
    """kfp lists all images before each step, which fails if another test removes one at that moment."""
    for _ in range(10):
        try:
            return list_images(self)
        except APIError:
            time.sleep(1)
    return list_images(self)


def keeping_other_inputs(loop, item, name):
    """kfp 2.18's local runner gives a loop its item in place of every value from another step."""
    turn = make_turn(loop, item, name)
    for key, given in loop.inputs.parameters.items():
        if given.HasField("task_output_parameter"):
            turn.inputs.parameters[key].CopyFrom(given)
    return turn


ContainerCollection.run, ImageCollection.list = run_and_keep, list_images_again
task_spec_utils.create_parameter_loop_iteration_task_spec = keeping_other_inputs
# The runner makes each step's folder as this user. Like Kubernetes, it must replace the image's entry point.
local.init(
    local.DockerRunner(network_mode="none", user="0", entrypoint=[""], mem_limit="4g"), pipeline_root=sys.argv[2]
)
components.load_component_from_file(sys.argv[1])()
