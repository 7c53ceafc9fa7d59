"""Prefect's embedded server, for one command.

Prefect's own launcher starts it only when the flow is called, and leaves it running if the
command is killed. This one starts it while the plan is made, and ties it to the command by a pipe.
"""

import http.client
import os
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress

from phasegate.blueprints.problems import InputError, Problem
from phasegate.tasks.waiting import Stop

_LONGEST_START = 180.0


class EmbeddedServer:
    def __init__(self) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 - closed by close()
        with socket.create_server(("127.0.0.1", 0), backlog=512) as listener:
            self._port = listener.getsockname()[1]
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(listener.fileno())],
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


def _serve(descriptor: int) -> None:
    stop_serving = [lambda: os._exit(0)]

    def follow_parent() -> None:
        os.read(0, 1)  # returns when the command closes the pipe, or dies
        stop_serving[0]()

    threading.Thread(target=follow_parent, daemon=True).start()

    from prefect.settings import get_current_settings

    settings = get_current_settings()
    if settings.api.url:
        return  # a Prefect profile names a server

    import asyncio

    import uvicorn
    from filelock import FileLock
    from prefect.server.api.server import create_app

    app = create_app(ephemeral=True)
    server = uvicorn.Server(uvicorn.Config(app, log_level="error", timeout_graceful_shutdown=2))
    settings.home.mkdir(parents=True, exist_ok=True)

    async def run() -> None:
        # Two first starts would both migrate the database, and one cut short would damage it.
        with FileLock(settings.home / "phasegate-start.lock"):
            stop_serving[0] = lambda: setattr(server, "should_exit", True)  # type: ignore[assignment,return-value]
            serving = asyncio.create_task(server.serve([socket.socket(fileno=descriptor)]))
            while not (server.started or serving.done()):
                await asyncio.sleep(0.02)
        await serving

    asyncio.run(run())
    os._exit(0)


if __name__ == "__main__":
    _serve(int(sys.argv[1]))
