"""A SavedModel behind MLServer or KServe's Python server, as their users write it. Run by each one's own Python.

python peer_servers.py MODEL PORT WORKERS     starts KServe's
"""

import json
import sys
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np


@cache
def loaded(folder):
    import tensorflow as tf

    model, inputs = tf.saved_model.load(f"{folder}/saved_model"), json.loads(Path(folder, "manifest.json").read_text())
    signature = model.signatures["serving_default"]

    def predict(column, keep_alive=model):
        outputs = signature(
            **{each["name"]: tf.constant(column(each["name"]), each["dtype"]) for each in inputs["inputs"]}
        )
        return [each.decode() for each in outputs["label"].numpy()], outputs["probabilities"].numpy()

    return predict


if find_spec("mlserver"):
    from mlserver import MLModel
    from mlserver.types import InferenceResponse, ResponseOutput

    class Runtime(MLModel):
        async def load(self):
            self._predict = loaded(self.settings.parameters.uri)
            return True

        async def predict(self, payload):
            labels, chances = self._predict({each.name: each.data.root for each in payload.inputs}.get)
            outputs = [
                ResponseOutput(name="label", datatype="BYTES", shape=[len(labels)], data=labels),
                ResponseOutput(
                    name="probabilities", datatype="FP32", shape=chances.shape, data=np.ravel(chances).tolist()
                ),
            ]
            return InferenceResponse(model_name=self.name, outputs=outputs)

else:
    import kserve
    import uvicorn

    class Model(kserve.Model):
        def __init__(self, folder):
            super().__init__("model")
            self.folder, self.ready = folder, True

        async def predict(self, payload, headers=None):
            labels, chances = loaded(self.folder)(lambda name: [row[name] for row in payload["instances"]])
            return {
                "predictions": [{"label": a, "probabilities": b} for a, b in zip(labels, chances.tolist(), strict=True)]
            }

    class OnLoopback(uvicorn.Config):
        """KServe has no setting for its address."""

        def __init__(self, *arguments, **options):
            super().__init__(*arguments, **options | {"host": "127.0.0.1", "access_log": False})

    uvicorn.Config = OnLoopback
    if __name__ == "__main__":
        folder, port, workers = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
        server = kserve.ModelServer(port, workers=workers, enable_grpc=False, enable_latency_logging=False)
        server.start([Model(folder)])
