"""Prefect servers that phasegate starts: the embedded one of a command, and that of `serve`.

Prefect's own launcher starts a server only when the flow is called, and leaves it running if the
command is killed. These start at once, and a pipe ties each to its command.
"""

import http.client
import socket
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from typing import IO, Literal

from phasegate.blueprints.problems import InputError, Problem
from phasegate.runtime import clock
from phasegate.tasks.control.waits import Stop

_LONGEST_START = 300.0


def _origin_of(listener: socket.socket) -> str:
    """The URL at which this machine reaches a listening socket. A wildcard becomes loopback."""
    bound, port = listener.getsockname()[:2]
    near = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(bound, bound)
    return f"http://[{near}]:{port}" if ":" in near else f"http://{near}:{port}"


class Server:
    """A Prefect server in a child process.

    It closes `listener` and `log` itself. `log` must be readable, so that a failed start can be
    explained from its last line.
    """

    def __init__(
        self,
        kind: Literal["embedded", "persistent"],
        listener: socket.socket,
        log: IO[bytes],
        environment: Mapping[str, str] | None = None,
    ) -> None:
        self._origin, self._log = _origin_of(listener), log
        with listener:
            program = [sys.executable, "-P", "-m", "phasegate.flows.hosting.server_main"]
            self._process = subprocess.Popen(
                [*program, kind, str(listener.fileno()), self._origin],
                pass_fds=[listener.fileno()],
                env=environment,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                # Ctrl-C is for the command, whose runs still have their last states to report.
                start_new_session=True,
            )

    def url_when_ready(self, stop: Stop) -> str:
        give_up_at = clock.monotonic() + _LONGEST_START
        while self._process.poll() is None and clock.monotonic() < give_up_at:
            connection = http.client.HTTPConnection(self._origin.removeprefix("http://"), timeout=1)
            with suppress(OSError, http.client.HTTPException):
                connection.request("GET", "/api/health")
                if connection.getresponse().status == 200:
                    connection.close()
                    return f"{self._origin}/api"
            connection.close()
            stop.sleep(0.02)
        self._log.seek(0)
        said = self._log.read().decode(errors="replace").strip().rpartition("\n")[2]
        remedy = "Set PREFECT_HOME to an empty folder, or PREFECT_API_URL to a running server."
        raise InputError(Problem("Prefect", None, f"Its server did not start: {said}", remedy))

    def close(self) -> None:
        try:
            self._process.communicate(timeout=60)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        self._log.close()


def embedded_server() -> Server:
    listener = socket.create_server(("127.0.0.1", 0), backlog=512)
    return Server("embedded", listener, tempfile.TemporaryFile())
