"""moto, as the sandbox's AWS."""

import functools
import json
from pathlib import Path

import botocore.session

from tests.paths import SANDBOX_PYTHON
from tests.sandbox.loopback import HOST, REGION, SAFE, free_port

ACCOUNT, OTHER_ACCOUNT = "123456789012", "210987654321"


def client(service, url, region=REGION, key=SAFE["AWS_ACCESS_KEY_ID"]):
    keys = {"aws_access_key_id": key, "aws_secret_access_key": SAFE["AWS_SECRET_ACCESS_KEY"]}
    return botocore.session.Session().create_client(service, region, endpoint_url=url, **keys)


class Moto:
    """Knows the images in amis/*.json, and no others."""

    def __init__(self, sandbox):
        port = free_port()
        self.url = f"http://{HOST}:{port}"
        self.env = {"AWS_ENDPOINT_URL": self.url}
        self._clients = {}
        self.accounts = {}
        """By access key id. Any other key is ACCOUNT's."""
        lists = sorted(Path(__file__).with_name("amis").glob("*.json"))
        amis = sandbox.dir / "amis.json"
        amis.write_text(json.dumps([ami for path in lists for ami in json.loads(path.read_text())]))
        env = self.env | {"MOTO_AMIS_PATH": str(amis), "MOTO_IAM_LOAD_MANAGED_POLICIES": "true"}
        sandbox.spawn("moto", SANDBOX_PYTHON, "-m", "tests.sandbox.programs.moto_server", port, env=env)
        sandbox.wait_for_port(port)

    def client(self, service, region=REGION, key=SAFE["AWS_ACCESS_KEY_ID"]):
        if (service, region, key) not in self._clients:
            self._clients[service, region, key] = client(service, self.url, region, key)
        return self._clients[service, region, key]

    @functools.cached_property
    def other_key(self):
        """An access key id of OTHER_ACCOUNT. moto takes any secret with it."""
        role = f"arn:aws:iam::{OTHER_ACCOUNT}:role/other"
        key = self.client("sts").assume_role(RoleArn=role, RoleSessionName="other")["Credentials"]["AccessKeyId"]
        self.accounts[key] = OTHER_ACCOUNT
        return key
