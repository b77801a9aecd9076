"""Each way to name a cluster and an identity, against the real API server."""

import base64
import json
import tempfile
import threading

import pytest

from resources.clients import Clients
from resources.clients.kube import POD, Cluster, Kube, config
from resources.settings import Settings
from resources.settings.kubernetes import ExecPlugin, KubernetesSettings
from tests.harness.diagnostics import raises
from tests.harness.hcl import quote
from tests.sandbox.kubernetes import TOKEN, Kubernetes, self_signed
from tests.sandbox.loopback import HOST
from tfplugin import Operation, ProviderError


@pytest.fixture
def cluster(sandbox, monkeypatch, tmp_path):
    for name in ("KUBECONFIG", "KUBERNETES_SERVICE_HOST", "HTTPS_PROXY", "https_proxy"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    return sandbox.get(Kubernetes)


def connect(**block):
    return client(Clients(Settings(kubernetes=KubernetesSettings(**block) if block else None)).get(Cluster))


def client(cluster):
    return Kube(cluster, Operation(threading.Event(), 600))


def reaches(kube):
    return kube.find(POD, "default", "none") is None


def credential(**status):
    return json.dumps(
        {"apiVersion": "client.authentication.k8s.io/v1beta1", "kind": "ExecCredential", "status": status}
    )


def test_the_providers_block(workspace, cluster):
    certificate, key = (pem.replace("\n", "\r\n") for pem in cluster.client_pair)
    plugin = f'command = "sh"\nargs = ["-c", "echo \\"$OUT\\""]\nenv = {{ OUT = {quote(credential(token=TOKEN))} }}'
    identities = {
        "token": f'token = "{TOKEN}\\n"',
        "pair": f"client_certificate = {quote(certificate)}\nclient_key = {quote(key)}",
        "plugin": f"exec {{\n{plugin}\n}}",
    }
    ns, hcl = cluster.namespace("connection"), ""
    for name, identity in identities.items():
        hcl += f"""
        provider "muster" {{
          alias = "{name}"
          kubernetes {{
            host = "{cluster.direct_url}"
            cluster_ca_certificate = {quote(cluster.ca)}
            {identity}
          }}
        }}
        resource "muster_kjob_application_profile" "{name}" {{
          provider = muster.{name}
          namespace = "{ns}"
          name = "{name}"
          supported_modes = []
        }}"""
    workspace(mode="source").apply(hcl, replan=False)
    assert cluster.holdings(ns) == [f"applicationprofiles/{name}" for name in sorted(identities)]


def test_the_first_of_several_files_chooses_the_context(cluster, monkeypatch, tmp_path):
    document = json.loads(cluster.kubeconfig("mine"))
    document["clusters"][0]["cluster"]["certificate-authority"] = "ca.crt"
    (tmp_path / "ca.crt").write_text(cluster.ca)
    (tmp_path / "first").write_text("\ufeff" + json.dumps(document, indent=1).replace("\n", "\r\n"))
    (tmp_path / "second").write_text(cluster.kubeconfig(server=f"https://{HOST}:1").replace('"sandbox"', '"other"'))
    monkeypatch.setenv("KUBECONFIG", f"{tmp_path}/absent:{tmp_path}/first:{tmp_path}/second")
    assert reaches(connect())
    assert connect().namespace == "mine"
    with raises("temporary_failure") as caught:
        reaches(connect(config_context="other"))
    assert f"https://{HOST}:1" in caught.value.summary
    with raises("missing_kubeconfig_entry") as caught:
        reaches(connect(config_context="sandbx"))
    assert "context 'sandbx'" in caught.value.summary


def test_a_switch_of_context_does_not_move_a_running_provider(cluster, tmp_path):
    (tmp_path / "config").write_text(cluster.kubeconfig("first"))
    kube = connect(config_path="~/config")
    assert kube.namespace == "first"
    (tmp_path / "config").write_text(cluster.kubeconfig("second", server=f"https://{HOST}:1"))
    assert reaches(kube)
    assert kube.namespace == "first"


def test_the_default_file_lends_no_credentials_to_another_host(cluster, tmp_path):
    (tmp_path / ".kube").mkdir()
    (tmp_path / ".kube" / "config").write_text(cluster.kubeconfig())
    assert reaches(connect())
    with pytest.raises(ProviderError, match="system:anonymous"):
        reaches(connect(host=cluster.url, cluster_ca_certificate=cluster.ca))


def test_inside_a_pod_a_rotated_token_is_read_again(cluster, monkeypatch, tmp_path):
    for name, text in {"ca.crt": cluster.ca, "token": "an-expired-token", "namespace": "pods"}.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(config, "SERVICE_ACCOUNT", str(tmp_path))
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", HOST)
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", cluster.url.rpartition(":")[2])
    kube = connect()
    with pytest.raises(ProviderError, match="Unauthorized"):
        reaches(kube)
    (tmp_path / "token").write_text(TOKEN + "\n")
    assert reaches(kube)
    assert kube.namespace == "pods"


def test_a_plugin_runs_again_when_its_credential_expires(cluster, tmp_path):
    certificate, key = cluster.client_pair
    output = credential(
        clientCertificateData=certificate, clientKeyData=key, expirationTimestamp="2020-01-01T00:00:00Z"
    )
    plugin = ExecPlugin(command="sh", args=["-c", f'echo >>{tmp_path}/runs; printf %s "$OUT"'], env={"OUT": output})
    kube = connect(host=cluster.direct_url, cluster_ca_certificate=cluster.ca, exec=plugin)
    assert reaches(kube) and reaches(kube)
    assert (tmp_path / "runs").read_text() == "\n\n"


def test_a_key_is_left_in_no_file(cluster, monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    encoded = (base64.b64encode(pem.encode()).decode() for pem in cluster.client_pair)
    user = dict(zip(("client-certificate-data", "client-key-data"), encoded, strict=True))
    text = cluster.kubeconfig(server=cluster.direct_url, user=user)
    assert reaches(client(Cluster.from_text(Clients(Settings()), text, "it")))
    assert list(tmp_path.iterdir()) == []


@pytest.mark.filterwarnings("ignore:Unverified HTTPS")
def test_failures_name_their_cause(cluster, tmp_path):
    (tmp_path / "broken").write_text("users:\n- user: {token: very-secret-token\n")
    failing = ExecPlugin(command="sh", args=["-c", "echo log in first >&2; exit 3"])
    cases = {
        ("untrusted_certificate", cluster.url): {
            "host": cluster.url,
            "cluster_ca_certificate": self_signed("CN=other")[0],
        },
        ("exec_plugin_failed", "3. log in first"): {"host": cluster.url, "exec": failing},
        ("invalid_exec_output", "echo"): {"host": cluster.url, "exec": ExecPlugin(command="echo", args=["[]"])},
        ("exec_plugin_missing", "no-such-plugin"): {"host": cluster.url, "exec": ExecPlugin(command="no-such-plugin")},
        ("invalid_kubeconfig", r"\(line 3\)\.$"): {"config_path": str(tmp_path / "broken")},
        ("unreadable_file", "No such file"): {"config_path": "~/absent"},
    }
    for (code, fact), block in cases.items():
        with raises(code) as caught:
            reaches(connect(**block))
        caught.match(fact)
    assert reaches(connect(host=cluster.url.removeprefix("https://"), insecure=True, token=TOKEN))


def test_a_plugin_that_hangs_is_killed(cluster, monkeypatch):
    monkeypatch.setattr("resources.clients.kube.exec_plugin.PLUGIN_SECONDS", 0.2)
    with raises("exec_plugin_timeout"):
        reaches(connect(host=cluster.url, exec=ExecPlugin(command="sleep", args=["1000"])))
