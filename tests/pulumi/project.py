"""Steps that drive the real `pulumi`, and through the bridge the built binary, in one folder."""

import json
import os
import subprocess

import yaml

from tests.harness import COMMAND_SECONDS
from tests.paths import BINARY, ROOT
from tests.sandbox import loopback

TOOLS = ROOT / ".tools" / "bin"
BRIDGE = "pulumi-resource-terraform-provider"
SETTINGS = {
    "PULUMI_CONFIG_PASSPHRASE": "sandbox",
    "PULUMI_SKIP_UPDATE_CHECK": "true",
    "PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION": "true",
    "PULUMI_DISABLE_REGISTRY_RESOLVE": "true",
    # Should Pulumi still want another host, it gets a closed port.
    "HTTPS_PROXY": f"http://{loopback.HOST}:1",
    "HTTP_PROXY": f"http://{loopback.HOST}:1",
    "NO_PROXY": f"{loopback.HOST},localhost",
}


class Project:
    """A YAML project with one stack and one package. `env` may be edited.

    A step that takes sections (`resources=`, `variables=`, `outputs=`) first makes them the program.
    """

    def __init__(self, folder, package, *services, program=BINARY):
        assert (TOOLS / "pulumi").exists() and BINARY.exists(), "run `make build pulumi-tools`"
        self.dir, self.backend, home = folder / "project", folder / "backend", folder / "home"
        # `package add` ignores a bridge on PATH, and would ask GitHub for the latest one.
        plugin = home / "plugins" / "resource-terraform-provider-v0.0.0-dev"
        for each in (self.dir, self.backend, plugin):
            each.mkdir(parents=True)
        (plugin / BRIDGE).symlink_to(TOOLS / BRIDGE)
        self.provider = folder / f"terraform-provider-{package}"
        self.provider.symlink_to(program)

        self.env = loopback.environment(folder) | SETTINGS
        for service in services:
            self.env |= service.env
        self.env |= {"PULUMI_BACKEND_URL": self.backend.as_uri(), "PULUMI_HOME": str(home)}
        self.env["PATH"] = f"{TOOLS}{os.pathsep}{self.env['PATH']}"
        self._file = self.dir / "Pulumi.yaml"
        self._file.write_text("name: test\nruntime: yaml\n")
        self.run("stack", "init", "test")
        self.run("package", "add", "terraform-provider", self.provider)
        self._header = yaml.safe_load(self._file.read_text())

    def write(self, **sections):
        if sections:
            self._file.write_text(yaml.safe_dump(self._header | sections))

    def schema(self):
        return json.loads(self.run("package", "get-schema", "terraform-provider", self.provider).stdout)

    def preview(self, *options, **sections):
        """Name -> the operations that `up` would do on that resource. Empty when nothing would change."""
        self.write(**sections)
        found = {}
        for step in json.loads(self.run("preview", "--json", *options).stdout)["steps"]:
            if step["op"] not in ("same", "read", "refresh") and "::pulumi:" not in step["urn"]:
                found.setdefault(_name(step), []).append(step["op"])
        return found

    def up(self, *, fails=False, **sections):
        """What it printed. Unless it `fails`, also asserts that the next preview shows no change."""
        self.write(**sections)
        result = self.run("up", "--yes", "--skip-preview", fails=fails)
        if not fails:
            self.assert_no_changes()
        return result.stdout + result.stderr

    def assert_no_changes(self):
        self.run("preview", "--expect-no-changes", "--diff")

    def refresh(self, *options):
        self.run("refresh", "--yes", "--skip-preview", "--diff", *options)

    def destroy(self, *, fails=False):
        result = self.run("destroy", "--yes", "--skip-preview", fails=fails)
        assert fails or not self.resources()
        return result.stdout + result.stderr

    def forget(self, name):
        self.run("state", "delete", "--yes", self.resources()[name]["urn"])

    def stored(self):
        """The stack's file, as the backend holds it."""
        return (self.backend / ".pulumi" / "stacks" / "test" / "test.json").read_text()

    def resources(self):
        """Name -> the stack's entry, with its `id`, `inputs` and `outputs`."""
        return {_name(each): each for each in self._entries() if not each["type"].startswith("pulumi:")}

    def state(self, name):
        return self.resources()[name]["outputs"]

    def outputs(self):
        return next(each["outputs"] for each in self._entries() if each["type"] == "pulumi:pulumi:Stack")

    def run(self, *arguments, fails=False):
        return self.run_program(TOOLS / "pulumi", "--non-interactive", "--color=never", *arguments, fails=fails)

    def start_up(self, **sections):
        """`up`, in a process group of its own, as from a terminal."""
        self.write(**sections)
        command = [TOOLS / "pulumi", "--non-interactive", "up", "--yes", "--skip-preview"]
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        return subprocess.Popen(command, cwd=self.dir, env=self.env, start_new_session=True, **quiet)

    def run_program(self, *command, fails=False, input=""):
        options = {"capture_output": True, "text": True, "timeout": COMMAND_SECONDS}
        result = subprocess.run(command, cwd=self.dir, env=self.env, input=input, **options)
        said = result.stdout + result.stderr
        assert bool(result.returncode) == fails, said
        assert "Traceback" not in said and "This is a fault in the provider" not in said, said
        return result

    def _entries(self):
        return json.loads(self.stored())["checkpoint"].get("latest", {}).get("resources", [])


def resource(kind, options=None, **properties):
    return {"type": kind, "properties": properties, "options": options or {}}


def imported(declared, import_id):
    return declared | {"options": {"import": import_id}}


def invoke(function, **arguments):
    return {"fn::invoke": {"function": function, "arguments": arguments}}


def _name(entry):
    return entry["urn"].rpartition("::")[2]
