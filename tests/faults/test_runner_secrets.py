"""A life with a failed start in it, on each cloud, under TF_LOG=trace."""

from tests.acceptance.runner.support import encoded, resource
from tests.sandbox import azure, ci, gcp
from tests.sandbox.ec2 import Ec2
from tests.sandbox.kubernetes import TOKEN as CLUSTER_TOKEN
from tests.sandbox.kubernetes import Kubernetes
from tests.sandbox.kubernetes.node import Outcome
from tests.sandbox.loopback import SAFE

SCRIPT = "export MODEL_KEY=sandbox-model-key\n"


def test_no_secret_reaches_the_log_or_a_diagnostic(workspace, sandbox):
    ec2, arm, compute, cluster = Ec2(sandbox), azure.Azure(sandbox), gcp.Gcp(sandbox), sandbox.get(Kubernetes)
    namespace = cluster.namespace("runner-secrets")
    w = workspace(ec2, arm, compute, mode="source", env={"KUBERNETES_CONFIGURATION": cluster.kubeconfig(namespace)})
    w.env |= {"TF_LOG": "trace", "TF_LOG_PATH": str(w.dir / "trace.log")}
    given = {"driver": "github", "repo": ec2.ci.github, "forward_credentials": True, "startup_script": encoded(SCRIPT)}
    clouds = ("aws", "azure", "gcp", "kubernetes")
    w.write("".join(resource("muster_cml_runner", each, cloud=each, **given) for each in clouds))

    def leaking(*_):
        own = " ".join([*ec2.ci.hub.tokens])
        return f"+ {ci.TOKEN} {azure.SECRET} {own}\n{ci.failed(f'Bad credentials {ci.TOKEN}')}\n"

    ec2.ci.reset()
    ec2.guest = arm.guest = compute.guest = leaking
    cluster.node.steer(namespace, lambda _: Outcome(None, leaking()))
    failed = w.apply(fails=True)
    assert failed.errors.count("Bad credentials (sensitive)") >= len(clouds)
    ec2.guest = arm.guest = compute.guest = ec2.ci.boot
    cluster.node.steer(namespace, cluster.node.boot)
    shown = failed.stdout + w.apply(replan=False).stdout
    made = {each: w.state(f"muster_cml_runner.{each}") for each in clouds}
    teardowns = [
        ci.settings(fake.script(made[each]["id"]))["MUSTER_TEARDOWN"]
        for each, fake in (("azure", arm), ("gcp", compute))
    ]
    shown += w.destroy().stdout + (w.dir / "trace.log").read_text()

    assert all(text in shown for text in ("ec2:RunInstances", "Reading the serial console", "calling POST /apis/batch"))
    secrets = [ci.TOKEN, encoded(ci.TOKEN), CLUSTER_TOKEN, SAFE["AWS_SECRET_ACCESS_KEY"], azure.SECRET, azure.SIGNATURE]
    secrets += [
        *ec2.ci.hub.tokens,
        *arm.tokens,
        *compute.tokens,
        *teardowns,
        "PRIVATE KEY",
        "sandbox-model-key",
        encoded(SCRIPT),
    ]
    secrets += [
        key.splitlines()[3] for key in (compute.key["private_key"], *(each["ssh_private"] for each in made.values()))
    ]
    assert [each for each in secrets if each in shown] == []
