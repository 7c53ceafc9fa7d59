"""A relay on loopback that lets a flow run's last state overtake an earlier change of state.

A server on SQLite does that by chance when it is busy: writers get their turn in no order.
"""

import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx

_FINAL = ("COMPLETED", "FAILED", "CANCELLED", "CRASHED")
_PASSED_ON = ("authorization", "content-type", "x-prefect-api-version")
# Longer than a stopped run waits for its steps and its artifacts together.
_LONGEST_HOLD = 20.0


class Overtaking:
    """Once `armed` is set, a request to enter Running is held until a final state has passed."""

    def __init__(self, api_url):
        self.armed, self.holding, self._ended = (threading.Event() for _ in range(3))
        self._in_flight = threading.Lock()
        origin = api_url.removesuffix("/api")
        self._http = httpx.Client(base_url=origin, timeout=120, trust_env=False)
        relay = self

        class Handler(BaseHTTPRequestHandler):
            def pass_on(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                headers = {name: self.headers[name] for name in _PASSED_ON if name in self.headers}
                # Either side may have hung up. A client that is still there tries again.
                with suppress(OSError, httpx.TransportError):
                    reply = relay._forward(self.command, self.path, headers, body)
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
        """Returns once a held request has arrived."""
        with self._in_flight:
            self._server.shutdown()
            self._server.server_close()

    def _forward(self, method, path, headers, body):
        def send():
            return self._http.request(method, path, headers=headers, content=body)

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
