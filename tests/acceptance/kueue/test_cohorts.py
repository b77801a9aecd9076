"""What is particular to a cohort: cycles, drift, and the Workloads that a delete affects."""

from tests.acceptance.kueue.support import group
from tests.harness import hcl


def cohort(place, label, parent=None):
    """`parent` is an expression."""
    parents = {"parent_name": parent} if parent else {}
    return hcl.resource(f"muster_kueue_cohort.{label}", name=hcl.quote(f"{place.name}-{label}"), **parents)


def test_validate_refuses_a_cohort_that_is_its_own_parent(workspace):
    text = hcl.resource("muster_kueue_cohort.it", name='"lab"', parent_name='"lab"')
    assert workspace().validate(text, fails=True).error("cohort_cycle", at="parent_name")


def test_the_plan_refuses_a_cycle_of_new_cohorts(place, workspace):
    text = "".join(cohort(place, label, hcl.quote(f"{place.name}-{parent}")) for label, parent in ("ab", "bc", "ca"))
    refusal = workspace(place.cluster).plan(text, fails=True).error("cohort_cycle", at="parent_name")
    assert all(f"{place.name}-{label}" in refusal for label in "abc")


def test_a_parent_and_its_child_can_swap_but_not_close_a_cycle(place, workspace):
    work = workspace(place.cluster)
    work.apply(cohort(place, "a") + cohort(place, "b", "muster_kueue_cohort.a.name"))
    work.apply(cohort(place, "a", "muster_kueue_cohort.b.name") + cohort(place, "b"))
    work.forget("muster_kueue_cohort.a")
    assert work.plan(cohort(place, "b", hcl.quote(f"{place.name}-a")), fails=True).error("cohort_cycle")


def test_a_parent_that_is_known_only_in_the_apply_is_checked_then(place, workspace):
    place.made("cohort", parent_name=f"{place.name}-a")
    later = hcl.resource("terraform_data.later", input=hcl.quote(place.name))
    work = workspace(place.cluster)
    assert work.apply(later + cohort(place, "a", "terraform_data.later.output"), fails=True).error("cohort_cycle")
    assert not place.cluster.get("cohorts", None, f"{place.name}-a")


def test_spelling_and_defaults_are_no_change_and_drift_is(place):
    it, config = place.made("cohort", resource_groups=[group(memory="1Gi")])
    flavors = [{"name": "any", "resources": [{"name": "memory", "nominalQuota": "1024Mi"}]}]
    respelt = {"resourceGroups": [{"coveredResources": ["memory"], "flavors": flavors}], "fairSharing": {}}
    place.patch("cohort", spec=respelt)
    assert it.plan(config).action is None
    for drift in ({"parentName": "other"}, {"fairSharing": {"weight": 2}}, {"resourceGroups": None}):
        place.patch("cohort", spec=drift)
        assert it.apply(config).action == "update"
        assert it.plan(config).action is None


def test_the_plan_names_a_missing_flavor(place):
    planned = place.manage("cohort").plan(place.config("cohort", resource_groups=[group("a100", cpu="1")]))
    assert "ResourceFlavor a100" in planned.warning("missing_reference")


def test_a_delete_warns_only_if_workloads_below_it_lose_quota(place):
    top, config = place.made("cohort", resource_groups=[group(cpu="1")])
    place.manage("cohort").apply({"name": f"{place.name}-team", "parent_name": place.name})
    place.made("cluster_queue", cohort_name=f"{place.name}-team")
    assert "has_workloads" not in top.plan(None).warning_codes
    place.report("cluster_queue", True, "Ready", reservingWorkloads=2, pendingWorkloads=1)
    for change in (None, config | {"name": f"{place.name}-renamed"}):
        assert "3 admitted or pending" in top.plan(change).warning("has_workloads")
    top.apply(config | {"resource_groups": None})
    assert "has_workloads" not in top.plan(None).warning_codes
