"""Profiles, bundles and templates, when the cluster refuses, fails or holds another's."""

from tests.acceptance.kjob.support import JOB, job_spec, template, writes
from tests.sandbox import web


def test_a_missing_crd(workspace, cluster, ns):
    missing = web.Response(404, b"404 page not found\n")

    def without_the_group(request, forward):
        if request.path == "/apis":
            return web.reply(200, {"kind": "APIGroupList", "groups": []})
        return missing if "kjobctl" in request.path else forward(request)

    def passing(request, forward):
        return forward(request)

    cluster.intercept = without_the_group
    w = workspace(cluster)
    failed = w.apply(template(ns, more='timeouts { create = "1s" }'), fails=True)
    assert failed.actions == {JOB: "create"}
    assert "jobtemplates.kjobctl.x-k8s.io" in failed.error("crd_missing")
    assert w.addresses() == []

    cluster.calls.clear()
    cluster.intercept = lambda request, forward: (without_the_group if len(cluster.calls) < 5 else passing)(
        request, forward
    )
    w.apply(template(ns))

    cluster.intercept = lambda request, forward: missing if "jobtemplates" in request.path else forward(request)
    assert "JobTemplate" in w.plan(fails=True).error("unsupported_api_version")

    cluster.intercept = without_the_group
    w.age()
    gone = w.plan()
    assert gone.actions == {JOB: "create"}
    assert gone.warning("crd_missing")

    cluster.intercept = lambda request, forward: web.Response(404, b"<html>Some other server</html>")
    assert w.plan(fails=True).error("not_an_api_server")


def test_a_failed_create_takes_over_nothing(workspace, cluster, ns):
    theirs = {"apiVersion": "kjobctl.x-k8s.io/v1alpha1", "kind": "JobTemplate", "metadata": {"name": "it"}}
    cluster.must("POST", cluster.path("jobtemplates", ns), theirs | {"template": {"spec": job_spec(image="theirs")}})
    w = workspace(cluster)
    failed = w.apply(template(ns) + template("nowhere", name="lost"), fails=True)
    assert f'"{ns}/it"' in failed.error("already_exists")
    assert failed.error("namespace_missing")
    assert w.addresses() == []
    assert cluster.get("jobtemplates", ns, "it")["template"]["spec"] == job_spec(image="theirs")


def test_each_write_survives_throttling_and_a_lost_response(workspace, cluster, ns):
    faults = {method: ["429", "500", "lost"] for method in ("POST", "PUT", "DELETE")}

    def flaky(request, forward):
        if not (writes(request) and faults[request.method]):
            return forward(request)
        if (fault := faults[request.method].pop(0)) != "lost":
            return web.reply(int(fault), {"kind": "Status", "message": "not now"})
        forward(request)
        return None

    cluster.intercept = flaky
    w = workspace(cluster)
    w.apply(template(ns))
    w.apply(template(ns, job_spec(image="b")))
    w.destroy()
    assert not any(faults.values())
    assert cluster.holdings(ns) == []


def test_a_create_whose_result_stays_unknown_is_kept(workspace, cluster, ns):
    def dies(request, forward):
        if cluster.holdings(ns):
            return web.reply(401, {"kind": "Status", "message": "Unauthorized"})
        answer = forward(request)
        return None if writes(request) else answer

    cluster.intercept = dies
    w = workspace(cluster)
    assert "Kubernetes credentials" in w.apply(template(ns), fails=True).error("request_unconfirmed")
    assert w.tainted(JOB)
    cluster.intercept = None
    assert w.apply().actions == {JOB: "replace"}
    assert cluster.holdings(ns) == ["jobtemplates/it"]


def test_rays_manager_needs_a_new_template(workspace, cluster, ns):
    def ray(manager):
        return template(ns, {"managedBy": manager, "headGroupSpec": job_spec()}, kind="ray_cluster")

    w = workspace(cluster)
    w.apply(ray("ray.io/kuberay-operator"), replan=False)
    assert w.apply(ray("kueue.x-k8s.io/multikueue")).actions == {"muster_kjob_ray_cluster_template.it": "replace"}


def test_destroy_waits_for_finalizers_and_spares_a_successor(workspace, cluster, ns):
    w = workspace(cluster)
    w.apply(template(ns) + template(ns, name="held"), replan=False)
    successor, path = cluster.get("jobtemplates", ns, "it"), cluster.path("jobtemplates", ns, "held")
    cluster.must("DELETE", cluster.path("jobtemplates", ns, "it"))
    cluster.must("POST", cluster.path("jobtemplates", ns), successor | {"metadata": {"name": "it"}})
    cluster.must("PATCH", path, {"metadata": {"finalizers": ["example.com/hold"]}})

    def release_when_watched(request, forward):
        if request.method == "GET" and request.path == path:
            cluster.call("PATCH", path, {"metadata": {"finalizers": None}})
        return forward(request)

    cluster.intercept = release_when_watched
    assert w.run("destroy", "-json", "-auto-approve", "-refresh=false").warning("identity_mismatch")
    assert cluster.holdings(ns) == ["jobtemplates/it"]
