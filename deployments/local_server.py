"""The Prefect server that `serve` starts when it is given none."""

import errno
import ipaddress
import os
import socket
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from phasegate.blueprints.problems import InputError, Problem
from phasegate.flows.hosting.server import Server
from phasegate.flows.hosting.settings import NO_TELEMETRY
from phasegate.tasks.control.waits import Stop
from phasegate.tasks.state.stores import home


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
    """The API address of the server that this user's `phasegate serve` is running, if any."""
    with suppress(OSError):
        url = _address_file().read_text()
        # The file outlives its server. The lock is held only while the server runs.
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
    with _database_lock(prefect_home):
        listener = _listen(host, port)
        log = (prefect_home / "phasegate-server.log").open("w+b")
        with closing(
            Server("persistent", listener, log, _environment(auth, prefect_home))
        ) as server:
            url = server.url_when_ready(Stop())
            with _address_record(url):
                yield url


@contextmanager
def _database_lock(prefect_home: Path) -> Iterator[None]:
    """Allow one server for each database, since two would both fire every automation."""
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
def _address_record(url: str) -> Iterator[None]:
    """Record the address for `running_server`, unless another server has recorded its own."""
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


def _environment(auth: str | None, prefect_home: Path) -> dict[str, str]:
    defaults = {
        "PREFECT_UI_API_URL": "/api",
        # By default the UI is unpacked among the installed packages, which may be read-only.
        "PREFECT_UI_STATIC_DIRECTORY": str(prefect_home / "ui"),
        "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
    }
    environment = {**NO_TELEMETRY, **defaults, **os.environ}
    if auth:
        environment["PREFECT_SERVER_API_AUTH_STRING"] = auth
        environment["PREFECT_API_AUTH_STRING"] = auth
    return environment
