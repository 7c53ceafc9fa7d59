"""Relays on loopback that stand between phasegate and a Prefect server, and make trouble."""

import json
import threading
from contextlib import suppress
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx

_FINAL = ("COMPLETED", "FAILED", "CANCELLED", "CRASHED")
_PASSED_ON = ("authorization", "content-type", "x-prefect-api-version")
# Longer than a stopped run waits for its steps and its artifacts together.
_LONGEST_HOLD = 20.0


class Relay:
    """`meddle(method, path, body, send)` gives the reply. Calling `send` gets the server's."""

    def __init__(self, api_url, meddle):
        origin = api_url.removesuffix("/api")
        http = httpx.Client(base_url=origin, timeout=120, trust_env=False)

        class Handler(BaseHTTPRequestHandler):
            def pass_on(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                headers = {name: self.headers[name] for name in _PASSED_ON if name in self.headers}
                # Either side may have hung up. A client that is still there tries again.
                with suppress(OSError, httpx.TransportError):
                    send = partial(
                        http.request, self.command, self.path, headers=headers, content=body
                    )
                    reply = meddle(self.command, self.path, body, send)
                    self.send_response(reply.status_code)
                    self.send_header("Content-Length", str(len(reply.content)))
                    self.end_headers()
                    self.wfile.write(reply.content)

            do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = pass_on

            def log_message(self, *arguments):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}/api"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *error):
        self._server.shutdown()
        self._server.server_close()


class Overtaking(Relay):
    """Once `armed` is set, a request to enter Running is held until a final state has passed.

    A server on SQLite does that by chance when it is busy: writers get their turn in no order.
    """

    def __init__(self, api_url):
        super().__init__(api_url, self._forward)
        self.armed, self.holding, self._ended = (threading.Event() for _ in range(3))
        self._in_flight = threading.Lock()

    def __exit__(self, *error):
        """Returns once a held request has arrived."""
        with self._in_flight:
            super().__exit__(*error)

    def _forward(self, method, path, body, send):
        state = json.loads(body)["state"]["type"] if path.endswith("/set_state") else None
        if state == "RUNNING" and self.armed.is_set():
            with self._in_flight:
                self.holding.set()
                self._ended.wait(_LONGEST_HOLD)
                return send()
        reply = send()
        if state in _FINAL:
            self._ended.set()
        return reply
