"""The reference's marks of replacement, held to what a plan of each sample does."""

import copy
import json

import pytest

from tfplugin.handlers.handler import handler_shape
from tfplugin.testing import UNKNOWN
from tfplugin.tools.docs.marks import Mark, mark, passes_on

SPARED = {
    ("muster_cluster", "region"),
    ("muster_image", "region"),
    ("muster_batch_compute_environment", "compute_environment_name"),  # the sample's `name` goes first
    ("muster_batch_compute_environment", "compute_resources", 0, "spot_iam_fleet_role"),
}
"""Where the plan takes an unknown value for the stored one."""


def arguments(shape, config, path=(), inherited=Mark.NONE):
    """The path and the mark of each argument, and of those inside the blocks that `config` has."""
    for name, each in shape.attributes.items():
        if each.is_output or not each.field.settable or name == "timeouts":
            continue
        yield (*path, name), mark(shape, name, inherited)
        if each.nested and (value := config.get(name)):
            step, member = ((0,), value[0]) if isinstance(value, list) else ((), value)
            yield from arguments(each.nested, member, (*path, name, *step), passes_on(each, inherited))


def changed(config, path, value):
    result = holder = copy.deepcopy(config)
    for step in path[:-1]:
        holder = holder[step]
    holder[path[-1]] = value
    return result


def plans_of_unknowns(it, resource, config):
    """An unknown value may be any other, so this reaches the arguments for which the sample has no second one."""
    for path, marked in arguments(handler_shape(it.handler), config):
        planned = resource.plan(changed(config, path, UNKNOWN), refresh=False, fails=None)
        if not planned.errors:  # as for an argument that excludes another
            yield path, marked, planned.action == "replace"


def test_a_second_value_replaces_as_marked(it):
    shape = handler_shape(it.handler)
    for name in it.arguments:
        action = it.ours.plan(it.config(name), refresh=False, fails=None).action
        marked = mark(shape, name)
        assert (marked, action) not in ((Mark.NONE, "replace"), (Mark.FORCES, "update")), name


def test_an_unknown_value_replaces_as_marked(it):
    plans = list(plans_of_unknowns(it, it.ours, it.config()))
    assert len(plans) >= len(it.arguments)
    assert [path for path, marked, replaces in plans if replaces and marked is Mark.NONE] == []
    spared = [path for path, marked, replaces in plans if marked is Mark.FORCES and not replaces]
    assert [path for path in spared if (it.sample.type, *path) not in SPARED] == []


def managed_by(manager):
    return lambda config: config | {"spec": json.dumps(json.loads(config["spec"]) | {"managedBy": manager})}


def best_fit(config):
    return changed(config, ("compute_resources", 0, "allocation_strategy"), "BEST_FIT")


def setting(**values):
    return lambda config: config | values


def unchanged(config):
    return config


RAY = (managed_by("ray.io/kuberay-operator"), managed_by("kueue.x-k8s.io/multikueue"))
CONDITIONS = {
    "batch_compute_environment": (best_fit, setting(service_role="arn:aws:iam::123456789012:role/own")),
    "batch_job_queue": (unchanged, setting(scheduling_policy_arn=UNKNOWN)),
    "emrcontainers_job_template": (unchanged, setting(tags={"other": "tag"})),
    "kjob_ray_cluster_template": RAY,
    "kjob_ray_job_template": RAY,
    "kueue_resource_flavor": (setting(topology_name="racks"), setting(topology_name="rows")),
}
"""For the types whose `plan` hook decides: how to get an object that is harder to change, and a change that then
replaces it."""


def test_what_a_hook_replaces_is_marked(bare):
    if bare.sample.name not in CONDITIONS:
        pytest.skip("its model says what replaces it")
    harden, change = CONDITIONS[bare.sample.name]
    bare.start_anew()
    bare.ours.apply(config := harden(bare.config()))
    edited = change(config)
    (name,) = (name for name in edited if edited[name] != config.get(name))
    assert (bare.ours.plan(edited).action, mark(handler_shape(bare.handler), name)) == ("replace", Mark.MAY)
    plans = list(plans_of_unknowns(bare, bare.ours, config))
    assert [path for path, marked, replaces in plans if replaces and marked is Mark.NONE] == []
