"""HTTP/1.1 as the sandbox speaks it, seen from a raw socket."""

import socket
from http.client import HTTPResponse
from urllib.parse import urlsplit

import pytest


class Client:
    def __init__(self, connection):
        self.connection = connection

    def send(self, line, *headers, body=b""):
        head = "\r\n".join([f"{line} HTTP/1.1", "Host: sandbox", *headers, "", ""])
        self.connection.sendall(head.encode("latin-1") + body)

    def reply(self, method="GET"):
        with HTTPResponse(self.connection, method=method) as response:
            response.begin()
            response.body = response.read()
        return response

    def rest(self):
        """All that arrives until the sandbox closes the connection."""
        return b"".join(iter(lambda: self.connection.recv(65536), b""))


@pytest.fixture
def client(aws):
    aws.box.client("s3").create_bucket(Bucket="bucket")
    address = urlsplit(aws.box.url)
    with socket.create_connection((address.hostname, address.port), timeout=60) as connection:
        yield Client(connection)


def stored(aws):
    s3 = aws.box.client("s3")
    keys = [one["Key"] for one in s3.list_objects_v2(Bucket="bucket").get("Contents", [])]
    return [s3.get_object(Bucket="bucket", Key=key)["Body"].read() for key in keys]


PUBLIC = "x-amz-acl: public-read"
LARGE = bytes(range(256)) * 4096


@pytest.mark.parametrize(
    ("header", "sent", "body"),
    [
        ("Content-Length: 0", b"", b""),
        (f"Content-Length: {len(LARGE)}", LARGE, LARGE),
        ("Transfer-Encoding: chunked", b"2\r\nab\r\n1\r\nc\r\n0\r\n\r\n", b"abc"),
        ("Transfer-Encoding: chunked", b"2;a=b\r\nab\r\n0\r\nTrailer: x\r\n\r\n", b"ab"),
    ],
    ids=["empty", "large", "chunked", "chunk extension and trailer"],
)
def test_a_body_arrives_whole_and_the_connection_is_kept_alive(client, header, sent, body):
    client.send("PUT /bucket/key", PUBLIC, "x-amz-meta-word: café", header, body=sent)
    assert client.reply().status == 200
    client.send("HEAD /bucket/key")
    head = client.reply("HEAD")
    assert (head.headers["Content-Length"], head.body) == (str(len(body)), b"")
    assert head.headers["x-amz-meta-word"] == "café"
    client.send("GET /bucket/key", f"If-None-Match: {head.headers['ETag']}")
    assert client.reply().status == 304
    client.send("GET /bucket/key")
    assert client.reply().body == body


def test_a_client_that_expects_100_continue_gets_it_before_its_body(aws, client):
    client.send("PUT /bucket/key", "Content-Length: 2", "Expect: 100-continue")
    assert client.connection.recv(65536) == b"HTTP/1.1 100 Continue\r\n\r\n"
    client.connection.sendall(b"ab")
    assert (client.reply().status, stored(aws)) == (200, [b"ab"])


def test_a_refused_head_request_has_no_body(aws, client):
    aws.play(faults=[{"kind": "denied"}])
    client.send("HEAD /bucket/key", "Connection: close")
    reply = client.rest()
    assert reply.startswith(b"HTTP/1.1 403 Forbidden\r\n") and reply.endswith(b"\r\n\r\n")


def test_pipelined_requests_are_answered_until_one_asks_to_close(client):
    client.send("GET /_sandbox/stand-ins")
    client.send("GET /_sandbox/stand-ins", "Connection: close")
    assert client.rest().count(b"HTTP/1.1 200 OK\r\n") == 2


@pytest.mark.parametrize(("kind", "objects"), [("drop", []), ("lost_reply", [b"ab"])])
def test_a_fault_closes_the_connection_without_a_byte(aws, client, kind, objects):
    aws.play(faults=[{"kind": kind}])
    client.send("PUT /bucket/key", "Content-Length: 2", body=b"ab")
    assert (client.rest(), stored(aws)) == (b"", objects)


@pytest.mark.parametrize("status", [500, 503, 599])
def test_an_error_fault_replies_with_its_status(aws, client, status):
    aws.play(faults=[{"kind": "error", "status": status}])
    client.send("GET /bucket/key")
    assert client.reply().status == status


@pytest.mark.parametrize(
    ("header", "body"),
    [
        ("Content-Length: 5", b"ab"),
        ("Content-Length: many", b""),
        ("Transfer-Encoding: chunked", b"zz\r\n"),
    ],
)
def test_a_broken_request_has_no_effect(aws, client, header, body):
    client.send("PUT /bucket/key", header, body=body)
    client.connection.shutdown(socket.SHUT_WR)
    assert (client.rest(), stored(aws)) == (b"", [])
