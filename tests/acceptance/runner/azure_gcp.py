"""One way to drive the Azure and GCP fakes, for the tests that hold for both."""

import shutil
import subprocess

import pytest

from tests.acceptance.runner.support import resource
from tests.harness import rights
from tests.sandbox import azure, ci, gcp, loopback

IDENTITY = f"{azure.ROOT}/resourceGroups/ci/providers/Microsoft.ManagedIdentity/userAssignedIdentities/runner"
ACCOUNT = f"runner@{gcp.PROJECT}.iam.gserviceaccount.com"

_CURL = """#!/bin/sh
for each; do
  case $each in
    http://{host}:* | https://{host}:*) ;;
    http://* | https://*) echo "refused $each" >&2; exit 99 ;;
  esac
done
exec {curl} "$@"
"""


class Cloud:
    def __init__(self, sandbox, name):
        self.name, self.sandbox, self.ci = name, sandbox, sandbox.get(ci.Ci)
        self.fake = sandbox.get({"azure": azure.Azure, "gcp": gcp.Gcp}[name])
        self.env = self.fake.env | self.ci.env
        self.identity = self.pick(IDENTITY, ACCOUNT)
        self.launch = self.pick("virtualMachines/write", "instances.insert")
        self.removal = self.pick("resourceGroups/delete", "instances.delete")
        self.secret = self.pick(azure.SECRET, "PRIVATE KEY")

    def pick(self, on_azure, on_gcp):
        return on_azure if self.name == "azure" else on_gcp

    def machine(self, label="it", **arguments):
        return resource("muster_machine", label, **{"cloud": self.name, **arguments})

    def runner(self, label="it", **arguments):
        given = {"cloud": self.name, "driver": "github", "repo": self.ci.github, **arguments}
        return resource("muster_cml_runner", label, **given)

    def least_permissions(self):
        return set(rights.sections()[rights.RUNNERS[self.name]].lists[0])

    def without_reading_all(self):
        """On Azure: a role that reads only the machine's own parts, and cannot list a group."""
        kinds = ("Compute/virtualMachines", "Network/networkInterfaces", "Network/publicIPAddresses")
        reads = {f"Microsoft.{each}/read" for each in (*kinds, "Resources/subscriptions/resourceGroups")}
        return self.least_permissions() - {"*/read"} | reads

    def removal_permissions(self):
        return set(rights.sections()[rights.RUNNERS[self.name]].lists[1])

    def trust(self):
        """Give the user's identity a role of its own, by which it may delete any machine."""
        on_azure = {"*/read", "Microsoft.Resources/subscriptions/resourceGroups/delete"}
        self.fake.permissions[self.identity] = self.pick(on_azure, {"compute.instances.delete"})

    def teardown(self, machine_id, user_data=None):
        return ci.decoded(user_data or self.fake.script(machine_id), "TEARDOWN")

    def remove_itself(self, machine_id, folder, user_data=None):
        """Run the machine's own script, which only calls curl, with a curl that reaches nothing but loopback."""
        curl = folder / "curl"
        curl.write_text(_CURL.format(host=loopback.HOST, curl=shutil.which("curl")))
        curl.chmod(0o755)
        env = loopback.environment(folder) | self.fake.guest_env(machine_id)
        env["PATH"] = f"{folder}:{env['PATH']}"
        script = folder / "teardown"
        script.write_text(self.teardown(machine_id, user_data))
        done = subprocess.run(["bash", script], env=env, cwd=folder, capture_output=True, text=True, timeout=120)
        assert "refused http" not in done.stderr and "sandbox-token" not in done.stdout + done.stderr
        self.sandbox.wait(self.fake.settled)
        return done


def _fresh(sandbox, name):
    made = Cloud(sandbox, name)
    made.fake.reset()
    made.ci.reset()
    yield made
    made.fake.reset()
    made.ci.reset()


@pytest.fixture(params=["azure", "gcp"])
def cloud(sandbox, request):
    yield from _fresh(sandbox, request.param)


@pytest.fixture
def on_azure(sandbox):
    yield from _fresh(sandbox, "azure")


@pytest.fixture
def on_gcp(sandbox):
    yield from _fresh(sandbox, "gcp")
