"""Configurations, and a stand-in for API Gateway in front of the real server."""

import itertools
import re

from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from tests.harness.hcl import quote
from tests.sandbox import web
from tests.sandbox.loopback import SAFE

CLUSTER, FLEET, IMAGE = "muster_cluster.c", "muster_compute_fleet_status.f", "muster_image.i"
STOP = "stop_fleet_for_update = true"
IMAGE_YAML = "Build:\n  InstanceType: c5.large\n  ParentImage: ami-00000000000000001\n"

_serial = itertools.count(1)


def fresh_name():
    return f"pc{next(_serial)}"


def cluster_yaml(subnet, nodes=10, head="t3.medium", scheduling="", more=""):
    return f"""# a comment, with é in it
Image:
  Os: alinux2023
HeadNode:
  InstanceType: {head}
  Networking:
    SubnetId: {subnet}
Scheduling:
  Scheduler: slurm{scheduling}
  SlurmQueues:
    - Name: q1
      Networking:
        SubnetIds: [{subnet}]
      ComputeResources:
        - Name: cr1
          InstanceType: c5.large
          MaxCount: {nodes}
{more}"""


def cluster(name, text, more="", check="off"):
    arguments = f'cluster_name = "{name}"\ncluster_configuration = {quote(text)}\nplan_check = "{check}"\n{more}'
    return f'resource "muster_cluster" "c" {{\n{arguments}\n}}\n'


def values(name, text, **more):
    """A cluster's arguments, for the in-process host."""
    return {"cluster_name": name, "cluster_configuration": text, "suppress_validators": ["ALL"], **more}


def fleet(name, request, more=""):
    arguments = f'cluster_name = "{name}"\nstatus_request = "{request}"\n{more}'
    return f'resource "muster_compute_fleet_status" "f" {{\n{arguments}\n}}\n'


def image(name, text=IMAGE_YAML, more=""):
    return f'resource "muster_image" "i" {{\nimage_id = "{name}"\nimage_configuration = {quote(text)}\n{more}\n}}\n'


def status(service, name, key="clusterStatus"):
    return service.call("GET", f"/clusters/{name}").json.get(key)


def fleet_status(service, name):
    return service.call("GET", f"/clusters/{name}/computefleet").json["status"]


class Gateway(web.Server):
    """Checks each request's SigV4 signature, then lets the first matching rule answer, or the real server."""

    def __init__(self, upstream):
        super().__init__(self.response)
        self.upstream, self.rules, self.requests = upstream, [], []
        self.secrets = {SAFE["AWS_ACCESS_KEY_ID"]: SAFE["AWS_SECRET_ACCESS_KEY"]}

    def on(self, pattern, respond, times=None):
        """`pattern` matches "METHOD /path?query". `respond(request)` may call `self.real(request)`."""
        self.rules.append((pattern, respond, itertools.count() if times is None else iter(range(times))))

    def edit(self, pattern, change):
        """Pass the real answer's JSON through `change`."""

        def respond(request):
            real = self.real(request)
            return web.reply(200, change(real.json)) if real.status == 200 else real

        self.on(pattern, respond)

    def real(self, request):
        return web.forward(request, self.upstream)

    def seen(self, pattern):
        return [each for each in self.requests if re.match(pattern, f"{each.method} {each.target}")]

    def response(self, request):
        if request.path.startswith("/v3") and not self.signed(request):
            return web.reply(403, {"message": "The request signature we calculated does not match."})
        self.requests.append(request)
        for pattern, respond, turns in self.rules:
            if re.match(pattern, f"{request.method} {request.target}") and next(turns, None) is not None:
                return respond(request)
        return self.real(request)

    def signed(self, request):
        form = r"Credential=([^/]+)/\d+/([^/]+)/execute-api/aws4_request, SignedHeaders=(\S+), Signature=(\w+)"
        if not (found := re.search(form, request.headers.get("Authorization", ""))) or found[1] not in self.secrets:
            return False
        headers = {name: request.headers[name] for name in found[3].split(";")}
        received = AWSRequest(request.method, self.url + request.target, headers, request.body)
        received.context["timestamp"] = request.headers["X-Amz-Date"]
        auth = SigV4Auth(Credentials(found[1], self.secrets[found[1]]), "execute-api", found[2])
        return found[4] == auth.signature(auth.string_to_sign(received, auth.canonical_request(received)), received)
