"""Clusters, images and fleets. Every slot shares the one real API server, which answers one call at a time."""

import itertools
import re

from tests.acceptance.parallelcluster.support import cluster_yaml
from tests.harness.sites import EXPIRED, SERVER_ERROR, THROTTLED, Upstream
from tests.harness.sites.aws import AwsSite
from tests.sandbox import web
from tests.sandbox.parallelcluster import ParallelCluster

_STAGE = re.compile(r"/_aws/execute-api/(\w+)/prod")
_serial = itertools.count()


class Gateway(Upstream):
    """API Gateway: the lookup of the API, and the API behind it."""

    def __init__(self, service):
        super().__init__(service.moto.url)
        self.api, self.others = service.url, {}

    def name(self, request):
        if request.path == "/":  # STS and CloudFormation
            return re.search(r"Action=(\w+)", request.body.decode())[1]
        path = re.sub(r"/fault\d+", "", _STAGE.sub("", request.path)).removeprefix("/v3").strip("/").replace("/", " ")
        return f"{request.method} {path}{' (dry run)' if 'dryrun' in request.query else ''}"

    def reads(self, request):
        return request.method == "GET" or request.path == "/" or "dryrun" in request.query

    def absent(self, request):
        if request.method == "GET" and (found := re.search(r"/(clusters|images/custom)/([^/]+)", request.path)):
            cluster = f"Cluster '{found[2]}' does not exist or belongs to an incompatible major version."
            image = f"No image or stack associated with ParallelCluster image id: {found[2]}."
            return web.reply(404, {"message": cluster if found[1] == "clusters" else image})
        return None

    def refuse(self, fault, request):
        status, code, message = {
            THROTTLED: (429, "TooManyRequestsException", "Too Many Requests"),
            SERVER_ERROR: (500, "InternalServerErrorException", "Internal server error"),
            EXPIRED: (403, "ExpiredTokenException", "The security token included in the request is expired"),
        }[fault]
        return web.reply(status, {"message": message}, **{"x-amzn-ErrorType": code})

    def send(self, request):
        if stage := _STAGE.match(request.target):
            api = self.others.get(stage[1], self.api)
            return web.forward(request._replace(target=_STAGE.sub("", request.target)), api)
        return super().send(request)


class ParallelClusterSite(AwsSite):
    family = "ParallelCluster"
    slots, sample = 6, 3
    builds_elsewhere = False

    def __init__(self, sandbox, slot=0):
        super().__init__(sandbox, slot)
        self.service = sandbox.get(ParallelCluster)
        self.front(Gateway(self.service))
        self.standing = None

    def env(self):
        return {"AWS_ENDPOINT_URL": self.upstreams[0].proxy_url}

    def elsewhere(self):
        self.upstreams[0].others = dict([self.service.other_api])
        return super().elsewhere()

    def remove(self, kind, state):
        path = f"{self.path or '/clusters'}/{self.name}"
        self.sandbox.wait(lambda: self.service.call("DELETE", path).status in (202, 404))
        self.sandbox.wait(lambda: self.service.call("GET", path).status == 404)
        self.standing = None if self.path is None else self.standing

    def reset(self):
        self.name, self.path = f"fault{next(_serial)}", "/clusters"

    def use_images(self):
        self.path = "/images/custom"

    def use_standing_cluster(self):
        """A fleet's cases reuse one cluster, and begin with it running."""
        if self.standing is None:
            self.standing = self.name
            body = {"clusterName": self.name, "clusterConfiguration": cluster_yaml(self.service.subnet)}
            assert self.service.call("POST", "/clusters", body).status == 202
            self.holdings()
        self.name, self.path = self.standing, None
        self.service.call("PATCH", f"/clusters/{self.name}/computefleet", {"status": "START_REQUESTED"})
        self.history()

    def holdings(self):
        if self.path is None:
            return None
        found = self._at_rest(f"{self.path}/{self.name}")
        link = found.get("clusterConfiguration") or found.get("imageConfiguration")
        text = link and web.call("GET", self.service.moto.url, link["url"].removeprefix(self.service.moto.url)).body
        text = text and re.sub(rb"# muster:.*\n", b"", text)  # the note that the provider stopped the fleet
        statuses = [found.get(key) for key in ("clusterStatus", "computeFleetStatus", "imageBuildStatus")]
        return ["CREATE_COMPLETE" if each == "UPDATE_COMPLETE" else each for each in statuses], text

    def history(self):
        """A fleet's status outlasts the resource."""
        return None if self.path else self._at_rest(f"/clusters/{self.name}/computefleet")["status"]

    def _at_rest(self, path):
        def look():
            found = self.service.call("GET", path).json
            statuses = [value for key, value in found.items() if key.lower().endswith("status")]
            return not re.search("IN_PROGRESS|REQUESTED|STARTING|STOPPING", " ".join(statuses)) and found

        return self.sandbox.wait(look, seconds=600)
