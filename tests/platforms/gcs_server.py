"""gcp-storage-emulator on loopback, behind a front that does what it leaves out.

The front enforces ifGenerationMatch and cuts listings into pages. Under /refusing it denies everything.
"""

import json
import threading
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, quote, urlsplit

PAGE = 3


def fault(status, message):
    body = json.dumps({"error": {"code": status, "message": message}}).encode()
    return status, {"Content-Type": "application/json"}, body


@contextmanager
def front_of(port):
    """Yields its server. The statuses in its `faults` are the answers to the next requests."""
    lock = threading.Lock()

    def ask(method, path, body=None, headers=()):
        with closing(HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
            connection.request(method, path, body, dict(headers))
            answer = connection.getresponse()
            return answer.status, dict(answer.getheaders()), answer.read()

    def generation(path, query, body):
        if path.startswith("/upload/"):  # the name is in the first part of the body
            name = query.get("name") or json.loads(body.split(b"\r\n")[3])["name"]
            path = f"{path}/{quote(name, safe='')}"
        status, _, found = ask("GET", path[path.index("/storage/v1/") :])
        return json.loads(found)["generation"] if status == 200 else "0"

    def answer(method, target, headers, body):
        path, query = urlsplit(target).path, dict(parse_qsl(urlsplit(target).query))
        if path.startswith("/refusing"):
            return fault(403, "Anonymous caller does not have storage.objects.get access.")
        if server.faults:
            return fault(server.faults.pop(0), "Try again.")
        if "ifGenerationMatch" in query and (now := generation(path, query, body)) != query["ifGenerationMatch"]:
            return fault(404, "No such object.") if now == "0" else fault(412, "A pre-condition did not hold.")
        status, headers, content = ask(method, target, body, headers)
        if (method, status) == ("GET", 200) and path.endswith("/o"):
            items = sorted(json.loads(content)["items"], key=lambda each: each["name"])
            items = [each for each in items if each["name"] > query.get("pageToken", "")]
            more = {"nextPageToken": items[PAGE - 1]["name"]} if len(items) > PAGE else {}
            content = json.dumps({"items": items[:PAGE], **more}).encode()
        return status, headers, content

    class Handler(BaseHTTPRequestHandler):
        def respond(self):
            length = int(self.headers.get("Content-Length") or 0)
            if len(body := self.rfile.read(length)) < length:
                return
            with lock:
                status, headers, content = answer(self.command, self.path, self.headers, body)
            self.send_response_only(status)
            for name, value in {**headers, "Content-Length": len(content)}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content)

        do_GET = do_POST = do_PUT = do_DELETE = respond

    class Server(ThreadingHTTPServer):
        request_queue_size = 64
        faults = []

        def handle_error(self, *_):
            """Tests break connections."""

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
