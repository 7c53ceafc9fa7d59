"""The process behind `server.Server`. It ends when its standard input closes."""

import asyncio
import gc
import os
import socket
import sys

from filelock import FileLock

from phasegate.runtime.threads import new_event, new_lock, start_thread


def serve(embedded: bool, descriptor: int, origin: str) -> None:
    # Exiting in the middle of a schema migration would damage Prefect's database. So this exits
    # at once only until the database is opened, and shuts the server down properly after that.
    database_open, parent_gone = new_lock(), new_event()

    def follow_parent() -> None:
        os.read(0, 1)  # returns when the command closes the pipe, or dies
        parent_gone.set()
        if database_open.acquire(blocking=False):
            os._exit(0)

    start_thread("parent watch", follow_parent)
    # Garbage collection would take two fifths of Prefect's import time, and free nothing.
    gc.set_threshold(500_000)
    # By default any web page that the user has open may call the API.
    os.environ.setdefault("PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS", origin)
    if embedded:
        os.environ.setdefault("PREFECT_SERVER_REGISTER_BLOCKS_ON_START", "false")

    from prefect.settings import get_current_settings

    settings = get_current_settings()
    if embedded and settings.api.url:
        return  # a Prefect profile names a server

    import uvicorn
    from prefect.server.api.server import create_app

    app = create_app(ephemeral=embedded)
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=2))
    settings.home.mkdir(parents=True, exist_ok=True)

    async def run() -> None:
        # Two first starts would both migrate the database.
        with FileLock(settings.home / "phasegate-start.lock"):
            database_open.acquire()
            serving = asyncio.create_task(server.serve([socket.socket(fileno=descriptor)]))
            while not (server.started or serving.done()):
                await asyncio.sleep(0.02)
        gc.freeze()
        gc.set_threshold(10_000)
        while not serving.done():
            server.should_exit = server.should_exit or parent_gone.is_set()
            await asyncio.wait([serving], timeout=0.1)

    asyncio.run(run())


if __name__ == "__main__":
    serve(sys.argv[1] == "embedded", int(sys.argv[2]), sys.argv[3])
    os._exit(0)  # tearing down Prefect's modules would take a second
