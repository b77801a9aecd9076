"""One apply against EC2, and the guest that boots the user data which it sends."""

import base64
import contextlib
import json
import re
import ssl
import subprocess
import threading
import time

from tests.acceptance.runner.support import encoded, resource
from tests.emulated import image, qemu
from tests.emulated.outside import Outside
from tests.emulated.qemu import OUTSIDE
from tests.harness.result import Result
from tests.sandbox import web
from tests.sandbox.ci import TOKEN
from tests.sandbox.ci.user_data import text
from tests.sandbox.kubernetes.proxy import Proxy
from tests.sandbox.loopback import HOST

REPOS = {"github": "https://github.com/example/model", "gitlab": "https://gitlab.com/group/team/model"}
METADATA_SECONDS = 20
BAKED = "touch /var/log/cml_stack.log"
"""An image of one's own, which skips the packages."""


class _ToOnePort(Proxy):
    def tunnel(self, near, host, _):
        super().tunnel(near, host, self.port)


class Machine(contextlib.ExitStack):
    """`agent` is cml, github or gitlab; None for a plain machine. TerminateInstances does not stop the guest.

    `prepare` is bash that runs before the user data. A `cold` guest boots through cloud-init; a warm one resumes.
    `edit` may be set to a function that changes the text of the user data.
    """

    def __init__(self, workspace, ec2, folder, agent, *, prepare=BAKED, cold=False, real_cml=False, driver=None):
        super().__init__()
        self.ec2, self.folder, self.agent, self._prepare, self._cold = ec2, folder, agent, prepare, cold
        self.driver, self.guest, self.edit = driver or ("gitlab" if agent == "gitlab" else "github"), None, None
        self.outside = Outside(ec2.ci, self.driver, real_cml=real_cml)
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(image.CERTIFICATE, image.KEY)
        servers = [self.enter_context(web.Server(self.outside.handle, context)) for context in (None, tls)]
        self.callback(self.outside.closed.set)
        self._ports = [each.server_address[1] for each in servers]
        proxy = self.enter_context(_ToOnePort("http"))
        proxy.port = self._ports[1]
        env = {"HTTPS_PROXY": f"http://{proxy.address}", "REQUESTS_CA_BUNDLE": str(image.CERTIFICATE)}
        self.workspace = workspace(ec2, mode="binary", env=env)
        ec2.guest, ec2.intercept = self._boot, self._intercept

    def start(self, script="", create="20m", **arguments):
        """`script` is the startup script as plain text. With `cml_sha256=None`, CML comes through apt and npm."""
        timeouts = f'timeouts {{ create = "{create}" }}'
        if self.agent:
            arguments |= {"driver": self.driver, "repo": REPOS[self.driver], "startup_script": encoded(script)}
            arguments.setdefault("cml_sha256", self.outside.cml_sha256)
            agent = "cml" if self.agent == "cml" else None
            self.workspace.write(resource("muster_cml_runner", raw=timeouts, agent=agent, **arguments))
        else:
            self.workspace.write(resource("muster_machine", raw=timeouts, startup_script=script, **arguments))
        self._apply = self.workspace.start("apply", "-json", "-auto-approve")
        self.callback(self.orphan)
        self.workspace.sandbox.wait(lambda: self.guest or self._apply.poll() is not None)
        assert self.guest, self.applied()
        return self

    def applied(self):
        self._apply.wait()
        return Result(self._apply.returncode, self.workspace.printed(), "")

    def is_ready(self):
        result = self.applied()
        assert not result.code and not result.warnings, result
        return self

    def orphan(self):
        """The caller dies, as a cancelled CI job does. Its provider is told nothing."""
        self.workspace.kill_all()
        return self

    def sees(self, pattern, seconds=400):
        assert self.until(lambda: re.search(pattern, self.guest.console), seconds), self._tail(f"no {pattern!r}")

    def stays(self, seconds):
        assert not self.until(lambda: not self.guest.running, seconds), self._tail("it has ended")
        assert "removing the machine" not in self.guest.console

    def ends(self, seconds, why=""):
        assert self.until(lambda: not self.guest.running, seconds), self._tail(f"still running {seconds} s later")
        assert "reboot: Power down" in self.guest.console and re.search(why, self.guest.console), self._tail(why)
        assert TOKEN not in self.guest.console

    def until(self, test, seconds):
        end = time.monotonic() + seconds
        while not test() and time.monotonic() < end and self.guest.running:
            time.sleep(0.5)
        return test()

    def job(self, script):
        self.outside.jobs.put(script)
        assert self.until(lambda: not self.outside.results.empty(), 300), self._tail("the job has no result")
        return self.outside.results.get()

    def ssh(self, script):
        """As `ubuntu`, with the key that the apply made."""
        (address,) = self.workspace.addresses()
        (key := self.folder / "key").write_text(self.workspace.state(address)["ssh_private"])
        key.chmod(0o600)
        options = ["-o", "StrictHostKeyChecking=no", "-o", "UserKnownHostsFile=/dev/null", "-i", key]
        command = ["ssh", "-q", "-F", "none", "-p", str(self.guest.ssh_port), *options, f"ubuntu@{HOST}", "bash"]
        return subprocess.run(command, input=script, text=True, capture_output=True, timeout=300).stdout

    def _tail(self, what):
        return f"{what}\n{self.guest.console[-4000:]}"

    def _boot(self, user_data):
        user_data = self.edit(text(user_data)).encode() if self.edit else user_data
        self.user_data, files = user_data, self.outside.files
        (pair,) = self.ec2.key_material.values()
        files["/seed/user-data"] = user_data
        files["/seed/meta-data"] = json.dumps({"instance-id": "i-1", "local-hostname": "guest", "public-keys": [pair]})
        files["/seed/vendor-data"] = "#cloud-config\n" + json.dumps({"bootcmd": [["bash", "-c", self._prepare or ":"]]})
        fetch = f"(umask 077; curl --silent {OUTSIDE}/seed/user-data | zcat -f >/run/user-data); bash /run/user-data"
        files["/case"] = f"echo '{pair}' >~ubuntu/.ssh/authorized_keys\n{self._prepare}\n{fetch}\n"
        disk, memory = ("base.img", None) if self._cold else ("warm.img", "warm.ram")
        self.guest = qemu.Guest(self.folder, disk, cloud_init=self._cold, memory=memory, ports=self._ports)
        self.enter_context(self.guest)
        self.callback((self.folder / "disk").unlink)
        return ""

    def _intercept(self, action, send):
        if self.guest and not self.guest.running:
            for name in list(self.ec2.key_material):
                for each in self.ec2.instances(name):
                    self.ec2.client().terminate_instances(InstanceIds=[each["InstanceId"]])
        if action == "ModifyInstanceMetadataOptions":  # EC2 takes a while
            threading.Timer(METADATA_SECONDS, self.outside.files.pop, ("/latest/api/token", None)).start()
        if action != "GetConsoleOutput":
            return send()
        output = base64.b64encode((self.folder / "console").read_bytes()[-65536:]).decode()
        return web.Response(
            200, f"<GetConsoleOutputResponse><output>{output}</output></GetConsoleOutputResponse>".encode()
        )
