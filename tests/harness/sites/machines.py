"""The four clouds of runners and machines, each with the CI service."""

import json
import re
import urllib.parse

from tests.harness.sites import EXPIRED, SERVER_ERROR, THROTTLED, Site, Upstream
from tests.harness.sites.aws import AwsSite
from tests.harness.sites.kubernetes import ClusterSite
from tests.sandbox import web
from tests.sandbox.azure import Azure
from tests.sandbox.certificate import Certificate
from tests.sandbox.ci import TOKEN, Ci
from tests.sandbox.ec2 import Ec2, failure
from tests.sandbox.fakecloud import Refusal
from tests.sandbox.gcp import Gcp

STATUS = {THROTTLED: 429, SERVER_ERROR: 500, EXPIRED: 401}


def anonymous(text):
    """Without what differs from run to run."""
    ids = r"cml-\w+-\w{8}-\w{8}|operation-\w+|(?<=roleAssignments/).*|\w{8}(?=/setIamPolicy)|(?<=muster-runner-)\w+"
    return re.sub(ids, "*", text)


class CiUpstream(Upstream):
    def name(self, request):
        return f"{request.method} {re.sub(r'[0-9]+$', '*', request.path.rpartition('/')[2])}"

    def refuse(self, fault, request):
        said = {THROTTLED: "API rate limit exceeded", SERVER_ERROR: "Server Error", EXPIRED: "Bad credentials"}
        return web.reply(STATUS[fault], {"message": said[fault]})


class CloudSite(Site):
    sample = 3
    region = "us-west"

    def __init__(self, sandbox, slot=0):
        super().__init__(sandbox, slot)
        self.ci = CiUpstream(sandbox.get(Ci).url)

    @property
    def repo(self):
        return f"{self.ci.proxy_url}/example/model"

    def remove(self, kind, state):
        """As a machine that ends by itself: its runner signs off."""
        self.end(state)
        self.sandbox.get(Ci).remove(name=state["id"])


class Ec2Upstream(Upstream):
    def name(self, request):
        return urllib.parse.parse_qs(request.body.decode())["Action"][0]

    def reads(self, request):
        return self.name(request).startswith(("Describe", "Get"))

    def absent(self, request):
        if self.name(request) != "DescribeInstances":
            return None
        if b"InstanceId.1" in request.body:
            return failure(400, "InvalidInstanceID.NotFound", "The instance ID does not exist")
        return web.Response(200, b"<DescribeInstancesResponse><reservationSet/></DescribeInstancesResponse>")

    def refuse(self, fault, request):
        return failure(
            *{
                THROTTLED: (503, "RequestLimitExceeded", "Request limit exceeded."),  # EC2's 429
                SERVER_ERROR: (500, "InternalError", "An internal error has occurred."),
                EXPIRED: (400, "RequestExpired", "Request has expired."),
            }[fault]
        )


class Ec2Site(CloudSite, AwsSite):
    """Each slot has a region that no other test uses."""

    family, cloud = "Runners on AWS", "aws"
    REGIONS = (
        *("us-east-2", "us-west-2", "eu-west-2", "eu-west-3", "eu-central-1", "ca-central-1", "sa-east-1"),
        *("ap-south-1", "ap-northeast-1", "ap-northeast-2", "ap-southeast-1", "ap-southeast-2"),
    )

    def __init__(self, sandbox, slot=0):
        super().__init__(sandbox, slot)
        self.region, self.ec2 = self.REGIONS[slot], Ec2(sandbox)
        self.client = self.ec2.client(self.region)
        self.front(Ec2Upstream(self.ec2.url), self.ci)

    def env(self):
        return self.ec2.env | {"AWS_ENDPOINT_URL_EC2": self.upstreams[0].proxy_url}

    def reset(self):
        for each in self.ec2.instances("", self.region):
            self.client.terminate_instances(InstanceIds=[each["InstanceId"]])
        for each in self.client.describe_key_pairs()["KeyPairs"]:
            self.client.delete_key_pair(KeyName=each["KeyName"])
        for each in self._groups():
            self.client.delete_security_group(GroupId=each["GroupId"])

    def end(self, state):
        ids = [each["InstanceId"] for each in self.ec2.instances(state["id"], self.region)]
        self.client.terminate_instances(InstanceIds=ids)
        for each in self._groups():
            self.client.delete_security_group(GroupId=each["GroupId"])

    def holdings(self):
        groups = [f"{each['GroupName']} with {len(each['IpPermissions'])} rule" for each in self._groups()]
        return [*map(anonymous, self.ec2.holdings("", [self.region])), *groups]

    def _groups(self):
        return [
            each for each in self.client.describe_security_groups()["SecurityGroups"] if each["GroupName"] != "default"
        ]


class FakeUpstream(Upstream):
    """`words` has the code and the message for each fault; `missing` the code for an object that is not there."""

    def __init__(self, fake, words, missing):
        super().__init__(fake.url)
        self.fake, self.words, self.missing = fake, words, missing

    def absent(self, request):
        if request.method == "GET" and "/cml-" in request.path:
            return self.fake.refuse(Refusal(404, self.missing, "The resource was not found."))
        return None

    def name(self, request):
        parts = anonymous(request.path).split("/")
        return f"{request.method} {':'.join(parts[-2:])}"

    def reads(self, request):
        return request.method == "GET" or request.path.endswith("/retrieveBootDiagnosticsData")

    def refuse(self, fault, request):
        return self.fake.refuse(Refusal(STATUS[fault], *self.words[fault]))

    def send(self, request):
        return self.fake.handle(request)


