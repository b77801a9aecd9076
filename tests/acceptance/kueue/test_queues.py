"""Kueue's kinds on the real API server. The tests play its controller; tests/kueue has the real one."""

import json

import pytest

from tests.acceptance.kueue.support import FULL, IN_USE, LEAST, REFUSED, group
from tests.harness import hcl
from tests.sandbox import web


@pytest.mark.parametrize("kind", FULL)
def test_every_argument_is_sent_read_back_and_removed(place, workspace, cli, kind):
    work, address = workspace(place.cluster, cli=cli), f"muster_kueue_{kind}.it"
    work.apply(hcl.resource(address, **hcl.literals(place.config(kind, **FULL[kind]))))
    work.forget(address)
    work.import_(address, "/".join([place.name] * (1 + (kind == "local_queue"))))
    work.apply()
    assert place.get(kind)["metadata"]["generation"] == 1
    work.apply(hcl.resource(address, **hcl.literals(place.config(kind, **LEAST[kind]))))
    assert not {"cohortName", "parentName", "fairSharing", "tolerations"} & place.get(kind).get("spec", {}).keys()
    work.destroy()
    assert place.cluster.call("GET", place.path(kind))[0] == 404


def test_validate_refuses_what_kueue_would(workspace):
    text = (
        hcl.resource(f"muster_kueue_{kind}.r{n}", **hcl.literals(arguments | {"name": "x"}))
        for n, (kind, arguments) in enumerate(REFUSED.values())
    )
    refused = workspace().validate("".join(text), fails=True)
    assert [named for code, named in REFUSED if named not in refused.error(code)] == []


def test_no_selector_and_an_empty_one_differ(place):
    it, config = place.made("cluster_queue")
    assert place.get("cluster_queue")["spec"]["namespaceSelector"] == {}
    assert it.apply(config | {"namespace_selector": None}).warning("admits_no_namespace", at="namespace_selector")
    assert "namespaceSelector" not in place.get("cluster_queue")["spec"]
    place.patch("cluster_queue", spec={"namespaceSelector": {}})
    assert it.plan(config | {"namespace_selector": None}).action == "update"


def test_a_new_queue_needs_a_selector_and_a_stored_one_does_not(place):
    without = place.config("cluster_queue", namespace_selector=None)
    assert place.manage("cluster_queue").plan(without, fails=True).paths == ["namespace_selector"]
    it, _ = place.made("cluster_queue")
    it.apply(without)
    assert ((plan := it.plan(without)).action, plan.warnings) == (None, "")
    it.destroy()


def test_a_missing_selector_blocks_no_destroy(place, workspace):
    def queue(label, selector):
        body = f'name = "{place.name}-{label}"\nwait = false\n{selector}'
        return f'resource "muster_kueue_cluster_queue" "{label}" {{\n{body}\n}}\n'

    work = workspace(place.cluster)
    work.apply(queue("a", "namespace_selector = {}"))
    work.run("taint", "muster_kueue_cluster_queue.a")
    work.write(queue("a", ""))
    work.destroy()
    assert not place.cluster.get("clusterqueues", None, f"{place.name}-a")


def test_spelling_and_defaults_are_no_change_and_drift_is(place):
    parts = {"preemption": {}, "flavor_fungibility": {}, "fair_sharing": {}}
    it, config = place.made("cluster_queue", resource_groups=[group(cpu="8", memory="1Gi")], **parts)
    respelt = group(cpu=8, memory="1024Mi")["flavors"][0]
    respelt["resources"] = [{"name": it["name"], "nominalQuota": it["nominal_quota"]} for it in respelt["resources"]]
    place.patch(
        "cluster_queue", spec={"resourceGroups": [{"coveredResources": ["cpu", "memory"], "flavors": [respelt]}]}
    )
    assert it.plan(config).action is None
    for drift in ({"preemption": {"withinClusterQueue": "LowerPriority"}}, {"stopPolicy": "Hold"}, {"cohortName": "x"}):
        place.patch("cluster_queue", spec=drift, metadata={"finalizers": [IN_USE]})
        assert it.apply(config).action == "update"
        assert it.plan(config).action is None
    assert place.get("cluster_queue")["metadata"]["finalizers"] == [IN_USE]
    place.patch("cluster_queue", metadata={"finalizers": None})


def test_what_kueue_holds_still_replaces(place):
    queue, config = place.made("local_queue")
    assert queue.apply(config | {"cluster_queue": "other"}).action == "replace"
    flavor, config = place.made("resource_flavor", node_labels={"a": "1"})
    config |= {"topology_name": "racks"}
    assert flavor.apply(config).action == "update"
    place.made("cluster_queue", resource_groups=[group(place.name, cpu="1")])
    planned = flavor.plan(config | {"node_labels": {"a": "2"}})
    assert planned.action == "replace" and f"use it: {place.name}" in planned.warning("in_use")
    tainted = config | {"node_taints": [{"key": "a", "effect": "NoSchedule"}]}
    assert "immutable" in flavor.plan(tainted, fails=True).error("dry_run_refused")


