"""The server: starting it, stopping it, and its routes."""

import gc
import math
import socket
import threading
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import uvicorn
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from starlette.applications import Starlette
from starlette.convertors import StringConvertor, register_url_convertor
from starlette.exceptions import HTTPException
from starlette.requests import Request as HttpRequest
from starlette.responses import Response
from starlette.routing import Route

from headrace import __version__, events
from headrace.errors import HeadraceError, shorten
from headrace.serving import open_inference, sagemaker, tf_serving
from headrace.serving.calls import Refused, json_reply
from headrace.serving.limits import Connection, Connections, Limits
from headrace.serving.metrics import Metrics
from headrace.serving.predictions import Predictions, ReadCall, collect_or_print, error_reply
from headrace.serving.versions import Served, Versions

_SHUTDOWN_SECONDS = 25
_Handler = Callable[[HttpRequest], Awaitable[Response]]


class Server:
    """Serves a model, or a registry's live version. It takes its port before it loads the model, to fail at once.

    Attributes:
        address: Its URL, with the port that it got.
    """

    def __init__(self, location: str, host: str, port: int, name: str, limits: Limits, poll_seconds: float) -> None:
        metrics = Metrics()
        self._name = name
        self._poll_seconds = poll_seconds
        in_batch_transform = sagemaker.in_batch_transform()
        if in_batch_transform:
            limits = sagemaker.with_room_for_payloads(limits)
        self._versions = Versions(location, metrics, in_batch_transform)
        self._listener = _bind(host, port)
        host_in_url = f"[{host}]" if ":" in host else host
        self.address = f"http://{host_in_url}:{self._listener.getsockname()[1]}"
        config = uvicorn.Config(
            _Routes(name, self._versions, limits, metrics).app(),
            loop="uvloop",
            http=partial(Connection, Connections(limits)),  # type: ignore[arg-type]
            ws="none",
            lifespan="off",
            log_config=None,  # its own would close every other library's handlers
            log_level="warning",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=math.ceil(limits.idle_seconds),
            timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
        )
        self._uvicorn = uvicorn.Server(config)

    def run(self) -> None:
        """Load the model and serve until `stop`, SIGTERM or SIGINT. The requests under way are still answered."""
        stopped = threading.Event()
        follower = threading.Thread(target=self._versions.follow, args=(self._poll_seconds, stopped))
        with self._listener, events.sending_to(collect_or_print):
            device = _start_tensorflow()
            self._versions.load_first()
            self._listener.listen(self._uvicorn.config.backlog)
            which = f"version {self._versions.current.version} of " if self._versions.current else ""
            events.note(f"Serving {which}'{self._name}' on the {device} at {self.address}")
            follower.start()
            try:
                self._uvicorn.run([self._listener])
            finally:
                stopped.set()
                follower.join()

    def stop(self) -> None:
        """Make `run` return, from another thread."""
        self._uvicorn.should_exit = True


def _bind(host: str, port: int) -> socket.socket:
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((host, port))
    except OSError as error:
        listener.close()
        raise HeadraceError(f"cannot listen on {host}, port {port}: {error.strerror}.") from None
    return listener


def _start_tensorflow() -> str:
    """Import TensorFlow, and return the kind of device that the model will run on."""
    import tensorflow as tf

    from headrace.training.devices import share_gpu_memory

    share_gpu_memory()
    gc.freeze()  # or each full collection would walk the libraries' objects, and stall every request
    return "GPU" if tf.config.list_physical_devices("GPU") else "CPU"


class _ModelName(StringConvertor):
    """In TensorFlow Serving's paths, a colon ends the model's name."""

    regex = "[^/:]+"


class _Digits(StringConvertor):
    """A version's number, which stays text, since it may be of any length."""

    regex = "[0-9]+"


register_url_convertor("model_name", _ModelName())
register_url_convertor("digits", _Digits())