class SignIn(FakeUpstream):
    def __init__(self, site, words):
        super().__init__(site.fake, words, None)
        self.site = site

    def send(self, request):
        return self.refuse(EXPIRED, request) if self.site.signed_out else super().send(request)

    def reads(self, request):
        return True

    def refuse(self, fault, request):
        busy = "temporarily_unavailable", "The service is busy."
        code, message = self.words if fault == EXPIRED else busy
        return web.reply(STATUS[fault], {"error": code, "error_description": message})


class FakeSite(CloudSite):
    def reset(self):
        self.fake.reset()

    def renewing(self):
        self.fake.token_seconds = 1
        return {"SANDBOX_TOKENS": "short"}  # a provider that is running has a long one

    def end(self, state):
        self.fake.vanish(state["id"])

    def holdings(self):
        return sorted(map(anonymous, self.fake.holds()))


class AzureSite(FakeSite):
    family, cloud = "Runners on Azure", "azure"

    def __init__(self, sandbox, slot=0):
        super().__init__(sandbox, slot)
        self.fake = Azure(sandbox)
        words = {
            THROTTLED: ("TooManyRequests", "The request is being throttled."),
            SERVER_ERROR: ("InternalServerError", "Encountered internal server error."),
            EXPIRED: ("ExpiredAuthenticationToken", "The access token has expired."),
        }
        login = SignIn(self, ("invalid_client", "AADSTS7000222: The provided client secret keys are expired."))
        login.serve = sandbox.get(Certificate).context
        self.front(FakeUpstream(self.fake, words, "ResourceGroupNotFound"), login, self.ci)

    def env(self):
        url, login = self.fake.url, self.fake.login = [each.proxy_url for each in self.upstreams[:2]]  # for its links
        return self.fake.env | {"ARM_RESOURCE_MANAGER_ENDPOINT": url, "AZURE_AUTHORITY_HOST": login, "CML_TOKEN": TOKEN}

    def elsewhere(self):
        return {"AZURE_SUBSCRIPTION_ID": "99999999-0000-0000-0000-000000000000"}


class GcpSite(FakeSite):
    """The network and the firewall rule that all machines share are made anew in each case, and never deleted."""

    family, cloud = "Runners on GCP", "gcp"

    def __init__(self, sandbox, slot=0):
        super().__init__(sandbox, slot)
        self.fake = Gcp(sandbox)
        words = {
            THROTTLED: ("rateLimitExceeded", "Rate Limit Exceeded"),
            SERVER_ERROR: ("backendError", "Internal error. Please try again."),
            EXPIRED: ("authError", "Request had invalid authentication credentials."),
        }
        login = SignIn(self, ("invalid_grant", "Invalid JWT Signature."))
        self.front(FakeUpstream(self.fake, words, "notFound"), login, self.ci)

    def env(self):
        url, login = (each.proxy_url for each in self.upstreams[:2])
        return {
            "GOOGLE_APPLICATION_CREDENTIALS_DATA": json.dumps(self.fake.key | {"token_uri": f"{login}/token"}),
            "CLOUDSDK_API_ENDPOINT_OVERRIDES_COMPUTE": f"{url}/compute/v1/",
            "CLOUDSDK_API_ENDPOINT_OVERRIDES_IAM": url,
            "CML_TOKEN": TOKEN,
        }

    def elsewhere(self):
        key = json.loads(self.env()["GOOGLE_APPLICATION_CREDENTIALS_DATA"]) | {"project_id": "other-project"}
        return {"GOOGLE_APPLICATION_CREDENTIALS_DATA": json.dumps(key)}


class KubernetesSite(CloudSite, ClusterSite):
    family, cloud = "Runners on Kubernetes", "kubernetes"

    def __init__(self, sandbox, slot=0):
        super().__init__(sandbox, slot)
        self.name = self.cluster.namespace("runfaults")
        self.front(self.ci)

    def pointing(self, label, user):
        config = self.cluster.kubeconfig(self.name, server=self.upstreams[0].proxy_url, user=user)
        return {"KUBERNETES_CONFIGURATION": config, "CML_TOKEN": TOKEN}

    def end(self, state):
        self.remove_named("jobs", state["id"])

    def reset(self):
        self.cluster.must("DELETE", self.cluster.path("jobs", self.name) + "?propagationPolicy=Background")

    def holdings(self):
        """Once the garbage collector has taken what belonged to a Job that is gone."""

        def settled():
            held = [(kind, each) for kind in ("jobs", "pods", "secrets") for each in self.cluster.list(kind, self.name)]
            owners = {owner["uid"] for _, each in held for owner in each["metadata"].get("ownerReferences", [])}
            return owners <= {each["metadata"]["uid"] for _, each in held} and [[kind for kind, _ in held]]

        return self.sandbox.wait(settled)[0]
