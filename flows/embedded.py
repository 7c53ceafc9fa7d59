"""Prefect's embedded server, for one command.

Prefect's own launcher starts it only when the flow is called, and leaves it running if the
command is killed. This one starts it while the plan is made, and ties it to the command by a pipe.
"""

import http.client
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress

from phasegate.blueprints.problems import InputError, Problem
from phasegate.tasks.waiting import Stop

_SERVER = "phasegate.flows.embedded_server"
_LONGEST_START = 180.0


class EmbeddedServer:
    def __init__(self) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 - closed by close()
        with socket.create_server(("127.0.0.1", 0), backlog=512) as listener:
            self._port = listener.getsockname()[1]
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", _SERVER, str(listener.fileno())],
                pass_fds=[listener.fileno()],
                stdin=subprocess.PIPE,
                stdout=self._log,
                stderr=self._log,
                # Ctrl-C is for the command, which still has its last states to report.
                start_new_session=True,
            )

    def url_when_ready(self, stop: Stop) -> str:
        give_up_at = time.monotonic() + _LONGEST_START
        while self._process.poll() is None and time.monotonic() < give_up_at:
            stop.check()
            connection = http.client.HTTPConnection("127.0.0.1", self._port, timeout=1)
            with suppress(OSError, http.client.HTTPException):
                connection.request("GET", "/api/health")
                if connection.getresponse().status == 200:
                    connection.close()
                    return f"http://127.0.0.1:{self._port}/api"
            connection.close()
            stop.sleep(0.02)
        self._log.seek(0)
        said = self._log.read().decode(errors="replace").strip().rpartition("\n")[2]
        remedy = "Set PREFECT_HOME to an empty folder, or PREFECT_API_URL to a running server."
        raise InputError(Problem("Prefect", None, f"Its server did not start: {said}", remedy))

    def close(self) -> None:
        assert self._process.stdin
        self._process.stdin.close()
        try:
            self._process.wait(60)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        self._log.close()
