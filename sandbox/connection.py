"""One HTTP/1.1 connection to the sandbox. h11 does the framing."""

import asyncio
import socket
from collections.abc import Callable
from contextlib import suppress
from http.client import responses

import h11

from phasegate.sandbox.wire import Request, Response

_LONGEST_HEAD = 65_536
_READ_SIZE = 262_144


class Connection:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer
        self._http = h11.Connection(h11.SERVER, max_incomplete_event_size=_LONGEST_HEAD)

    async def serve(self, answer: Callable[[Request], Response | None]) -> None:
        """Answer requests until the client leaves or breaks the protocol, or an answer is None.

        The caller then closes the socket, which is how a fault drops a call or loses its reply.
        """
        with suppress(OSError, h11.RemoteProtocolError):
            tcp = self._writer.get_extra_info("socket")
            tcp.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while request := await self._read_request():
                response = answer(request)
                if response is None:
                    return
                self._write_response(response, request.method)
                await self._writer.drain()
                if self._http.our_state is h11.MUST_CLOSE:
                    return
                self._http.start_next_cycle()

    async def _read_request(self) -> Request | None:
        """The next request with its whole body, or None if the client has closed the connection."""
        head = await self._next_event()
        if not isinstance(head, h11.Request):
            return None
        if self._http.they_are_waiting_for_100_continue:
            self._write(h11.InformationalResponse(status_code=100, headers=[], reason="Continue"))
        chunks = []
        while isinstance(event := await self._next_event(), h11.Data):
            chunks.append(event.data)
        headers = {name.decode(): value.decode("latin-1") for name, value in head.headers}
        return Request(head.method.decode(), head.target.decode(), headers, b"".join(chunks))

    async def _next_event(self) -> object:
        while (event := self._http.next_event()) is h11.NEED_DATA:
            self._http.receive_data(await self._reader.read(_READ_SIZE))
        return event

    def _write_response(self, response: Response, method: str) -> None:
        headers = {
            name.lower().encode(): value.encode("latin-1", "replace")
            for name, value in response.headers.items()
        }
        length, body = str(len(response.body)).encode(), response.body
        if method == "HEAD":
            # The reply to HeadObject has no body, and gives the length of the object.
            length, body = headers.get(b"content-length", length), b""
        headers[b"content-length"] = length
        head = h11.Response(
            status_code=response.status,
            reason=responses.get(response.status, ""),
            headers=list(headers.items()),
        )
        self._write(head, h11.Data(body), h11.EndOfMessage())

    def _write(self, *events: h11.Event) -> None:
        """Send the events in one write, so that a reply takes one system call."""
        self._writer.write(b"".join(self._http.send(event) or b"" for event in events))
