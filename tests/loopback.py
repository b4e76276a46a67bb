"""A small JSON server on loopback, for standing in for a platform's API."""

import ipaddress
import json
import ssl
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit


class Query(dict):
    """A request's query, with its `headers`."""


@dataclass
class Reply:
    """An answer with a status or headers of its own."""

    status: int
    content: object = b""
    headers: dict = field(default_factory=dict)


@contextmanager
def json_server(answer, certificate=None, needs=None):
    """`answer(method, path, query, body)` gives JSON data, bytes, a Reply, or None for 404. Yields the server's URL.

    A request without the headers that it `needs` gets a sign-in page.
    """

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"  # or boto3 waits a second for each upload's 100 Continue

        def respond(self):
            url, body = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length") or 0))
            query = Query(parse_qsl(url.query))
            query.headers = self.headers
            found = answer(
                self.command,
                unquote(url.path),
                query,
                json.loads(body) if body[:1] == b"{" else body,
            )
            if any(self.headers[name] != value for name, value in (needs or {}).items()):
                found = b"<html>Sign in</html>"
            missing = {"code": 5, "message": "not found", "error": {"code": "NotFound", "message": "not found"}}
            reply = found if isinstance(found, Reply) else Reply(404, missing) if found is None else Reply(200, found)
            content = reply.content if isinstance(reply.content, bytes) else json.dumps(reply.content).encode()
            self.send_response(reply.status)
            usual = {"Content-Type": "application/json", "Content-Length": str(len(content)), "Connection": "close"}
            for name, value in (usual | reply.headers).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content)

        do_HEAD = do_GET = do_POST = do_PUT = do_DELETE = respond

        def log_message(self, *_):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 128  # or a client with many threads waits a second for each refused connection

    with Server(("127.0.0.1", 0), Handler) as server:
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        try:
            yield f"{'https' if certificate else 'http'}://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def self_signed(path, address="127.0.0.1", host="localhost"):
    """One file with a key and its certificate."""
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import rsa

    key = rsa.generate_private_key(65537, 2048)
    name = x509.Name.from_rfc4514_string(f"CN={host}")  # a bundle can hold only one certificate of each name
    now = datetime.now(UTC)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
    addresses = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(address)), x509.DNSName(host)])
    certificate = builder.add_extension(addresses, critical=False).sign(key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    secret = key.private_bytes(pem, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption())
    Path(path).write_bytes(secret + certificate.public_bytes(pem))
    return str(Path(path).absolute())
