"""One way to put machines on each of the four clouds and to tamper with them, for the tests of `machines`."""

import copy
import json
import secrets
import sys
import threading
import types
import uuid
from typing import NamedTuple

import pytest

from resources.__main__ import COMMANDS
from resources.catalog import MUSTER
from resources.clients import Clients
from resources.common.compute import clouds, machine_ids
from resources.common.compute.clouds import machine_tags
from resources.settings import NoSettings
from tests.acceptance.runner.support import tags
from tests.sandbox import azure, gcp
from tests.sandbox.ci import TOKEN, Ci
from tests.sandbox.ec2 import Ec2, failure
from tests.sandbox.fakecloud import Refusal
from tests.sandbox.kubernetes import Kubernetes
from tests.sandbox.kubernetes.node import Outcome
from tests.sandbox.web import reply
from tfplugin import Operation
from tfplugin.terminal import run_command
from tfplugin.testing import Host

PAST = "2020-01-01T00:00:00Z"


class Run(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def by_id(self):
        return {each["id"]: each for each in json.loads(self.out)}

    @property
    def outcomes(self):
        return {name: each["outcome"] for name, each in self.by_id.items() if each["outcome"]}


class Site:
    """A region of one cloud that holds nothing yet.

    - `stop(id)`, `mark(id, key, value)`: power it off; set one of muster's own tags, or remove it with None.
    - `clone(id, name)`: another machine with its tags, as the cloud's console would make. Gives the clone's own id.
    - `add_go(id)`, `add_foreign(name)`: a machine of the Go provider; someone else's.
    - `refuse_delete()`: the next order to delete fails.
    - `left()`: the names of what exists, machines and parts.
    """

    region = "eu-north"

    def __init__(self, sandbox):
        self.sandbox, self.ci = sandbox, sandbox.get(Ci)
        self.ci.reset()
        self._made = {}

    def machine(self, kind="muster_machine", **arguments):
        made = Host(MUSTER).manage(kind)
        made.apply({"cloud": self.cloud, "region": self.region} | arguments)
        self._made[made.state["id"]] = made
        return made.state["id"]

    def destroy(self, name):
        self._made[name].destroy(refresh=False)

    def runner(self, **arguments):
        return self.machine("muster_cml_runner", **{"driver": "github", "repo": self.ci.github} | arguments)

    def stray(self, **arguments):
        self.stop(made := self.runner(**arguments))
        return made

    def go_machine(self):
        self.add_go(name := machine_ids.new_id("go"))
        return name

    def list_instances(self, region=None, only=""):
        backend = clouds.backend_class(self.cloud)(Clients(NoSettings()), Operation(threading.Event(), 60))
        return backend.list_instances(region or self.region, only)

    def holds(self, name):
        return any(name in each for each in self.left())

    def close(self):
        self.fake.reset()


class OnAws(Site):
    cloud, native, record, elsewhere = "aws", "eu-north-1", f"{machine_tags.RECORD}-0", "eu-west"

    def __init__(self, sandbox):
        super().__init__(sandbox)
        self.fake = sandbox.get(Ec2)
        self.env, self.client = self.fake.env, self.fake.client(self.native)
        self.close()

    def close(self):
        self.fake.reset()
        if ids := [each["InstanceId"] for each in self.fake.instances("", self.native)]:
            self.client.terminate_instances(InstanceIds=ids)
        for each in self.client.describe_key_pairs()["KeyPairs"]:
            self.client.delete_key_pair(KeyName=each["KeyName"])

    def instance(self, name):
        return self.fake.instances(name, self.native)[0]

    def stop(self, name):
        self.client.stop_instances(InstanceIds=[self.instance(name)["InstanceId"]])

    def start(self, name):
        self.client.start_instances(InstanceIds=[self.instance(name)["InstanceId"]])

    def mark(self, name, key, value):
        own = [self.instance(name)["InstanceId"]]
        if value is None:
            self.client.delete_tags(Resources=own, Tags=[{"Key": key}])
        else:
            self.client.create_tags(Resources=own, Tags=[{"Key": key, "Value": value}])

    def launch(self, key, held, **more):
        tagged = [{"ResourceType": "instance", "Tags": [{"Key": k, "Value": v} for k, v in held.items()]}]
        image = self.client.describe_images()["Images"][0]["ImageId"]
        given = {"KeyName": key, "TagSpecifications": tagged, "InstanceType": "t3.micro"} | more
        return self.client.run_instances(ImageId=image, MinCount=1, MaxCount=1, **given)["Instances"][0]["InstanceId"]

    def clone(self, name, other):
        """It keeps the tag `Id`, and so its name."""
        made = self.launch(other, tags(self.instance(name)))
        self.client.stop_instances(InstanceIds=[made])
        return made

    def add_go(self, name):
        self.client.create_key_pair(KeyName=name)
        self.launch(name, {"Name": name, "Id": name})

    def add_foreign(self, name):
        self.launch(name, {"Name": name})

    def refuse_delete(self):
        once = threading.Lock()

        def intercept(action, send):
            refused = action == "TerminateInstances" and once.acquire(blocking=False)
            return failure(400, "OperationNotPermitted", "It is protected.") if refused else send()

        self.fake.intercept = intercept

    def left(self):
        return self.fake.holdings("", [self.native])


class OnAzure(Site):
    cloud, native, record, elsewhere = "azure", "northeurope", f"{machine_tags.RECORD}-0", "eu-west"

    def __init__(self, sandbox):
        super().__init__(sandbox)
        self.fake = sandbox.get(azure.Azure)
        self.fake.reset()
        self.env, self.stop, self.left = self.fake.env | self.ci.env, self.fake.power_off, self.fake.holds

    def group(self, name):
        return self.fake.objects[f"{azure.ROOT}/resourceGroups/{name}"]

    def mark(self, name, key, value):
        held = self.group(name)
        held["tags"] = {k: v for k, v in (held["tags"] | {key: value}).items() if v is not None}

    def clone(self, name, other):
        for held in (self.group(name), self.fake.part(name)):
            made = copy.deepcopy(held) | {"id": held["id"].replace(name, other)}
            self.fake.objects[made["id"]] = made
        made["properties"]["vmId"] = str(uuid.uuid4())
        self.stop(other)
        return made["properties"]["vmId"]

    def add_go(self, name):
        self.fake.add_go_machine(name, self.native)

    def add_foreign(self, name):
        self.add_go(name)
        self.fake.part(name)["properties"]["osProfile"]["computerName"] = name

    def refuse_delete(self):
        self.fake.faults["resourceGroups/delete"] = [Refusal(409, "ScopeLocked", "It is protected.")]


class OnGcp(Site):
    cloud, native, record, elsewhere = "gcp", "europe-north1-a", machine_tags.RECORD, "eu-west"

    def __init__(self, sandbox):
        super().__init__(sandbox)
        self.fake = sandbox.get(gcp.Gcp)
        self.fake.reset()
        self.env, self.stop, self.left = self.fake.env | self.ci.env, self.fake.power_off, self.fake.holds

    def mark(self, name, key, value):
        items = self.fake.metadata(name) | {key: value}
        self.fake.instance(name)["metadata"]["items"] = [{"key": k, "value": v} for k, v in items.items() if v]

    def clone(self, name, other):
        made = copy.deepcopy(self.fake.instance(name)) | {"name": other, "id": str(secrets.randbits(63))}
        self.fake.objects[f"{made['zone']}/instances/{other}"] = made | {"status": "TERMINATED"}
        return made["id"]

    def add_go(self, name):
        self.fake.add_go_machine(name, self.native)

    def add_foreign(self, name):
        self.add_go(name)
        self.fake.instance(name)["networkInterfaces"][0]["network"] = f"{gcp.ROOT}/global/networks/default"

    def refuse_delete(self):
        self.fake.faults["instances.delete"] = [Refusal(400, "invalid", "It is protected.")]


class OnKubernetes(Site):
    cloud, native, record, elsewhere = "kubernetes", Site.region, machine_tags.RECORD, None

    def __init__(self, sandbox):
        super().__init__(sandbox)
        self.fake = sandbox.get(Kubernetes)
        self.ns = self.fake.namespace("strays")
        self.env = self.ci.env | {"KUBERNETES_CONFIGURATION": self.fake.kubeconfig(self.ns)}

    def close(self):
        self.fake.intercept = None

    def stop(self, name):
        self.fake.node.steer(self.ns, Outcome(0), name)
        self.sandbox.wait(lambda: any(each["status"]["phase"] == "Succeeded" for each in self.pods(name)))

    def pods(self, name):
        return [each for each in self.fake.list("pods", self.ns) if each["metadata"]["labels"]["job-name"] == name]

    def mark(self, name, key, value):
        self.fake.must("PATCH", self.fake.path("jobs", self.ns, name), {"metadata": {"annotations": {key: value}}})

    def add_job(self, name, container, annotations=None, **spec):
        pod = {
            "restartPolicy": "Never",
            "containers": [{"image": "cml", "command": ["bash", "-c", "true"]} | container],
        }
        job = {"metadata": {"name": name, "annotations": annotations}, "spec": spec | {"template": {"spec": pod}}}
        return self.fake.must("POST", self.fake.path("jobs", self.ns), job)["metadata"]["uid"]

    def clone(self, name, other):
        made = self.add_job(other, {"name": name}, self.fake.get("jobs", self.ns, name)["metadata"]["annotations"])
        self.stop(other)
        return made

    def add_go(self, name):
        self.fake.node.steer(self.ns, Outcome(None), name)
        container = {"name": name, "resources": {"limits": {"cpu": "1", "memory": "1Gi"}}}
        self.add_job(name, container, backoffLimit=1, ttlSecondsAfterFinished=0)
        self.sandbox.wait(lambda: any(each["status"]["phase"] == "Running" for each in self.pods(name)))

    def add_foreign(self, name):
        self.add_job(name, {"name": name})

    def refuse_delete(self):
        once, status = threading.Lock(), {"kind": "Status", "apiVersion": "v1", "message": "It is protected."}

        def intercept(request, forward):
            refused = request.method == "DELETE" and once.acquire(blocking=False)
            return reply(403, status | {"code": 403, "reason": "Forbidden"}) if refused else forward(request)

        self.fake.intercept = intercept

    def left(self):
        return [
            f"{kind}/{each['metadata']['name']}" for kind in ("jobs", "pods") for each in self.fake.list(kind, self.ns)
        ]


SITES = {each.cloud: each for each in (OnAws, OnAzure, OnGcp, OnKubernetes)}


@pytest.fixture
def machines(site, capsys, monkeypatch):
    """Runs the command in this process. `answer()` gives what a user types; without it, stdin is empty.

    Unless `repos` says otherwise, a removal may unregister from the sandbox's repositories. `region` may be None.
    """

    def run(*flags, answer=None, repos=(site.ci.github, site.ci.gitlab), region=site.region):
        stdin = types.SimpleNamespace(buffer=types.SimpleNamespace(readline=answer or bytes))
        monkeypatch.setattr(sys, "stdin", stdin)
        capsys.readouterr()
        given = [f"--region={region}"] * bool(region) + [f"--repo={each}" for each in repos if "--delete" in flags]
        code = run_command(MUSTER, COMMANDS, ["machines", "--cloud", site.cloud, *given, *flags])
        out, err = capsys.readouterr()
        assert not any(word in out + err for word in ("Traceback", "Unexpected", TOKEN)), out + err
        return Run(code, out, err)

    return run


def on(*names):
    """For a test that holds on only some clouds."""
    return pytest.mark.parametrize("site", names, indirect=True)


@pytest.fixture(params=SITES)
def site(sandbox, request, monkeypatch):
    made = SITES[request.param](sandbox)
    for name, value in made.env.items():
        monkeypatch.setenv(name, value)
    yield made
    made.close()
    made.ci.reset()
