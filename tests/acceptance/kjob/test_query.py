"""Finding what a namespace holds. The contract test has what holds for every type."""

import pytest

from resources.catalog import MUSTER
from resources.clients.kube import client
from tests.harness import hcl
from tests.unit.kjob_run.support import RECORDED

PODS = "muster_kjob_pod_template"


@pytest.fixture
def host(cluster, manage):
    return manage(cluster, PODS).host


def add_template(cluster, namespace, name, **metadata):
    template = {"spec": {"containers": [{"name": "c", "image": "i"}]}}
    body = {"metadata": {"name": name, **metadata}, "template": template}
    return cluster.must("POST", cluster.path("podtemplates", namespace), body)


def test_one_query_and_one_apply_bring_in_what_kjobs_own_examples_made(workspace, cluster):
    namespace, tf = cluster.namespace("query"), workspace(cluster)
    for each in RECORDED["objects"]:
        body = each | {"metadata": {"name": each["metadata"]["name"]}}
        cluster.must("POST", cluster.path(f"{each['kind'].lower()}s", namespace), body)
    kinds = [name for name in MUSTER.resources if name.startswith("muster_kjob_") and name != "muster_kjob_run"]
    tf.write("".join(hcl.query(kind, {"namespace": namespace}) for kind in kinds), "it.tfquery.hcl")
    tf.run("query", "-json", "-generate-config-out=found.tf")
    assert list(tf.apply().actions.values()) == ["import"] * len(RECORDED["objects"])


def test_it_goes_by_the_page_and_leaves_out_what_is_anothers(host, cluster, monkeypatch):
    monkeypatch.setattr(client, "PAGE", 3)
    namespace, seen = cluster.namespace("query"), []
    for n in range(7):
        add_template(cluster, namespace, f"t{n}")
    uid = cluster.get("podtemplates", namespace, "t0")["metadata"]["uid"]
    owner = {"apiVersion": "v1", "kind": "PodTemplate", "name": "t0", "uid": uid, "controller": True}
    add_template(cluster, namespace, "u-owned", ownerReferences=[owner])
    add_template(cluster, namespace, "u-going", finalizers=["example.com/hold"])
    cluster.must("DELETE", cluster.path("podtemplates", namespace, "u-going"))
    cluster.intercept = lambda request, forward: seen.append(request.path) or forward(request)
    found = host.query(PODS, {"namespace": namespace}, whole=True).results
    assert [each.state["id"] for each in found] == [f"{namespace}/t{n}" for n in range(7)]
    assert sum("podtemplates" in path for path in seen) == 3
    seen.clear()
    assert "2" in host.query(PODS, {"namespace": namespace}, limit=2).warning("list_truncated") and len(seen) == 1


def test_a_kind_that_is_not_installed_is_a_warning_and_a_refusal_names_the_fix(host, cluster):
    cluster.intercept = lambda request, forward: forward(request._replace(target=request.target.replace("/ray", "/no")))
    assert "RayJobTemplate" in host.query("muster_kjob_ray_job_template").warning("crd_missing")
    cluster.intercept = lambda request, forward: forward(
        request._replace(headers={**request.headers, "Impersonate-User": "nobody"})
    )
    assert "set `namespace`" in host.query(PODS, fails=True).errors
    assert host.query(PODS, {"labels": {"a": "b,c!=d"}}, fails=True).paths == ['labels["a"]']
