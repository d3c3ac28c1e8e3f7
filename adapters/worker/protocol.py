"""The wire format between the host and a worker: JSON messages on a dedicated socket.

A request is `{"request": NAME, "fields": {...}}`. The response is `{"reply": ...}`, or `{"status": ...,
"reason": ...}` if the handler raised. Arrays are passed as files (see arrays.py).

Host and worker run different Python versions, so the framing is defined here and not by `multiprocessing`:
an 8-byte big-endian length, which may carry one file descriptor, and then that many bytes.
"""

import json
import signal
import socket
import struct
from collections.abc import Sequence
from typing import Any

from ..codec import decode_value, encode_json
from ..errors import ERRORS_BY_STATUS, CellError, FaultSource
from .requests import REQUEST_TYPES, Reply, Request

DUMP_STACKS_SIGNAL = signal.SIGUSR1  # makes a worker write the stack of each thread to its log
HEADER = struct.Struct("!Q")
Message = dict[str, Any]


def send_request(connection: socket.socket, request: Request[Any], descriptors: Sequence[int] = ()) -> None:
    send_message(connection, {"request": request.name, "fields": request}, descriptors)


def decode_request(message: Message) -> Request[Any]:
    name = message["request"]
    if name not in REQUEST_TYPES:
        raise CellError(f"the worker has no request named {name!r}")
    return decode_value(REQUEST_TYPES[name], message["fields"])


def send_reply(connection: socket.socket, reply: object) -> None:
    send_message(connection, {"reply": reply})


def send_error(connection: socket.socket, error: CellError) -> None:
    send_message(connection, {"status": error.status, "reason": str(error), "source": error.source.value})


def receive_reply(connection: socket.socket, request: Request[Reply]) -> Reply:
    """Return the reply to `request`, or raise the `CellError` that the worker sent in its place."""
    message, _ = receive_message(connection)
    if "status" in message:
        raise ERRORS_BY_STATUS[message["status"]](message["reason"], FaultSource(message["source"]))
    reply: Reply = decode_value(request.reply_type, message["reply"])
    return reply


def send_message(connection: socket.socket, message: Message, descriptors: Sequence[int] = ()) -> None:
    body = encode_json(message).encode()
    socket.send_fds(connection, [HEADER.pack(len(body))], descriptors)
    connection.sendall(body)


def receive_message(connection: socket.socket) -> tuple[Message, list[int]]:
    """Return the next message and its file descriptors. Raise `EOFError` if the peer closed the socket."""
    header, descriptors, _, _ = socket.recv_fds(connection, HEADER.size, maxfds=1)
    header += _receive_exactly(connection, HEADER.size - len(header))
    (body_size,) = HEADER.unpack(header)
    return json.loads(_receive_exactly(connection, body_size)), descriptors


def _receive_exactly(connection: socket.socket, byte_count: int) -> bytes:
    received = bytearray()
    while len(received) < byte_count:
        chunk = connection.recv(byte_count - len(received))
        if not chunk:
            raise EOFError(f"the socket closed after {len(received)} of {byte_count} bytes")
        received += chunk
    return bytes(received)
