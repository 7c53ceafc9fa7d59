"""Serves a sandbox on loopback, from one thread of this process."""

import asyncio
import os
import socket
from collections.abc import Callable
from functools import cache
from typing import Any, Self

import botocore.session
from botocore.config import Config

from phasegate.runtime.event_loops import cancel_other_tasks
from phasegate.runtime.threads import new_module_lock, start_thread
from phasegate.sandbox.cloud import Cloud
from phasegate.sandbox.connection import Connection
from phasegate.sandbox.controls import Controls
from phasegate.sandbox.dispatcher import OBSERVER
from phasegate.sandbox.front import Front
from phasegate.sandbox.moto_backend import MotoBackend, new_account
from phasegate.sandbox.scenario import Scenario

_SESSION_LOCK = new_module_lock()


@cache
def _session() -> Any:
    """A session that ignores the user's profiles. It is shared, since it caches service models."""
    nowhere = (None, None, os.devnull, None)
    unset = (None, None, None, None)
    return botocore.session.Session(
        {"profile": unset, "config_file": nowhere, "credentials_file": nowhere}
    )


class Sandbox(Controls):
    """`with Sandbox(scenario) as box:` serves AWS's APIs at `box.url`."""

    def __init__(self, scenario: Scenario | None = None, port: int = 0) -> None:
        self._socket = socket.create_server(("127.0.0.1", port), backlog=1024)
        url, account = f"http://127.0.0.1:{self._socket.getsockname()[1]}", new_account()
        cloud = Cloud(scenario or Scenario(), account, url, MotoBackend(url, account))
        super().__init__(cloud, asyncio.new_event_loop())
        self._front = Front(self._cloud)
        self._clients: dict[tuple[str, str, str], Any] = {}
        self._closing = asyncio.Event()

    def __enter__(self) -> Self:
        self._thread = start_thread("sandbox", self._run)
        return self

    def __exit__(self, *_: object) -> None:
        for client in self._clients.values():
            client.close()
        self._loop.call_soon_threadsafe(self._closing.set)
        self._thread.join()

    def environment(self) -> dict[str, str]:
        """The variables that point an AWS client here."""
        return {
            "AWS_ENDPOINT_URL": self.url,
            "AWS_ACCESS_KEY_ID": "sandbox",
            "AWS_SECRET_ACCESS_KEY": "sandbox",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def client(self, service: str, region: str = "us-east-1", account: str | None = None) -> Any:
        """A boto3 client that no fault or throttle touches, logged as the observer."""
        key = service, region, account or self.account
        with _SESSION_LOCK:
            if key not in self._clients:
                self._clients[key] = _session().create_client(
                    service,
                    region,
                    endpoint_url=self.url,
                    aws_access_key_id=OBSERVER + key[2],
                    aws_secret_access_key="sandbox",
                    config=Config(proxies={}, retries={"total_max_attempts": 1}),
                )
            return self._clients[key]

    def _on_loop(self, work: Callable[[], None]) -> None:
        async def run() -> None:
            work()

        asyncio.run_coroutine_threadsafe(run(), self._loop).result()

    def _run(self) -> None:
        try:
            self._loop.run_until_complete(self._serve())
        finally:
            self._loop.close()

    async def _serve(self) -> None:
        server = await asyncio.start_server(self._accept, sock=self._socket, backlog=1024)
        await self._closing.wait()
        server.close()
        await cancel_other_tasks()
        await asyncio.sleep(0)  # A closed connection releases its socket in the next iteration.

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        task = self._cloud.spawn(Connection(reader, writer).serve(self._front.answer))
        task.add_done_callback(lambda _: writer.close())
