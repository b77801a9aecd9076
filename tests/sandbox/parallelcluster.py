"""The real ParallelCluster API server and CLI, on moto."""

import functools
import shlex

from tests.paths import CONDA_BIN, ROOT, SANDBOX_PYTHON
from tests.sandbox import web
from tests.sandbox.aws import Moto
from tests.sandbox.loopback import HOST, REGION, free_port

PROGRAM = "tests.sandbox.programs.parallelcluster"
QUIET_NODE = {"JSII_SILENCE_WARNING_UNTESTED_NODE_VERSION": "1", "JSII_SILENCE_WARNING_DEPRECATED_NODE_VERSION": "1"}


class ParallelCluster:
    """An empty provider block finds it, through moto's API Gateway. `url` is its direct address."""

    def __init__(self, sandbox):
        self._sandbox = sandbox
        self.moto = moto = sandbox.get(Moto)
        port = free_port()
        self.url = f"http://{HOST}:{port}"
        sandbox.spawn("parallelcluster", SANDBOX_PYTHON, "-m", PROGRAM, "api", port, env=moto.env | QUIET_NODE)
        moto.client("apigateway").create_rest_api(name="ParallelCluster")
        web.call("POST", moto.url, f"/sandbox/api?url={self.url}")
        self.subnet = self.new_subnet(REGION)
        self.cli = sandbox.dir / "pcluster"
        settings = " ".join(f"{k}={shlex.quote(str(v))}" for k, v in {**QUIET_NODE, "PYTHONPATH": ROOT}.items())
        program = f'{shlex.quote(str(SANDBOX_PYTHON))} -m {PROGRAM} cli "$@"'
        self.cli.write_text(f'#!/bin/sh\nPATH={shlex.quote(str(CONDA_BIN))}:"$PATH" {settings} exec {program}\n')
        self.cli.chmod(0o755)
        self.env = moto.env | {"TF_VAR_subnet_id": self.subnet, "TF_VAR_parent_image": "ami-00000000000000001"}
        sandbox.wait_for_port(port)

    @functools.cached_property
    def other_api(self):
        """The id and the direct address of an API in another account."""
        port, key = free_port(), self.moto.other_key
        env = self.moto.env | QUIET_NODE | {"AWS_ACCESS_KEY_ID": key}
        self._sandbox.spawn("other-parallelcluster", SANDBOX_PYTHON, "-m", PROGRAM, "api", port, env=env)
        made = self.moto.client("apigateway", REGION, key).create_rest_api(name="ParallelCluster")
        self._sandbox.wait_for_port(port)
        return made["id"], f"http://{HOST}:{port}"

    def new_subnet(self, region):
        ec2 = self.moto.client("ec2", region)
        vpc = ec2.create_vpc(CidrBlock="10.0.0.0/16")["Vpc"]["VpcId"]
        ec2.modify_vpc_attribute(VpcId=vpc, EnableDnsHostnames={"Value": True})
        subnet = ec2.create_subnet(VpcId=vpc, CidrBlock="10.0.0.0/24", AvailabilityZone=f"{region}a")
        return subnet["Subnet"]["SubnetId"]

    def call(self, method, path, document=None):
        return web.call(method, self.url, f"/v3{path}", document)

    def steer(self, name, order):
        """Make a stack's next operation `fail`, `wedge` its rollback too, `hold` it where it is, or let it `run`."""
        web.call("POST", self.moto.url, f"/sandbox/stacks?name={name}&next={order}")