def test_an_imported_flavor_with_a_topology_takes_a_label(place):
    spec = {"topologyName": "racks", "nodeLabels": {"a": "1"}, "tolerations": [{"key": "a", "value": "b"}]}
    body = {"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": "ResourceFlavor", "metadata": {"name": place.name}}
    place.cluster.must("POST", place.cluster.path("resourceflavors", None), body | {"spec": spec})
    (it := place.manage("resource_flavor")).import_(place.name)
    assert it.apply(it.generated() | {"labels": {"a": "b"}}).action == "update"
    assert place.get("resource_flavor")["spec"] == spec


def test_a_webhooks_refusal_fails_the_plan(place):
    denial = {"kind": "Status", "message": 'admission webhook "v.kb.io" denied the request: too large', "code": 403}
    place.cluster.intercept = lambda r, forward: web.reply(403, denial) if "dryRun" in r.query else forward(r)
    refused = place.manage("resource_flavor").plan(place.config("resource_flavor"), fails=True)
    assert "too large" in refused.error("dry_run_refused")


@pytest.mark.parametrize("kind", ["cluster_queue", "local_queue"])
def test_the_apply_waits_until_this_version_is_active(place, kind):
    it, config = place.manage(kind), place.config(kind, wait=True, **LEAST[kind])
    inactive, ready = (
        lambda: place.report(kind, False, "FlavorNotFound"),
        lambda: place.report(kind, True, "Ready", "", 1),
    )
    left = place.on_looks(kind, lambda: None, inactive, inactive, ready)
    it.apply(config)
    assert (left, it["active"], it["inactive_reason"]) == ([], True, None)

    place.on_looks(kind, lambda: None, lambda: place.report(kind, False, "Stopped", "it is stopped", 2))
    it.apply(config | {"stop_policy": "Hold"})
    assert (it["active"], it["inactive_reason"]) == (False, "Stopped: it is stopped")


def test_a_queue_that_stays_inactive_says_why_and_stays_in_the_state(place):
    it, config = place.manage("cluster_queue"), place.config("cluster_queue", wait=True, timeouts={"create": "1s"})
    place.on_looks("cluster_queue", lambda: place.report("cluster_queue", False, "FlavorNotFound", "it lacks a100"))
    outcome = it.apply(config | {"resource_groups": [group("a100", cpu="1")]}, fails=True)
    assert "ResourceFlavor a100" in outcome.warning("missing_reference")
    assert "FlavorNotFound: it lacks a100" in outcome.error("queue_inactive") and it["uid"]


def test_a_local_queue_of_a_stopped_cluster_queue_only_warns(place):
    place.made("cluster_queue", stop_policy="Hold")
    place.on_looks("local_queue", lambda: place.report("local_queue", False, "ClusterQueueIsInactive"))
    outcome = place.manage("local_queue").apply(place.config("local_queue", wait=True, cluster_queue=place.name))
    assert outcome.warning("queue_stopped")


def test_with_no_controller_a_queue_is_made_with_a_warning(place):
    outcome = (it := place.manage("cluster_queue")).apply(place.config("cluster_queue", wait=True))
    assert outcome.warning("controller_not_running") and it["active"] is None


def test_the_plan_names_the_work_that_it_ends_or_strands(place):
    (wide, config), (local, _) = place.made("cluster_queue"), place.made("local_queue")
    unknown_count = wide.plan(config | {"stop_policy": "HoldAndDrain"})
    assert unknown_count.warning("workloads_will_be_evicted", at="stop_policy").count("its Workloads") == 1
    for kind in ("cluster_queue", "local_queue"):
        place.report(kind, True, "Ready", admittedWorkloads=2, reservingWorkloads=2, pendingWorkloads=1)
    assert "2 admitted" in wide.plan(config | {"stop_policy": "HoldAndDrain"}).warning("workloads_will_be_evicted")
    assert "2 admitted Workloads and 1 pending" in wide.plan(None).warning("has_workloads")
    assert "1 pending" in local.plan(None).warning("has_workloads")


