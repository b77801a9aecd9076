"""The provider as a process: the handshake, signals, and what it leaves behind. The test is the host."""

import base64
import json
import os
import re
import signal
import ssl
import stat
import subprocess
import tempfile
import time
from pathlib import Path

import grpc
import psutil
import pytest

from tests.framework.lab import Settings, Things
from tests.harness.launch import script
from tests.harness.processes import has_ended
from tests.paths import BINARY
from tfplugin.base import codec
from tfplugin.handlers.handler import handler_shape
from tfplugin.process import server
from tfplugin.schema.model import empty
from tfplugin.schema.shape import shape_of
from tfplugin.wire._pb import tfplugin6_pb2 as pb

THING = handler_shape(Things)


class Host:
    def __init__(self, program, folder, **env):
        self.temp = folder / "tmp"
        self.temp.mkdir(exist_ok=True)
        self.log = folder / "stderr.log"
        env = {"TF_PLUGIN_MAGIC_COOKIE": server.COOKIE, "PLUGIN_CLIENT_CERT": "set", "TMPDIR": str(self.temp), **env}
        with open(self.log, "w") as log:
            self.process = subprocess.Popen([program], env=env, cwd=folder, stdout=subprocess.PIPE, stderr=log)
        self.handshake = self.process.stdout.readline().decode().strip().split("|")
        self.socket = Path(self.handshake[3])
        certificate = ssl.DER_cert_to_PEM_cert(base64.b64decode(self.handshake[5] + "=="))
        options = [("grpc.ssl_target_name_override", "localhost"), ("grpc.max_receive_message_length", -1)]
        self.channel = grpc.secure_channel(
            f"unix:{self.socket}", grpc.ssl_channel_credentials(certificate.encode()), options
        )

    def start(self, method, **fields):
        messages = getattr(pb, method)
        stub = self.channel.unary_unary(f"/tfplugin6.Provider/{method}", None, messages.Response.FromString)
        return stub.future(messages.Request(**fields).SerializeToString())

    def call(self, method, **fields):
        return self.start(method, **fields).result(120)

    def shut_down(self):
        self.channel.unary_unary("/plugin.GRPCController/Shutdown")(b"")
        return self.process.wait(60)


@pytest.fixture
def host(sandbox, tmp_path):
    made = []

    def start(program=None, **env):
        made.append(Host(program or script(sandbox.dir, "lab"), tmp_path, **env))
        return made[-1]

    yield start
    for each in made:
        each.channel.close()
        each.process.stdout.close()
        each.process.wait(60)


def packed(shape, **values):
    return pb.DynamicValue(msgpack=codec.to_msgpack(shape.cty, empty(shape) | values))


