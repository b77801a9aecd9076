"""The API server's warnings as diagnostics, and a sign-in from end to end, under the real CLI."""

import json

import pytest

from resources.catalog import MUSTER
from tests.acceptance.kjob.support import template
from tests.acceptance.kubeconfig.support import encoded
from tests.sandbox.kubernetes import TOKEN
from tests.sandbox.kubernetes.issuer import CLIENT, SECRET, Issuer
from tests.sandbox.kubernetes.proxy import Proxy
from tfplugin.testing import Host

POD = {"containers": [{"name": "c", "image": "a:1"}], "nodeSelector": {"beta.kubernetes.io/os": "linux"}}
RESTRICTED, DEPRECATED = 'would violate PodSecurity "restricted:latest"', "beta.kubernetes.io/os]: deprecated"


@pytest.fixture
def ns(cluster):
    name = cluster.namespace("warned")
    labels = {"pod-security.kubernetes.io/warn": "restricted"}
    cluster.must("PATCH", f"/api/v1/namespaces/{name}", {"metadata": {"labels": labels}})
    return name


def test_each_warning_shows_once_in_a_plan_and_in_an_apply(workspace, home, ns):
    """As a group that alone has the right, through a proxy with a password."""
    role = {"kind": "ClusterRole", "name": "cluster-admin"}
    binding = {"metadata": {"name": "lab"}, "roleRef": role, "subjects": [{"kind": "Group", "name": "lab"}]}
    home.cluster.must("POST", f"/apis/rbac.authorization.k8s.io/v1/namespaces/{ns}/rolebindings", binding)
    with Proxy("socks5", "ann:proxy-password") as proxy:
        user = {"tokenFile": "token", "as": "ann", "as-groups": ["other", "lab"]}
        home.write(user, {"proxy-url": f"socks5://ann:proxy-password@{proxy.address}"})
        w = workspace(env={"KUBECONFIG": str(home.path), "TF_LOG_PROVIDER": "debug"})
        hcl = "".join(template(ns, json.dumps(POD), kind="pod", name=name) for name in "abc")
        for result in (w.plan(hcl), w.run("apply", "-json", "plan.bin")):
            assert (result.warnings.count(RESTRICTED), result.warnings.count(DEPRECATED)) == (1, 1), result
        w.assert_no_changes()
    log = (w.dir / "provider.log").read_text()
    assert proxy.asked and "calling POST" in log and TOKEN not in log and "proxy-password" not in log


def test_an_http_proxy_with_a_password_and_kjobs_namespace_under_the_cli(workspace, home, ns):
    with Proxy("http", "ann:proxy-password") as proxy:
        document = home.write(cluster={"proxy-url": f"http://ann:proxy-password@{proxy.address}"})
        document["contexts"][0]["context"]["namespace"] = ns
        home.path.write_text(json.dumps(document))
        w = workspace(env={"KUBECONFIG": str(home.path)})
        w.apply(template(ns, name="unplaced").replace(f'"{ns}"', "null"))
        (address,) = w.addresses()
        assert proxy.asked and w.state(address)["namespace"] == "default"
        w.destroy()


def test_oidc_under_the_cli(workspace, home, ns):
    def only_the_issuers(request, forward):
        assert request.headers["Authorization"] == f"Bearer {issuer.issued[-1]}"
        return forward(request._replace(headers=dict(request.headers) | {"Authorization": f"Bearer {TOKEN}"}))

    home.cluster.intercept = only_the_issuers
    with Issuer(home.cluster.tls) as issuer:
        config = {"client-id": CLIENT, "client-secret": SECRET, "idp-issuer-url": issuer.url}
        user = {"auth-provider": {"name": "oidc", "config": config}}
        config["refresh-token"] = issuer.refresh_token
        home.write(user, {"server": home.cluster.url})
        w = workspace(env={"KUBECONFIG": str(home.path)})
        assert issuer.url in w.apply(template(ns), fails=True).error("untrusted_certificate")
        config["idp-certificate-authority-data"] = encoded(home.cluster.ca)
        home.write(user, {"server": home.cluster.url})
        w.apply()
    assert len(issuer.issued) == 1 and issuer.refresh_token in home.path.read_text()


def test_a_machine_shows_them(home, ns, monkeypatch):
    monkeypatch.setenv("KUBERNETES_CONFIGURATION", home.cluster.kubeconfig(ns, server=home.cluster.direct_url))
    machine = Host(MUSTER).manage("muster_machine")
    assert machine.apply({"cloud": "kubernetes"}).warnings.count(RESTRICTED) == 1
    machine.destroy()


def test_a_data_source_shows_them_even_when_it_fails(home):
    message = '299 - "a \\"quoted\\", word", 110 cache "stale" "Mon, 02 Jan 2006 15:04:05 GMT", 299 - "åter"'
    header = {"Warning": message.encode().decode("latin-1")}
    home.cluster.intercept = lambda request, forward: forward(request)._replace(headers=header)
    home.write(cluster={"server": home.cluster.url})
    outcome = Host(MUSTER).read_data_source("muster_kjob_application_profile", {"name": "absent"}, fails=True)
    assert outcome.warning_codes == ["kubernetes_warning"] * 2
    warnings = [each.summary for each in outcome.diagnostics if not each.error]
    assert warnings == ['Kubernetes warns: a "quoted", word', "Kubernetes warns: åter"]