def test_a_delete_says_what_holds_it_and_strips_no_finalizer(place):
    soon = {"timeouts": {"delete": "1s"}}
    flavor, _ = place.made("resource_flavor", **soon)
    queue, config = place.made("cluster_queue", resource_groups=[group(place.name, cpu="1")], **soon)
    workload = {"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": "Workload", "metadata": {"name": "busy"}}
    admitted = {"status": {"admission": {"clusterQueue": place.name}}}
    place.cluster.must("POST", place.cluster.path("workloads", place.name), workload | admitted)
    holders = {"resource_flavor": f"use it: {place.name}", "cluster_queue": f"{place.name}/busy"}
    for it, (kind, holder) in zip((flavor, queue), holders.items(), strict=True):
        place.patch(kind, metadata={"finalizers": [IN_USE]})
        assert holder in it.destroy(fails=True).error("timeout")
        assert (bool(it.state), place.get(kind)["metadata"]["finalizers"]) == (True, [IN_USE])
    assert queue.plan(config).warning("being_deleted")
    for it, kind in zip((flavor, queue), holders, strict=True):
        place.patch(kind, metadata={"finalizers": None})
        it.destroy()


def test_lookups_give_quota_and_use(place, workspace):
    place.made("cluster_queue", cohort_name="lab", resource_groups=[group(cpu="8", memory="1Gi")])
    place.made("local_queue", cluster_queue=place.name)
    for kind, more in (("cluster_queue", {"borrowed": "1"}), ("local_queue", {})):
        use = lambda total: [{"name": "any", "resources": [{"name": "cpu", "total": total, **more}]}]  # noqa: B023, E731
        place.report(kind, True, "Ready", flavorsReservation=use("9"), flavorsUsage=use(5), pendingWorkloads=3)
    name = hcl.quote(place.name)
    local = hcl.block('data "muster_kueue_local_queue" "it"', name=name, namespace=name)
    local += hcl.block('output "local"', value="data.muster_kueue_local_queue.it")
    wide = hcl.block('data "muster_kueue_cluster_queue" "it"', name=name)
    (work := workspace(place.cluster)).apply(
        local + wide + hcl.block('output "wide"', value="data.muster_kueue_cluster_queue.it")
    )
    cpu = {"flavor": "any", "resource": "cpu", "nominal_quota": "8", "reserved": "9", "used": "5"}
    cpu |= {"borrowing_limit": None, "lending_limit": None}
    found = work.outputs()
    assert found["wide"]["quotas"] == [
        cpu | {"borrowed": "1"},
        cpu | {"resource": "memory", "nominal_quota": "1Gi", "reserved": "0", "used": "0", "borrowed": "0"},
    ]
    assert found["local"]["quotas"][0] == cpu | {"borrowed": None}
    assert [found["wide"][key] for key in ("active", "pending_workloads", "cohort_name")] == [True, 3, "lab"]

    (work := workspace(env={"KUBECONFIG": place.cluster.user(place.name, "localqueues")})).apply(local)
    assert work.outputs()["local"]["quotas"] == [cpu | {"nominal_quota": None, "borrowed": None}]


def test_a_cluster_with_only_v1beta1_gets_its_spelling(place):
    """What is sent is converted as Kueue's webhook would, since the sandbox's CRDs have none."""
    sent = []

    def older(request, forward):
        if "/v1beta2/" in request.path:
            return web.Response(404, b"404 page not found\n")
        if request.method not in ("POST", "PUT"):
            sent.append(None)
        else:
            sent.append(request.json["spec"].copy())
        body = request.body.replace(b"v1beta1", b"v1beta2").replace(b'"cohort"', b'"cohortName"')
        body = body.replace(b'"Borrow"', b'"MayStopSearch"').replace(b'"Preempt"', b'"MayStopSearch"')
        headers = {key: value for key, value in request.headers.items() if key.lower() != "content-length"}
        answer = forward(web.Request(request.method, request.target.replace("v1beta1", "v1beta2"), headers, body))
        body = answer.body.replace(b"v1beta2", b"v1beta1").replace(b'"cohortName"', b'"cohort"')
        return web.reply(answer.status, json.loads(body.replace(b'Borrow":"MayStopSearch', b'Borrow":"Borrow')))

    place.cluster.intercept = older
    it, config = place.made("cluster_queue", **FULL["cluster_queue"])
    it.apply(config := config | {"cohort_name": "other"})
    assert it.plan(config).action is None
    last = next(each for each in reversed(sent) if each)
    assert (last["cohort"], last["flavorFungibility"]) == (
        "other",
        {"whenCanBorrow": "Borrow", "whenCanPreempt": "Preempt"},
    )
    it.destroy()
    assert place.cluster.call("GET", place.path("cluster_queue"))[0] == 404


def test_a_cohort_that_the_cluster_drops_is_an_error(place):
    def drop(request, forward):
        headers = {key: value for key, value in request.headers.items() if key.lower() != "content-length"}
        return forward(request._replace(headers=headers, body=request.body.replace(b'"cohortName": "lab", ', b"")))

    place.cluster.intercept = drop
    refused = place.manage("cluster_queue").apply(place.config("cluster_queue", cohort_name="lab"), fails=True)
    assert "conversion webhook" in refused.error("cohort_dropped", at="cohort_name")