class _Routes:
    """Every path of the server, and what answers it."""

    def __init__(self, name: str, versions: Versions, limits: Limits, metrics: Metrics) -> None:
        self._name = name
        self._versions = versions
        self._limits = limits
        self._metrics = metrics
        self._predictions = Predictions(limits, metrics)

    def app(self) -> Starlette:
        """Make the application that uvicorn serves."""
        # They are matched in order, so those for predictions come early.
        routes = [
            Route("/invocations", self._predict("sagemaker", _invocations_reader()), methods=["POST"]),
            *self._model_routes("/v1/models/{name:model_name}", "/v2/models/{name}"),
            *self._model_routes(
                "/v1/models/{name:model_name}/versions/{version:digits}", "/v2/models/{name}/versions/{version}"
            ),
            Route("/ping", self._ready, methods=["GET", "POST"]),
            Route("/execution-parameters", self._execution_parameters),
            Route("/metrics", self._scrape),
            Route("/", _always({"status": "alive"})),
            Route("/v2", _always({"name": "headrace", "version": __version__, "extensions": ["binary_tensor_data"]})),
            Route("/v2/health/live", _always({"live": True})),
            Route("/v2/health/ready", self._ready),
            Route("/v1/models", _always({"models": [self._name]})),
            Route("/v2/models", _always({"models": [self._name]})),
        ]
        return Starlette(routes=routes, exception_handlers={HeadraceError: self._refuse, HTTPException: self._refuse})

    def _model_routes(self, v1: str, v2: str) -> list[Route]:
        """Make the routes below a model's two paths: TensorFlow Serving's, and the Open Inference Protocol's."""
        read_infer = partial(open_inference.read_call, self._name)
        return [
            Route(f"{v1}:predict", self._predict("v1", tf_serving.read_call), methods=["POST"]),
            Route(f"{v2}/infer", self._predict("v2", read_infer), methods=["POST"]),
            Route(v1, self._ready),
            Route(f"{v1}/metadata", self._v1_metadata),
            Route(v2, self._v2_metadata),
            Route(f"{v2}/ready", self._ready),
        ]

    def _predict(self, protocol: str, read: ReadCall) -> _Handler:
        return partial(self._predictions.respond, protocol=protocol, read=read, find=self._served)

    def _served_if_any(self, http: HttpRequest) -> Served | None:
        """Return the version that answers now. Refuse a path that names another model or version."""
        served = self._versions.current
        name = http.path_params.get("name", self._name)
        if name != self._name:
            raise Refused(404, f"there is no model '{shorten(name)}' here. This one is '{self._name}'.")
        version = http.path_params.get("version")
        if served and version is not None and version.lstrip("0") != served.version.lstrip("0"):
            raise Refused(404, f"version {shorten(version)} is not served. Version {served.version} is.")
        return served

    def _served(self, http: HttpRequest) -> Served:
        served = self._served_if_any(http)
        if not served:
            raise Refused(503, "the registry holds no version yet.")
        return served

    async def _ready(self, http: HttpRequest) -> Response:
        served = self._served_if_any(http)
        return json_reply(tf_serving.status(self._name, served), 200 if served else 503)

    async def _v1_metadata(self, http: HttpRequest) -> Response:
        return json_reply(tf_serving.metadata(self._name, self._served(http)))

    async def _v2_metadata(self, http: HttpRequest) -> Response:
        return json_reply(open_inference.metadata(self._name, self._served(http)))

    async def _execution_parameters(self, http: HttpRequest) -> Response:
        return json_reply(sagemaker.execution_parameters(self._served(http), self._limits))

    async def _scrape(self, http: HttpRequest) -> Response:
        return Response(generate_latest(self._metrics.registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    async def _refuse(self, http: HttpRequest, error: Exception) -> Response:
        if isinstance(error, HTTPException):
            name = self._name
            hint = f"For predictions, POST to /v1/models/{name}:predict, /v2/models/{name}/infer or /invocations."
            # TensorFlow Serving takes any other path or method of its own for a malformed request.
            status = 400 if http.scope["path"].startswith("/v1/") else error.status_code
            error = Refused(status, f"{error.detail}. {hint}")
        return error_reply(error)


def _invocations_reader() -> ReadCall:
    if sagemaker.in_batch_transform():
        return sagemaker.BatchTransform().read_call
    return sagemaker.read_call


def _always(content: Any) -> _Handler:
    """Return a handler that answers every request with the same JSON."""

    async def respond(http: HttpRequest) -> Response:
        return json_reply(content)

    return respond
