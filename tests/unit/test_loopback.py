import socket

from tests.sandbox.loopback import HOST, free_port


def test_a_free_port_is_given_once_and_can_be_bound():
    ports = [free_port() for _ in range(500)]
    assert len(set(ports)) == len(ports)
    with socket.create_server((HOST, ports[0])) as server:
        assert server.getsockname() == (HOST, ports[0])
