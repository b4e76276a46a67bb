"""The server's paths."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from headrace import __version__
from headrace.errors import HeadraceError, shorten
from headrace.serving import instances, open_inference
from headrace.serving.calls import Refused, json_reply
from headrace.serving.metrics import Metrics
from headrace.serving.predictions import Predictions, ReadCall, error_reply
from headrace.serving.versions import Served, Versions

Endpoint = Callable[[Request], Awaitable[Response]]


def make_app(name: str, versions: Versions, predictions: Predictions, metrics: Metrics) -> Starlette:
    def named(http: Request) -> Served | None:
        served, asked = versions.current, http.path_params
        if asked.get("name", name) != name:
            raise Refused(404, f"there is no model '{shorten(asked['name'])}' here. This one is '{name}'.")
        if served and asked.get("version", served.version) != served.version:
            raise Refused(404, f"version {shorten(asked['version'])} is not served. Version {served.version} is.")
        return served

    def find(http: Request) -> Served:
        if not (served := named(http)):
            raise Refused(503, "the registry holds no version yet.")
        return served

    def predict(protocol: str, read: ReadCall) -> Endpoint:
        return partial(predictions.respond, protocol=protocol, read=read, find=find)

    def describe(content: Callable[[Request], Any]) -> Endpoint:
        async def respond(http: Request) -> Response:
            return json_reply(content(http))

        return respond

    async def ready(http: Request) -> Response:
        served = named(http)
        return json_reply(instances.status(name, served), 200 if served else 503)

    async def scrape(http: Request) -> Response:
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    routes = [Route("/invocations", predict("sagemaker", instances.read_call), methods=["POST"])]
    for model in ("/models/{name}", "/models/{name}/versions/{version}"):
        routes += [
            Route(f"/v1{model}:predict", predict("v1", instances.read_call), methods=["POST"]),
            Route(f"/v2{model}/infer", predict("v2", partial(open_inference.read_call, name)), methods=["POST"]),
            Route(f"/v1{model}", ready),
            Route(f"/v1{model}/metadata", describe(lambda http: instances.metadata(name, find(http)))),
            Route(f"/v2{model}", describe(lambda http: open_inference.metadata(name, find(http)))),
            Route(f"/v2{model}/ready", ready),
        ]
    server = {"name": "headrace", "version": __version__, "extensions": ["binary_tensor_data"]}
    routes += [
        Route("/ping", ready, methods=["GET", "POST"]),
        Route("/metrics", scrape),
        Route("/", describe(lambda _: {"status": "alive"})),
        Route("/v2", describe(lambda _: server)),
        Route("/v2/health/live", describe(lambda _: {"live": True})),
        Route("/v2/health/ready", ready),
        *(Route(path, describe(lambda _: {"models": [name]})) for path in ("/v1/models", "/v2/models")),
    ]

    async def refuse(http: Request, error: Exception) -> Response:
        if isinstance(error, HTTPException):
            hint = f"For predictions, POST to /v1/models/{name}:predict, /v2/models/{name}/infer or /invocations."
            error = Refused(error.status_code, f"{error.detail}. {hint}")
        return error_reply(error)

    return Starlette(routes=routes, exception_handlers={HeadraceError: refuse, HTTPException: refuse})
