"""The handshake, the gRPC server, and the end of the process."""

import base64
import functools
import json
import os
import signal
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, NoReturn

from tfplugin.base import logs
from tfplugin.base.mode import Mode
from tfplugin.calls.session import Session
from tfplugin.handlers.context import Link
from tfplugin.handlers.provider import Provider
from tfplugin.handlers.request_attempt import RequestAttempt
from tfplugin.host import parent_process, process, startup

if TYPE_CHECKING:
    import grpc

COOKIE = "d602bf8f470bc67ca7faa0386276bbdd4330efaf76d1a219cb4d6991ca9872b2"
WORKERS = 256
MAX_MESSAGE = 256 << 20
OPTIONS = {
    "grpc.max_receive_message_length": MAX_MESSAGE,
    "grpc.max_send_message_length": MAX_MESSAGE,
    "grpc.http2.bdp_probe": 0,  # pings that measure the network
    "grpc.enable_channelz": 0,
}
WATCH_SECONDS = 0.5


def serve(provider: Provider, *, debug: bool = False) -> NoReturn:
    """Serve until the host says to stop or goes away. With `debug`, serve any CLI until Ctrl-C."""
    session = Session(provider)
    if not debug:
        _check_host(provider)
        _on_signals(lambda: setattr(session, "signalled", True))  # the host then sends StopProvider, or it dies
    process.prepare_environment()
    pipe = process.take_stdout()
    host = parent_process.Host(pipe)
    if not debug:
        Mode.plan_options = host.plan_options
    if host.is_pulumi:
        Mode.pulumi = True
        os.setpgid(0, 0)  # at a second Ctrl-C, Pulumi kills the bridge's whole group
    logs.start()
    folder = process.SocketFolder()
    Mode.folder = folder.path

    def leave() -> NoReturn:
        """Calls that are under way have lost their host, and clean up first."""
        if session.drop():
            process.let_go(pipe)
            session.wait()
        if RequestAttempt.left_behind:
            parent_process.end_children()
        folder.exit()

    with startup.lean():
        tls = bool(os.environ.get("PLUGIN_CLIENT_CERT")) and not debug
        server, certificate = _server(_services(session, host, leave), folder.socket, tls=tls)
    server.start()
    if debug:
        _on_signals(leave)
    line = _reattach(provider, folder.socket) if debug else f"1|6|unix|{folder.socket}|grpc|{certificate}"
    os.write(pipe, os.fsencode(line + "\n"))
    folder.sweep()
    while host.alive(WATCH_SECONDS):
        pass
    leave()


def _on_signals(action: Callable[[], None]) -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, lambda *_: action())


def _check_host(provider: Provider) -> None:
    if os.environ.get("TF_PLUGIN_MAGIC_COOKIE") != COOKIE:
        raise SystemExit(
            f"This is the {provider.name} provider, which Terraform, OpenTofu or Pulumi starts by itself.\n"
            "Run it with --help to see how to install it."
        )
    if "6" not in os.environ.get("PLUGIN_PROTOCOL_VERSIONS", "6").split(","):
        raise SystemExit("This provider speaks plugin protocol 6, which needs Terraform 1.0 or later.")


def _reattach(provider: Provider, socket: str) -> str:
    where = {"Network": "unix", "String": socket}
    entry = {"Protocol": "grpc", "ProtocolVersion": 6, "Pid": os.getpid(), "Test": True, "Addr": where}
    return f"TF_REATTACH_PROVIDERS='{json.dumps(dict.fromkeys(provider.full_addresses, entry))}'"


def _server(services: "list[grpc.GenericRpcHandler]", socket: str, *, tls: bool) -> "tuple[grpc.Server, str]":
    """The server, not yet started, and its certificate as the handshake has it."""
    import grpc

    server = grpc.server(ThreadPoolExecutor(WORKERS), services, options=list(OPTIONS.items()))
    address = "unix:/" + "".join(f"%{byte:02x}" for byte in os.fsencode(socket)[1:])  # grpc reads it as a URI
    if not tls:
        server.add_insecure_port(address)
        return server, ""

    with startup.keys_only():
        from tfplugin.host.tls import self_signed

        identity = self_signed()
    # grpcio cannot verify the host's P-521 certificate, so only the server proves who it is.
    credentials = grpc.ssl_server_credentials([(identity.key_pem, identity.certificate_pem)])
    server.add_secure_port(address, credentials)
    return server, base64.b64encode(identity.certificate_der).decode().rstrip("=")


def _services(session: Session, host: parent_process.Host, leave: Callable[[], None]) -> "list[grpc.GenericRpcHandler]":
    import grpc

    from tfplugin.wire.service import REQUESTS, STREAMS, Service

    urgent = ThreadPoolExecutor(2)

    def answer(method: str, request: Any, context: "grpc.ServicerContext") -> Any:
        link = Link(lambda: context.is_active() and host.alive())
        if not context.add_callback(link.drop):  # which also runs, to no effect, after the answer
            link.drop()
        if method not in STREAMS:
            return Service(session, link).answer(method, request)
        from tfplugin.wire.streams import Stream

        return Stream(session, link).answer(method, request)

    def shut_down(request: bytes, context: "grpc.ServicerContext") -> bytes:
        context.add_callback(threading.Thread(target=leave).start)  # a callback must not block the server
        return b""  # plugin.Empty

    def handler(method: str, parse: Callable[[bytes], Any]) -> "grpc.RpcMethodHandler[Any, Any]":
        call = functools.partial(answer, method)
        if method == "StopProvider":  # served even while every worker waits
            vars(call)["experimental_thread_pool"] = urgent
        kind = grpc.unary_stream_rpc_method_handler if method in STREAMS else grpc.unary_unary_rpc_method_handler
        return kind(call, parse, lambda message: message.SerializeToString())

    vars(shut_down)["experimental_thread_pool"] = urgent
    return [
        grpc.method_handlers_generic_handler(
            "tfplugin6.Provider", {name: handler(name, parse) for name, parse in REQUESTS.items()}
        ),
        grpc.method_handlers_generic_handler(
            "plugin.GRPCController", {"Shutdown": grpc.unary_unary_rpc_method_handler(shut_down)}
        ),
    ]
