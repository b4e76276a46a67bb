import json
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest
from helpers import cli, write
from loopback import json_server, self_signed

from headrace import HeadraceError, Pipeline
from headrace.components import notify

SECRET = "T0/B0/s3cr3t"
MARKUP = "<!channel> <http://127.0.0.1/a|click> & [a](b) *ü*"


@pytest.fixture(autouse=True)
def pauses(monkeypatch):
    found = []
    monkeypatch.setattr(time, "sleep", found.append)
    return found


@contextmanager
def webhook(*answers):
    """Each answer is a status with headers and a body, or None to drop the connection. Then it answers 204."""
    waiting, hook = list(answers), SimpleNamespace(paths=[], bodies=[])

    class Handler(BaseHTTPRequestHandler):
        def respond(self):
            hook.paths.append(self.path)
            if self.headers["Content-Type"] == "application/json":
                hook.bodies.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            if answer := waiting.pop(0) if waiting else (204, {}, ""):
                self.send_response(answer[0])
                for name, value in answer[1].items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(answer[2].encode())

        do_POST = do_GET = respond

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        hook.url = f"http://127.0.0.1:{server.server_port}/{SECRET}"
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        try:
            yield hook
        finally:
            server.shutdown()


def test_each_format_sends_text_as_text():
    fields = {"error": MARKUP, "step": "", "rows": 0}
    with webhook() as hook:
        for format in ("json", "slack", "teams"):
            notify("a <b>", hook.url, format=format, fields=fields)
    plain, slack, teams = hook.bodies
    assert plain == {"message": "a <b>", **fields}
    escaped = "&lt;!channel&gt; &lt;http://127.0.0.1/a|click&gt; &amp; [a](b) *ü*"
    assert (slack["text"], slack["mrkdwn"]) == (f"a &lt;b&gt;\nerror: {escaped}\nrows: 0", False)
    runs = [run for block in teams["attachments"][0]["content"]["body"] for run in block["inlines"]]
    assert runs == [{"type": "TextRun", "text": text} for text in ("a <b>", f"error: {MARKUP}", "rows: 0")]


def test_what_may_pass_is_tried_again_after_the_pause_that_the_server_asks_for(pauses):
    with webhook(None, (429, {"Retry-After": "7"}, ""), (503, {"Retry-After": "9999"}, "")) as hook:
        notify("hello", hook.url)
    assert hook.bodies == [{"message": "hello"}] * 4
    assert pauses == [0.5, 7, 30]


@pytest.mark.parametrize(
    ("answer", "requests", "message"),
    [
        ((500, {}, SECRET), 4, "answered 500"),
        (None, 4, "cannot reach the webhook"),
        ((404, {}, f"Cannot POST /{SECRET}"), 1, r"answered 404\.$"),
        ((410, {}, "channel_is_archived"), 1, r"410 \(channel_is_archived\)"),
        *(((status, {"Location": f"/{SECRET}/b"}, ""), 1, "a redirect") for status in (301, 302, 307)),
    ],
)
def test_a_failure_names_the_host_and_not_the_path(answer, requests, message):
    with webhook(*[answer] * 9) as hook, pytest.raises(HeadraceError, match=message) as caught:
        notify("hello", hook.url)
    assert hook.paths == [f"/{SECRET}"] * requests
    assert "127.0.0.1" in str(caught.value) and "s3cr3t" not in str(caught.value)


def test_a_certificate_is_checked(monkeypatch):
    certificate = self_signed("server.pem")
    with json_server(lambda *_: {}, certificate) as url:
        with pytest.raises(HeadraceError, match=r"certificate of 127\.0\.0\.1:\d+ is not trusted"):
            notify("hello", url)
        monkeypatch.setenv("SSL_CERT_FILE", certificate)
        notify("hello", url)


@pytest.mark.parametrize(
    ("address", "message"),
    [
        (f"file:///{SECRET}", "starts with https://"),
        (f"127.0.0.1/{SECRET}", "starts with https://"),
        ("http://127.0.0.1:s3cr3t/", "starts with https://"),
        ("http://me:s3cr3t@127.0.0.1:9/", "a password"),
        (f"http://127.0.0.1:9/{SECRET} b", "percent-encoded"),
    ],
)
def test_a_faulty_address_is_refused_and_not_repeated(address, message, monkeypatch):
    monkeypatch.setenv("HOOK", address)
    with pytest.raises(HeadraceError, match=f"the variable HOOK .*{message}") as at_run:
        notify("hello", url_variable="HOOK")
    step = {"use": "notify", "with": {"message": "a", "url": address, "url_variable": address}}
    with pytest.raises(HeadraceError, match=f"(?s){message}.*the name of an environment variable") as at_check:
        Pipeline.load(write("p.yaml", json.dumps({"steps": {"tell": step}}))).check()
    assert "s3cr3t" not in f"{at_run.value}{at_check.value}"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "as `url` or as `url_variable`"),
        ({"url_variable": "UNSET_ONE"}, "UNSET_ONE is empty or not set"),
        ({"url": "http://127.0.0.1:9", "fields": {"message": 1}}, "cannot be named 'message'"),
    ],
)
def test_faulty_settings_are_explained(settings, message):
    with pytest.raises(HeadraceError, match=message):
        notify("hello", **settings)


@pytest.mark.slow
def test_on_exit_tells_of_each_failed_run_and_the_address_is_not_recorded(monkeypatch):
    pipeline = """
        steps:
          query: {use: query_table, with: {database: "sqlite://", sql: SELECT * FROM absent}}
        on_exit:
          use: notify
          with:
            message: "The run ${run.status}."
            url_variable: HOOK
            fields: {step: $run.failed_step, error: $run.error}
          secrets: {HOOK: alerts/url}
    """
    with webhook() as hook:
        monkeypatch.setenv("HOOK", hook.url + "\n")
        said = "".join(cli("run", write("p.yaml", pipeline), code=1).stderr for _ in range(2))
    error = "the query failed: no such table: absent"
    assert hook.bodies == [{"message": "The run failed.", "step": "query", "error": error}] * 2
    said += "".join(path.read_text("latin-1") for path in Path().rglob("*") if path.is_file())
    assert "s3cr3t" not in said
