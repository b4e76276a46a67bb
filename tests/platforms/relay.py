"""A loopback relay in front of a test's own server, which counts bytes and can break off."""

import select
import socket
import socketserver
import threading
from contextlib import contextmanager, suppress


class Relay(socketserver.ThreadingTCPServer):
    daemon_threads = True
    carried = 0
    broken = False


@contextmanager
def relay_to(port, break_after=float("inf"), recovers=False, refuse=None, listen_on=0, opening=lambda make: make()):
    """After `break_after` bytes it drops one connection if it `recovers`, else all for good.
    A request that holds `refuse` is answered as S3 answers an account without S3 Select.
    `opening` may make the listening socket in another network namespace."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)) as server:
                while recovers or not relay.broken:
                    (source, *_), _, _ = select.select([self.request, server], [], [])
                    if not (piece := source.recv(65_536)):
                        return
                    if refuse and refuse in piece:
                        body = b"<Error><Code>MethodNotAllowed</Code><Message>Not allowed</Message></Error>"
                        head = b"HTTP/1.1 405 No\r\nConnection: close\r\nContent-Length: %d\r\n\r\n" % len(body)
                        self.request.sendall(head + body)
                        while self.request.recv(65_536):
                            pass
                        return
                    relay.carried += len(piece)
                    if relay.carried > break_after and not relay.broken:
                        relay.broken = True
                        return
                    (server if source is self.request else self.request).sendall(piece)

    with opening(lambda: Relay(("127.0.0.1", listen_on), Handler)) as relay:
        relay.port = relay.server_address[1]
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        try:
            yield relay
        finally:
            relay.shutdown()
