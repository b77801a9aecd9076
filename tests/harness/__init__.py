"""Steps that drive the real `terraform` or `tofu` in one folder."""

import json
import os
import re
import shutil
import signal
import subprocess

from tests.harness import launch
from tests.harness.result import Result
from tests.paths import CONDA_BIN, OLD_CLIS, ROOT
from tests.sandbox import loopback
from tests.sandbox.mirror import BinaryMirror

COMMAND_SECONDS = 600
CLIS = {
    "terraform": CONDA_BIN / "terraform",
    "tofu": CONDA_BIN / "tofu",
    "terraform-1.5": OLD_CLIS / "terraform",
    "tofu-1.9": OLD_CLIS / "tofu",
}


class Workspace:
    """Each step that takes `hcl` first replaces main.tf with it.

    `mode` says how the provider runs: "attached" (from source, one process for all commands, so no
    aliases), "attached-binary" (the same, with the built binary), "source" or "binary" (both launched
    by the CLI from a mirror). `env` may be edited.
    """

    def __init__(self, sandbox, folder, *services, cli="terraform", mode="attached", providers=("muster",), env=None):
        self.sandbox, self.dir, self.cli, self.mode, self.providers = sandbox, folder, cli, mode, providers
        folder.mkdir(parents=True, exist_ok=True)
        self.env = loopback.environment(folder)
        for service in services:
            self.env |= service.env
        self.env |= sandbox.get(BinaryMirror if mode == "binary" else launch.SourceMirror).env | (env or {})
        program = {"attached": launch.script, "attached-binary": launch.binary}.get(mode)
        self._programs = [program(sandbox.dir, name) for name in providers] if program else []
        self._attached, self._initialised, self._process = None, bool(program), None
        required = {name: {"source": launch.SOURCES[name]} for name in providers}
        (folder / "providers.tf.json").write_text(json.dumps({"terraform": {"required_providers": required}}))

    def write(self, hcl, name="main.tf"):
        if hcl is not None:
            (self.dir / name).write_text(hcl, newline="")

    def use_example(self, name):
        """Copy examples/NAME here. It declares its own providers."""
        (self.dir / "providers.tf.json").unlink(missing_ok=True)
        shutil.copytree(ROOT / "examples" / name, self.dir, dirs_exist_ok=True)

    def validate(self, hcl=None, *, fails=False):
        self.write(hcl)
        return self.run("validate", "-json", fails=fails)

    def plan(self, hcl=None, *options, fails=False):
        self.write(hcl)
        return self.run("plan", "-json", "-out=plan.bin", *options, fails=fails)

    def plan_unrefreshed(self):
        """For a state of an earlier release. Without a refresh, the CLI plans an update just to mark an attribute that
        is new and sensitive, although it is null. Such updates are left out of the result.
        """
        result = self.plan(None, "-refresh=false")
        changes = json.loads(self.run("show", "-json", "plan.bin").stdout).get("resource_changes", [])
        alike = {each["address"] for each in changes if each["change"]["before"] == each["change"]["after"]}
        marked = {address for address, action in result.actions.items() if action == "update"} & alike
        result.events = [
            it for it in result.events if it.get("change", {}).get("resource", {}).get("addr") not in marked
        ]
        return result

    def planned(self, address):
        """The last plan's `before`, `after`, `after_unknown` and `replace_paths` for a resource."""
        changes = json.loads(self.run("show", "-json", "plan.bin").stdout)["resource_changes"]
        return next(each["change"] for each in changes if each["address"] == address)

    def apply(self, hcl=None, *options, fails=False, replan=True):
        """Unless it `fails` or `replan` is off, also asserts that the next plan is empty."""
        self.write(hcl)
        result = self.run("apply", "-json", "-auto-approve", *options, fails=fails)
        if replan and not fails:
            self.assert_no_changes()
        return result

    def assert_no_changes(self, hcl=None):
        result = self.plan(hcl)
        assert not result.actions, self.run("show", "-no-color", "plan.bin").stdout
        return result

    def destroy(self, *, fails=False):
        result = self.run("destroy", "-json", "-auto-approve", fails=fails)
        assert fails or not self.addresses()
        return result

    def import_(self, address, import_id, *, fails=False):
        return self.run("import", "-no-color", address, import_id, fails=fails)

    def forget(self, address):
        self.run("state", "rm", address)

    def interrupt(self, when, hcl=None, command="apply", options=()):
        """Press Ctrl-C, as a terminal would, once `when()` is true."""
        self.write(hcl)
        process = self.start(command, "-json", "-auto-approve", *options)
        try:
            self.sandbox.wait(lambda: process.poll() is not None or when())
        finally:
            self.press_ctrl_c()
        return self._finish(process)

    def press_ctrl_c(self):
        """Interrupt the command that is running, from any thread."""
        if self._process.poll() is None:
            os.killpg(self._process.pid, signal.SIGINT)

    def kill(self):
        """End the command that is running, and nothing that it has started. From any thread."""
        self._process.kill()

    def kill_all(self):
        """End the command that is running, and the providers that it has started."""
        if self._process.poll() is None:
            os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()

    def printed(self):
        """What the last command has written to stdout so far."""
        return (self.dir / "stdout.log").read_text(errors="replace")

    def instances(self):
        """Address -> the state file's entry: `attributes`, and `status` if it is tainted."""
        path = self.dir / "terraform.tfstate"
        found = {}
        for resource in json.loads(path.read_text() or "{}").get("resources", []) if path.exists() else []:
            for instance in resource["instances"]:
                index = f"[{json.dumps(instance['index_key'])}]" if "index_key" in instance else ""
                prefix = "data." if resource["mode"] == "data" else ""
                found[f"{prefix}{resource['type']}.{resource['name']}{index}"] = instance
        return found

    def age(self):
        """Forget when each object was made, so that a service's denial of one is believed at once."""
        path = self.dir / "terraform.tfstate"
        path.write_text(re.sub(r'"private": ?"[^"]*"', '"private": ""', path.read_text()))

    def addresses(self):
        return sorted(address for address in self.instances() if not address.startswith("data."))

    def state(self, address):
        return self.instances()[address]["attributes"]

    def tainted(self, address):
        return self.instances()[address].get("status") == "tainted"

    def outputs(self):
        outputs = json.loads((self.dir / "terraform.tfstate").read_text())["outputs"]
        return {name: each["value"] for name, each in outputs.items()}

    def schemas(self):
        return json.loads(self.run("providers", "schema", "-json").stdout)

    def run(self, *arguments, fails=False):
        """`fails=None` takes either outcome."""
        result = self._finish(self.start(*arguments))
        assert fails is None or bool(result.code) == fails, result
        assert "Traceback" not in result.errors and "This is a fault in the provider" not in result.errors, result
        return result

    def close(self):
        if self._attached:
            self._attached.close()
            self._attached = None

    def start(self, *arguments):
        if not self._initialised:
            self._initialised = True
            self.run("init", "-no-color")
        env = self.env | {"TF_INPUT": "0", "TF_IN_AUTOMATION": "1", "GOGC": "400"}
        if self._programs:
            if not self._attached or self._attached.env != self.env:
                self.close()
                self._attached = launch.Attached(self._programs, self.env, self.dir / "provider.log")
            env["TF_REATTACH_PROVIDERS"] = json.dumps(self._attached.addresses)
        with open(self.dir / "stdout.log", "w") as stdout, open(self.dir / "stderr.log", "w") as stderr:
            self._process = subprocess.Popen(
                [CLIS[self.cli], *arguments],
                cwd=self.dir,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                start_new_session=True,
            )
        return self._process

    def _finish(self, process):
        try:
            process.wait(COMMAND_SECONDS)
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
        return Result(process.returncode, *((self.dir / f"{name}.log").read_text() for name in ("stdout", "stderr")))
