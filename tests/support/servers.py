"""Real servers, on loopback, for the tests that need them."""

import os
import socket
import subprocess
import sys
import urllib.request
from contextlib import contextmanager
from pathlib import Path

from support.site import eventually


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def answers(url):
    try:
        with urllib.request.urlopen(url, timeout=2) as reply:
            return reply.status == 200
    except OSError:
        return False


@contextmanager
def serving(arguments, health_url, log, **environment):
    with open(log, "w") as output:
        process = subprocess.Popen(
            arguments, env=os.environ | environment, stdout=output, stderr=output, cwd=log.parent
        )
    try:
        eventually(lambda: process.poll() is not None or answers(health_url), seconds=240)
        assert process.poll() is None, log.read_text()
        yield process
    finally:
        process.terminate()
        try:
            process.wait(20)
        except subprocess.TimeoutExpired:
            process.kill()


@contextmanager
def prefect_server_at(home, **environment):
    """Yields the API's address."""
    port = free_port()
    url = f"http://127.0.0.1:{port}/api"
    prefect = str(Path(sys.executable).with_name("prefect"))
    arguments = [prefect, "server", "start", "--host", "127.0.0.1", "--port", str(port), "--no-ui"]
    environment |= {"PREFECT_HOME": str(home), "PREFECT_API_URL": url}
    with serving(arguments, f"{url}/health", home / "server.log", **environment):
        yield url
