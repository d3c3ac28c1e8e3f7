"""Message framing, and the round trip of every request and reply."""

import dataclasses
import inspect
import math
import os
import socket
import threading
import typing
from pathlib import Path
from unittest import mock

import pytest

from adapters.errors import ERRORS_BY_STATUS, CellError
from adapters.worker import protocol, replies, requests

LARGE_TEXT = "é" * 1_000_000  # more than a socket's buffer holds
REQUEST_TYPES = [type_ for type_ in requests.REQUEST_TYPES.values() if type_.__module__ == requests.__name__]


def create_values(annotation):
    """Yield a value with every optional field set, and one with each of them None."""
    for has_optionals in (True, False):
        yield create_value(annotation, has_optionals)


def create_value(annotation, has_optionals):
    if dataclasses.is_dataclass(annotation):
        fields = dataclasses.fields(annotation)
        return annotation(*(create_value(field.type, has_optionals) for field in fields))
    arguments = typing.get_args(annotation)
    if type(None) in arguments:
        return create_value(arguments[0], has_optionals) if has_optionals else None
    if typing.get_origin(annotation) is list:
        return [create_value(arguments[0], has_optionals)]
    if typing.get_origin(annotation) is dict:
        return {"key": create_value(arguments[1], has_optionals)}
    return {type(None): None, bool: True, int: 3, float: 0.1, str: "é", Path: Path("/a b/c")}[annotation]


@pytest.fixture
def sockets():
    host, worker = socket.socketpair()
    with host, worker:
        yield host, worker


@pytest.mark.parametrize("request_type", REQUEST_TYPES)
def test_request_and_reply_round_trip(sockets, request_type):
    host, worker = sockets
    for request, reply in zip(
        create_values(request_type), create_values(request_type.reply_type), strict=True
    ):
        protocol.send_request(host, request)
        assert protocol.decode_request(protocol.receive_message(worker)[0]) == request
        protocol.send_reply(worker, reply)
        assert protocol.receive_reply(host, request) == reply


@pytest.mark.parametrize("request_type", REQUEST_TYPES)
def test_request_passes_each_field_to_the_parameter_of_that_name(request_type):
    service_type = request_type.execute.__annotations__["service"]
    parameters = inspect.signature(getattr(service_type, request_type.name)).parameters
    arguments = {name: object() for name in parameters if name != "self"}
    service = mock.Mock()
    request_type(**arguments).execute(service)
    assert service.method_calls == [(request_type.name, tuple(arguments.values()), {})]


def test_non_finite_floats_round_trip(sockets):
    host, worker = sockets
    protocol.send_reply(worker, replies.LossCurve([-math.inf, math.nan]))
    first, second = protocol.receive_reply(host, requests.TrainSteps([0, 1])).losses
    assert first == -math.inf
    assert math.isnan(second)


@pytest.mark.parametrize("error_type", ERRORS_BY_STATUS.values())
def test_error_round_trip_preserves_type_and_reason(sockets, error_type):
    host, worker = sockets
    protocol.send_error(worker, error_type("the reason"))
    with pytest.raises(CellError, match=r"^the reason$") as raised:
        protocol.receive_reply(host, requests.Build())
    assert raised.type is error_type


def test_unknown_request_is_rejected():
    with pytest.raises(CellError, match="no request named 'absent'"):
        protocol.decode_request({"request": "absent", "fields": {}})


def test_messages_preserve_boundaries_and_descriptors(tmp_path):
    (tmp_path / "file").write_text("content")
    sender, receiver = socket.socketpair()

    def send_messages():
        with sender, (tmp_path / "file").open() as file:
            protocol.send_message(sender, {"text": LARGE_TEXT})
            protocol.send_message(sender, {"index": 1}, [file.fileno()])
            protocol.send_message(sender, {"index": 2})

    threading.Thread(target=send_messages).start()
    with receiver:
        assert protocol.receive_message(receiver) == ({"text": LARGE_TEXT}, [])
        message, (descriptor,) = protocol.receive_message(receiver)
        with os.fdopen(descriptor) as file:
            assert (message, file.read()) == ({"index": 1}, "content")
        assert protocol.receive_message(receiver) == ({"index": 2}, [])
        with pytest.raises(EOFError):
            protocol.receive_message(receiver)


def test_truncated_message_raises_eof_error():
    sender, receiver = socket.socketpair()
    with sender:
        sender.sendall(protocol.HEADER.pack(10) + b"{}")
    with receiver, pytest.raises(EOFError, match="2 of 10 bytes"):
        protocol.receive_message(receiver)