def test_without_the_cookie_it_explains_itself(sandbox):
    result = subprocess.run([script(sandbox.dir, "muster")], env={}, capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (1, "")
    assert "--help" in result.stderr


def test_handshake_and_shutdown(host):
    provider = host(BINARY, PLUGIN_PROTOCOL_VERSIONS="6,5")
    assert [provider.handshake[i] for i in (0, 1, 2, 4)] == ["1", "6", "unix", "grpc"]
    assert stat.S_IMODE(provider.socket.parent.stat().st_mode) == 0o700
    assert "muster_cluster" in [each.type_name for each in provider.call("GetMetadata").resources]
    assert provider.shut_down() == 0
    assert not provider.socket.parent.exists()
    assert not list(provider.temp.iterdir())


@pytest.mark.parametrize("folder", ["x" * 120, "missing"], ids=["long", "missing"])
def test_an_unusable_tmpdir(host, tmp_path, folder):
    if folder != "missing":
        (tmp_path / folder).mkdir()
    provider = host(TMPDIR=str(tmp_path / folder))
    assert len(str(provider.socket)) < 104
    assert provider.call("GetMetadata").resources


@pytest.mark.parametrize("name", ["feature%2Fx@tmp", "a b#c?d", "a|b", "jos\u00e9"])
def test_any_name_of_a_tmpdir(workspace, name):
    with tempfile.TemporaryDirectory(prefix=name, dir="/tmp") as folder:
        workspace(mode="binary", env={"TMPDIR": folder}).validate("")
        assert not os.listdir(folder)


def test_it_exits_when_the_host_dies(host):
    provider = host(BINARY)
    provider.process.stdout.close()
    assert provider.process.wait(60) == 0
    assert not provider.socket.parent.exists()
    assert not list(provider.temp.iterdir())


def test_it_exits_when_the_bootloader_is_killed(host, sandbox):
    provider = host(BINARY)
    provider.process.kill()
    assert provider.process.stdout.read() == b""
    assert not provider.socket.parent.exists()
    assert not list(provider.temp.iterdir())


def test_the_next_start_sweeps_after_a_killed_one_and_spares_a_live_one(host, sandbox):
    killed, live = host(BINARY), host(BINARY)
    bundle = (killed.socket.parent / "bundle").resolve()
    (child,) = psutil.Process(killed.process.pid).children()
    child.suspend()
    killed.process.kill()
    child.kill()
    for each in (killed, live):
        os.utime(each.socket.parent, (time.time() - 120,) * 2)
    assert killed.process.stdout.read() == b""
    assert bundle.exists()
    host(BINARY)
    sandbox.wait(lambda: not killed.socket.parent.exists())
    assert not bundle.exists()
    assert live.call("GetMetadata").resources
    assert live.socket.exists()


def test_signals_are_ignored_and_stop_reaches_every_busy_worker(host, sandbox, tmp_path):
    provider = host()
    provider.call("ConfigureProvider", config=packed(shape_of(Settings)))
    things = [packed(THING, name=f"t{i}", zone="z", fail="hang after") for i in range(server.WORKERS)]
    calls = [provider.start("ApplyResourceChange", type_name="lab_thing", planned_state=t, config=t) for t in things]
    sandbox.wait(lambda: len(list(tmp_path.glob("objects/*"))) == server.WORKERS)
    provider.process.send_signal(signal.SIGINT)
    provider.process.send_signal(signal.SIGTERM)
    provider.call("StopProvider")
    answers = [call.result(120) for call in calls]
    assert {answer.diagnostics[0].summary for answer in answers} == {"Interrupted."}
    assert len({codec.from_msgpack(THING.cty, answer.new_state.msgpack)["id"] for answer in answers}) == server.WORKERS


def test_large_messages_json_values_and_failures_as_diagnostics(host):
    provider = host(TF_LOG="trace")
    provider.call("ConfigureProvider", config=pb.DynamicValue(json=b'{"folder": "here"}'))
    plan = provider.call("PlanResourceChange", type_name="lab_thing", config=packed(THING, name="x" * 6_000_000))
    assert len(plan.planned_state.msgpack) > 6_000_000
    assert not plan.diagnostics
    bad = provider.call("ReadResource", type_name="lab_thing", current_state=pb.DynamicValue(msgpack=b"\xc1"))
    assert bad.diagnostics[0].detail == "Code: malformed_value"
    (unsupported,) = provider.call("ReadResource", type_name="lab_other").diagnostics
    assert "lab_other" in unsupported.summary and unsupported.detail.endswith("\n\nCode: unsupported_type")
    line, first, second = map(json.loads, provider.log.read_text().splitlines())
    assert (line["@level"], line["@message"]) == ("debug", "plan lab_thing")
    assert (first["@level"], second["@level"]) == ("error", "error")
    assert first["@message"] == f"{bad.diagnostics[0].summary}\n{bad.diagnostics[0].detail}"
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{6}Z", line["@timestamp"])


@pytest.mark.parametrize("mode", ["binary", "attached-binary"], ids=["installed", "single file"])
def test_users_own_settings_reach_child_programs_and_only_those(workspace, tmp_path, mode):
    spy = tmp_path / "pcluster"
    spy.write_text(f"#!/bin/sh\nenv > {tmp_path}/seen\necho '{{}}'\n")
    spy.chmod(0o755)
    own = {"LD_LIBRARY_PATH": "/users/own", "PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION": "cpp", "PYTHONHOME": "/absent"}
    tf = workspace(mode=mode, env=own)
    tf.plan(f'provider "muster" {{ pcluster_cli = "{spy}" }}\ndata "muster_list_clusters" "d" {{}}')
    seen = (tmp_path / "seen").read_text()
    assert {f"{name}={value}" for name, value in own.items()} <= set(seen.splitlines())
    assert not re.search("_PYI_|_TFPLUGIN_|_MEI|_internal", seen)


def test_a_call_that_the_host_cancels_stops_and_the_others_go_on(host, sandbox, tmp_path):
    provider = host(TF_LOG="info")
    provider.call("ConfigureProvider", config=packed(shape_of(Settings)))
    things = [packed(THING, name=name, zone="z", fail="hang after") for name in "ab"]
    dropped, kept = (
        provider.start("ApplyResourceChange", type_name="lab_thing", planned_state=t, config=t) for t in things
    )
    sandbox.wait(lambda: len(list(tmp_path.glob("objects/*"))) == 2)
    dropped.cancel()
    sandbox.wait(lambda: "a call has ended after the CLI disconnected" in provider.log.read_text())
    assert not kept.done()
    provider.call("StopProvider")
    assert kept.result(120).diagnostics[0].summary == "Interrupted."


@pytest.mark.parametrize("setting", ["pcluster_cli", "credential_process"])
def test_no_child_program_outlives_a_killed_cli(workspace, sandbox, tmp_path, setting):
    program, pid = tmp_path / "hangs", tmp_path / "pid"
    program.write_text(f"#!/bin/sh\necho $$ > {pid}.new\nmv {pid}.new {pid}\nexec sleep 600\n")
    program.chmod(0o755)
    tf = workspace(mode="source")
    if setting == "credential_process":
        (tmp_path / "config").write_text(f"[default]\ncredential_process = {program}\n")
        tf.env |= {"AWS_CONFIG_FILE": str(tmp_path / "config"), "AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}
    tf.write(f'provider "muster" {{ pcluster_cli = "{program}" }}\ndata "muster_list_clusters" "d" {{}}')
    cli = tf.start("plan")
    sandbox.wait(pid.exists)
    child = psutil.Process(int(pid.read_text()))
    tf.kill()
    assert cli.wait(60) == -signal.SIGKILL
    sandbox.wait(lambda: has_ended(child), seconds=60)
