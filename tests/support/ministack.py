"""MiniStack, an emulator that we did not write, as a second opinion. See .ci/tools/ministack."""

import urllib.request
from contextlib import contextmanager

import boto3

from support.servers import free_port, serving
from support.site import Site
from support.tools import tool


@contextmanager
def ministack_at(folder):
    """Yields its address."""
    program = tool("ministack")
    port = free_port()
    # By default it listens on every interface, and on further ports.
    confined = {
        "BIND_HOST": "127.0.0.1",
        "MINISTACK_HOST": "127.0.0.1",
        "GATEWAY_PORT": str(port),
        "SFTP_ENABLED": "0",
        "IOT_MTLS_ENABLED": "0",
        "TMPDIR": str(folder),
    }
    url = f"http://127.0.0.1:{port}"
    with serving([program], f"{url}/_ministack/health", folder / "ministack.log", **confined):
        yield url


class _Peer:
    """As much of a Sandbox as MiniStack can be: it has no call log and no timeline."""

    def __init__(self, url):
        self.url = url
        self._clients = {}

    def __enter__(self):
        reset = urllib.request.Request(f"{self.url}/_ministack/reset", method="POST")
        urllib.request.urlopen(reset).close()

    def __exit__(self, *error):
        pass

    def client(self, service):
        if service not in self._clients:
            self._clients[service] = boto3.client(service, "us-east-1", endpoint_url=self.url)
        return self._clients[service]

    def environment(self):
        return {"AWS_ENDPOINT_URL": self.url}


def site_on_ministack(folder, url):
    return Site(folder, box=_Peer(url))
