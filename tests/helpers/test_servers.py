"""The servers that other tests rely on."""

import socket

import pytest

from tests.helpers import servers


def test_a_reserved_port_is_given_to_nobody_else():
    # Released ports come back about once in 7,000 draws, so some 20 would be drawn here.
    reserved = {servers.reserved_port() for _ in range(30)}
    assert len(reserved) == 30
    for _ in range(5000):
        with socket.create_server(("127.0.0.1", 0)) as other:
            assert other.getsockname()[1] not in reserved


def test_a_server_that_cannot_start_says_why(tmp_path):
    server = servers.MediaMtx(tmp_path)
    with (
        socket.create_server(("127.0.0.1", server.hls)),
        pytest.raises(AssertionError, match="address already in use"),
    ):
        server.start()
