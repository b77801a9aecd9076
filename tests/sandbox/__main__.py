"""`make sandbox`: start every server, print the environment that points a provider at them, and wait."""

import contextlib
import shlex
import signal
import sys

from tests.paths import CONDA_BIN
from tests.sandbox import Sandbox, azure, gcp, loopback
from tests.sandbox.batch import Batch
from tests.sandbox.ec2 import Ec2
from tests.sandbox.emr import Emr
from tests.sandbox.kubernetes import Kubernetes
from tests.sandbox.mirror import BinaryMirror
from tests.sandbox.parallelcluster import ParallelCluster

SERVICES = [ParallelCluster, Ec2, azure.Azure, gcp.Gcp, Kubernetes, Batch, Emr, BinaryMirror]
OVERRIDING = [
    "AWS_DEFAULT_PROFILE",
    "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS",
    "AWS_PROFILE",
    "AWS_SESSION_TOKEN",
    "KUBERNETES_CONFIGURATION",
]
IDENTITY = f"{azure.ROOT}/resourceGroups/ci/providers/Microsoft.ManagedIdentity/userAssignedIdentities/runner"
NOTE = """# Paste this into a new shell, and close that shell afterwards: it also redirects other cloud tools,
# and makes Python programs trust only the sandbox's certificate.
# A provider block that sets its own endpoint, keys or cluster, and a runner's `repo`, are not redirected."""


def example_variables(sandbox):
    return {
        "TF_VAR_subnets": f'["{sandbox.get(ParallelCluster).subnet}"]',
        "TF_VAR_security_groups": '["sg-sandbox"]',
        "TF_VAR_eks_cluster": "analytics",
        "TF_VAR_execution_role_arn": "arn:aws:iam::123456789012:role/spark",
        "TF_VAR_identity": IDENTITY,
        "TF_VAR_service_account": f"runner@{gcp.PROJECT}.iam.gserviceaccount.com",
    }


def main():
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    with Sandbox() as sandbox, contextlib.suppress(KeyboardInterrupt):
        env = dict(loopback.SAFE)
        for service in SERVICES:
            env |= sandbox.get(service).env
        print(NOTE)
        print("unset", *OVERRIDING)
        for name, value in (env | example_variables(sandbox)).items():
            print(f"export {name}={shlex.quote(value)}")
        print(f'export PATH="$PATH":{shlex.quote(str(CONDA_BIN))}')
        print("# Ready. Ctrl-C ends the servers, and all that they hold.", flush=True)
        signal.pause()


if __name__ == "__main__":
    main()
