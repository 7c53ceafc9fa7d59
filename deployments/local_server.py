"""The Prefect server that `serve` starts when it is given none. A pipe ties it to `serve`."""

import errno
import gc
import http.client
import ipaddress
import os
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from phasegate.blueprints.problems import InputError, Problem
from phasegate.flows.settings import NO_TELEMETRY
from phasegate.tasks.state.stores import home

_LONGEST_START = 300.0


def check_binding(host: str, auth: str | None) -> None:
    try:
        private = ipaddress.ip_address(host).is_loopback
    except ValueError:
        private = host == "localhost"
    if not (private or auth):
        message = f"On '{host}', anyone who can reach the server could deploy."
        remedy = "Set PREFECT_API_AUTH_STRING=user:password, or leave out --host."
        raise InputError(Problem("--host", None, message, remedy))


def running_server() -> str | None:
    """The API of the server that a `serve` of this user has started, while it runs."""
    with suppress(OSError):
        url = _address_file().read_text()
        try:
            with FileLock(f"{_address_file()}.lock", timeout=0):
                return None
        except Timeout:
            return url
    return None


def _address_file() -> Path:
    return home() / "server-address"


@contextmanager
def local_server(host: str, port: int, auth: str | None, prefect_home: Path) -> Iterator[str]:
    """Yields the API's address."""
    check_binding(host, auth)
    prefect_home.mkdir(mode=0o700, parents=True, exist_ok=True)
    log = prefect_home / "phasegate-server.log"
    with _only_one(prefect_home):
        with _listen(host, port) as listener, log.open("w") as output:
            bound, port = listener.getsockname()[:2]
            near = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(bound, bound)
            origin = f"http://[{near}]:{port}" if ":" in near else f"http://{near}:{port}"
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(listener.fileno())],
                pass_fds=[listener.fileno()],
                env=_environment(origin, auth, prefect_home),
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                # Ctrl-C is for `serve`, whose runs still have their last states to report.
                start_new_session=True,
            )
        try:
            _await_health(process, near, port, log)
            with _advertised(f"{origin}/api"):
                yield f"{origin}/api"
        finally:
            try:
                process.communicate(timeout=60)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()


@contextmanager
def _only_one(prefect_home: Path) -> Iterator[None]:
    """Two servers on one database would each fire its automations."""
    lock = FileLock(prefect_home / "phasegate-serve.lock")
    try:
        lock.acquire(timeout=0)
    except Timeout:
        message = "Another `phasegate serve` runs a server on this database."
        remedy = f"Set PREFECT_API_URL={running_server() or 'its address'} to share that server."
        raise InputError(Problem(str(prefect_home), None, message, remedy)) from None
    try:
        yield
    finally:
        lock.release()


@contextmanager
def _advertised(url: str) -> Iterator[None]:
    _address_file().parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    lock = FileLock(f"{_address_file()}.lock")
    with suppress(Timeout):
        lock.acquire(timeout=2)
        _address_file().write_text(url)
    try:
        yield
    finally:
        lock.release()


def _listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=512)
    except OSError as error:
        remedy = "Choose another --host or --port."
        if error.errno == errno.EADDRINUSE:
            remedy = "Choose another --port, or set PREFECT_API_URL if that is a Prefect server."
        message = f"Cannot listen there: {os.strerror(error.errno or 0)}."
        raise InputError(Problem(f"{host}:{port}", None, message, remedy)) from None


def _environment(origin: str, auth: str | None, prefect_home: Path) -> dict[str, str]:
    usual = {
        "PREFECT_UI_API_URL": "/api",
        # By default the UI is unpacked among the installed packages, which may be read-only.
        "PREFECT_UI_STATIC_DIRECTORY": str(prefect_home / "ui"),
        "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
        # By default any web page that the user has open may call the API.
        "PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS": origin,
    }
    keys = ("PREFECT_SERVER_API_AUTH_STRING", "PREFECT_API_AUTH_STRING")
    return {**NO_TELEMETRY, **usual, **os.environ, **(dict.fromkeys(keys, auth) if auth else {})}


def _await_health(process: "subprocess.Popen[bytes]", host: str, port: int, log: Path) -> None:
    give_up_at = time.monotonic() + _LONGEST_START
    while process.poll() is None and time.monotonic() < give_up_at:
        connection = http.client.HTTPConnection(host, port, timeout=5)
        with suppress(OSError, http.client.HTTPException):
            connection.request("GET", "/api/health")
            if connection.getresponse().status == 200:
                connection.close()
                return
        connection.close()
        time.sleep(0.1)
    said = log.read_text(errors="replace").strip().rpartition("\n")[2]
    remedy = f"See {log}, or set PREFECT_HOME to an empty folder."
    raise InputError(Problem("Prefect", None, f"Its server did not start: {said}", remedy))


def _serve(descriptor: int) -> None:
    gc.disable()  # a start makes millions of objects that stay, and collecting them takes seconds
    import asyncio

    import uvicorn
    from prefect.server.api.server import create_app
    from prefect.settings import get_current_settings

    config = uvicorn.Config(
        create_app(final=True), log_level="warning", timeout_graceful_shutdown=2
    )
    server = uvicorn.Server(config)

    def follow_parent() -> None:
        os.read(0, 1)  # returns when `serve` closes the pipe, or dies
        server.should_exit = True

    async def run() -> None:
        # Commands start servers of their own on this database, and only one may migrate it.
        with FileLock(get_current_settings().home / "phasegate-start.lock"):
            serving = asyncio.create_task(server.serve([socket.socket(fileno=descriptor)]))
            while not (server.started or serving.done()):
                await asyncio.sleep(0.05)
        gc.freeze()
        gc.enable()
        threading.Thread(target=follow_parent, daemon=True).start()
        await serving

    asyncio.run(run())
    os._exit(0)


if __name__ == "__main__":
    _serve(int(sys.argv[1]))
