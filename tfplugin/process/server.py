"""Runs the gRPC server: does the go-plugin handshake, serves the CLI, and exits when the CLI stops or dies."""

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
from tfplugin.handlers.connection import Connection
from tfplugin.handlers.provider import Provider
from tfplugin.handlers.request_attempt import RequestAttempt
from tfplugin.process import environment, parent_process, startup
from tfplugin.process.socket_folder import SocketFolder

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
    """Serve until the CLI says to stop or dies. With `debug`, serve any CLI until Ctrl-C."""
    session = Session(provider)
    if not debug:
        _require_cli(provider)
        _on_signals(lambda: setattr(session, "signalled", True))  # the CLI then sends StopProvider, or dies
    environment.prepare()
    pipe = environment.take_stdout()
    cli = parent_process.ParentCli(pipe)
    if not debug:
        Mode.plan_options, Mode.current_plan = cli.plan_options, cli.current_plan
    if cli.is_pulumi:
        Mode.pulumi = True
        os.setpgid(0, 0)  # at a second Ctrl-C, Pulumi kills the bridge's whole process group
    logs.start()
    folder = SocketFolder()
    Mode.folder = folder.path

    def leave() -> NoReturn:
        """Exit, once the RPCs that are still in progress have rolled back."""
        if session.disconnect():
            environment.close_output(pipe)
            session.wait_for_calls()
        if RequestAttempt.any_abandoned:
            parent_process.kill_children()
        folder.exit()

    with startup.fast_imports():
        tls = bool(os.environ.get("PLUGIN_CLIENT_CERT")) and not debug
        server, certificate = _server(_services(session, cli, leave), folder.socket, tls=tls)
    server.start()
    if debug:
        _on_signals(leave)
    line = _reattach(provider, folder.socket) if debug else f"1|6|unix|{folder.socket}|grpc|{certificate}"
    os.write(pipe, os.fsencode(line + "\n"))
    folder.remove_stale_folders()
    while cli.is_alive(WATCH_SECONDS):
        pass
    leave()


def _on_signals(action: Callable[[], None]) -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, lambda *_: action())


def _require_cli(provider: Provider) -> None:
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
    """Return the server, not yet started, and its certificate in the form that the handshake needs."""
    import grpc

    server = grpc.server(ThreadPoolExecutor(WORKERS), services, options=list(OPTIONS.items()))
    address = "unix:/" + "".join(f"%{byte:02x}" for byte in os.fsencode(socket)[1:])  # grpc reads it as a URI
    if not tls:
        server.add_insecure_port(address)
        return server, ""

    from tfplugin.process.tls import self_signed

    own = self_signed()
    # grpcio cannot verify the CLI's P-521 certificate, so only the server proves who it is.
    server.add_secure_port(address, grpc.ssl_server_credentials([(own.key_pem, own.certificate_pem)]))
    return server, base64.b64encode(own.certificate_der).decode().rstrip("=")


def _services(
    session: Session, cli: parent_process.ParentCli, leave: Callable[[], None]
) -> "list[grpc.GenericRpcHandler]":
    import grpc

    from tfplugin.wire.service import REQUESTS, STREAMS, Service

    urgent = ThreadPoolExecutor(2)

    def handle(method: str, request: Any, context: "grpc.ServicerContext") -> Any:
        connection = Connection(lambda: context.is_active() and cli.is_alive())
        if not context.add_callback(connection.disconnect):  # it also runs after the response, with no effect
            connection.disconnect()
        if method not in STREAMS:
            return Service(session, connection).handle(method, request)
        from tfplugin.wire.streams import Stream

        return Stream(session, connection).handle(method, request)

    def shut_down(request: bytes, context: "grpc.ServicerContext") -> bytes:
        context.add_callback(threading.Thread(target=leave).start)  # a callback must not block the server
        return b""  # plugin.Empty

    def handler(method: str, parse: Callable[[bytes], Any]) -> "grpc.RpcMethodHandler[Any, Any]":
        call = functools.partial(handle, method)
        if method == "StopProvider":  # must get through even while every worker is busy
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
