"""On Azure and GCP, what is meant to end gets the right to delete itself, or is not launched."""
# ruff: noqa: F811

import email

import pytest

from tests.acceptance.runner.azure_gcp import cloud, on_azure, on_gcp  # noqa: F401
from tests.acceptance.runner.support import MACHINE, RUNNER, summaries
from tests.sandbox import azure
from tests.sandbox.fakecloud import CALLER, Refusal


def config(cloud, **more):
    return {"cloud": cloud.name, "driver": "github", "repo": cloud.ci.github, **more}


def may_not_grant(cloud, *more):
    given = cloud.pick(
        {"Microsoft.ManagedIdentity/userAssignedIdentities/assign/action"},
        {"compute.instances.setServiceAccount", "iam.serviceAccounts.actAs"},
    )
    cloud.fake.permissions[CALLER] = cloud.least_permissions() | given | set(more)


def test_with_no_set_up_a_runner_removes_itself_and_no_runner_of_another_repository(workspace, cloud, tmp_path):
    w = workspace(cloud)
    assert not w.apply(cloud.runner() + cloud.runner("other", driver="gitlab", repo=cloud.ci.gitlab)).warnings
    runner, other = w.state(RUNNER)["id"], w.state("muster_cml_runner.other")["id"]
    assert cloud.remove_itself(runner, tmp_path, cloud.fake.script(other)).returncode == 1  # with this one's identity
    assert cloud.remove_itself(runner, tmp_path).returncode == 0
    assert cloud.fake.holds() and all(other in path for path in cloud.fake.holds())


def test_a_plain_machine_on_azure_removes_itself_and_no_runner_can(workspace, on_azure, tmp_path):
    w = workspace(on_azure)
    assert not w.apply(on_azure.runner() + on_azure.machine(max_lifetime="1h")).warnings
    runner, plain = w.state(RUNNER)["id"], w.state(MACHINE)["id"]
    its_own = email.message_from_string(on_azure.fake.script(plain)).get_payload(0).get_payload(decode=True)
    assert on_azure.remove_itself(runner, tmp_path, its_own).returncode == 1
    assert on_azure.remove_itself(plain, tmp_path, its_own).returncode == 0
    assert on_azure.fake.holds() and all(runner in path for path in on_azure.fake.holds())


def test_only_compute_engine_deletes_a_plain_machine(manage, on_gcp):
    on_gcp.fake.permissions[CALLER] = on_gcp.least_permissions()
    it = manage(on_gcp, MACHINE)
    it.apply({"cloud": "gcp", "max_lifetime": "1h"})
    instance = on_gcp.fake.instance(it["id"])
    assert instance["scheduling"]["maxRunDuration"] == {"seconds": "3600"}
    assert "serviceAccounts" not in instance and "shutdown-script" not in on_gcp.fake.metadata(it["id"])


def test_a_job_on_azure_can_neither_start_resources_nor_write_tags(manage, on_azure):
    it, fake = manage(on_azure, RUNNER), on_azure.fake
    it.apply(config(on_azure))
    group, identity = f"{azure.ROOT}/resourceGroups/{it['id']}", it["instance_id"]
    assert fake.roles.allow(identity, group, "Microsoft.Resources/subscriptions/resourceGroups/delete")
    writes = ("Compute/virtualMachines/write", "Resources/tags/write", "Resources/subscriptions/resourceGroups/write")
    assert not any(fake.roles.allow(identity, group, f"Microsoft.{each}") for each in writes)


def test_azures_role_is_made_once_by_a_caller_who_may(manage, on_azure):
    it, fake = manage(on_azure, RUNNER), on_azure.fake
    may_not_grant(on_azure, "Microsoft.Authorization/roleAssignments/write")
    assert "Microsoft.Authorization/roleDefinitions/write" in it.apply(config(on_azure), fails=True).error(
        "cannot_self_delete"
    )
    assert (fake.holds(), fake.calls[on_azure.launch]) == ([], 0)
    narrow = fake.permissions.pop(CALLER)
    fake.faults["roleAssignments/write"] = [Refusal(400, "RoleDefinitionDoesNotExist", "It is too new.")] * 2
    it.apply(config(on_azure))
    fake.permissions[CALLER] = narrow
    assert not it.apply(config(on_azure), replace=True).warnings


@pytest.mark.parametrize("may_read_it", [True, False])
def test_an_azure_identity_of_the_users_gets_the_role(manage, on_azure, tmp_path, may_read_it):
    denied = Refusal(403, "AuthorizationFailed", "The client may not read it.")
    on_azure.fake.faults["userAssignedIdentities/read"] = [denied] * (not may_read_it)
    it = manage(on_azure, RUNNER)
    assert not it.apply(config(on_azure, instance_permission_set=on_azure.identity)).warnings
    assert on_azure.remove_itself(it["id"], tmp_path).returncode == 0 and on_azure.fake.holds() == []


def test_a_caller_who_may_not_grant_is_refused_until_they_say_that_they_will_remove_it(workspace, cloud):
    may_not_grant(cloud)
    w = workspace(cloud)
    timed = cloud.pick(cloud.machine("timed", max_lifetime="1h"), "")
    said = summaries(w.apply(cloud.runner() + timed, fails=True))
    right = cloud.pick("Microsoft.Authorization/roleAssignments/write", "compute.instances.setIamPolicy")
    assert len(said) == cloud.pick(2, 1)
    assert all(word in each for each in said.values() for word in (right, "MUSTER_MANUAL_REMOVAL=true"))
    assert (w.addresses(), cloud.fake.holds(), cloud.fake.calls[cloud.launch], cloud.ci.statuses()) == ([], [], 0, {})

    w.apply(cloud.runner(manual_removal=True) + cloud.machine("lasting"))
    first = w.state(RUNNER)["id"]
    assert cloud.teardown(first) == ""
    cloud.fake.power_off(first)
    w.env["MUSTER_MANUAL_REMOVAL"] = "True"
    assert w.apply(cloud.runner() + cloud.machine("lasting")).actions == {RUNNER: "replace"}
    assert first not in " ".join(cloud.fake.holds())


def test_a_grant_that_is_refused_late_takes_the_machine_away(manage, cloud):
    denied = Refusal(403, "AuthorizationFailed", "A condition forbids it.")
    call, *before = cloud.pick(["roleAssignments/write"], ["instances.setIamPolicy", None])
    cloud.fake.faults[call] = [*before, denied]
    it = manage(cloud, RUNNER)
    assert it.apply(config(cloud), fails=True).error("cannot_self_delete")
    assert (it.state, cloud.fake.holds(), cloud.ci.statuses()) == (None, [], {})


def test_keys_from_the_variable_need_no_grant(manage, cloud, monkeypatch, tmp_path):
    may_not_grant(cloud)
    monkeypatch.setenv("MUSTER_RUNNER_FORWARD_CREDENTIALS", "1")
    it = manage(cloud, RUNNER)
    assert not it.apply(config(cloud)).warnings
    assert (it["forward_credentials"], it.plan(config(cloud)).action) == (False, None)
    assert cloud.remove_itself(it["id"], tmp_path).returncode == 0


def test_an_identity_that_is_not_known_to_have_the_right_needs_manual_removal_and_then_still_tries(
    manage, cloud, tmp_path
):
    may_not_grant(cloud)
    cloud.fake.faults["roleAssignments/read"] = [Refusal(403, "AuthorizationFailed", "The client may not read them.")]
    cloud.trust()
    it, wanted = manage(cloud, RUNNER), config(cloud, instance_permission_set=cloud.identity)
    assert (
        "manual_removal = true" in it.apply(wanted, fails=True).error("cannot_self_delete")
        and not cloud.fake.calls[cloud.launch]
    )
    it.apply(wanted | {"manual_removal": True})
    assert cloud.remove_itself(it["id"], tmp_path).returncode == 0


def test_an_azure_identity_whose_roles_can_be_read_is_judged_by_them(manage, on_azure):
    may_not_grant(on_azure)
    it, wanted = manage(on_azure, RUNNER), config(on_azure, instance_permission_set=on_azure.identity)
    for too_little in ("Microsoft.Storage/*", "Microsoft.Resources/subscriptions/resourceGroups/delete"):
        on_azure.fake.permissions[on_azure.identity] = {too_little}
        assert "instance_permission_set" in it.apply(wanted, fails=True).error("cannot_self_delete")
    on_azure.trust()
    assert not it.apply(wanted).warnings


def test_an_azure_group_that_stays_takes_back_the_identitys_role(manage, on_azure):
    it = manage(on_azure, RUNNER)
    it.apply(config(on_azure, instance_permission_set=on_azure.identity))
    on_azure.fake.add_foreign(it["id"], "Storage/storageAccounts/data")
    assert len(on_azure.fake.roles.assigned) == 1 and it.destroy().warning("resource_group_kept")
    assert on_azure.fake.roles.assigned == {}


def test_gcps_new_role_is_waited_for_and_later_callers_need_not_make_it(manage, on_gcp):
    young = Refusal(400, "invalid", "Role (musterSelfDelete) does not exist in the resource's hierarchy.")
    on_gcp.fake.faults["instances.setIamPolicy"] = [None, young, young]
    on_gcp.fake.faults["instances.insert"] = [Refusal(403, "forbidden", "No access to the service account yet.")]
    it = manage(on_gcp, RUNNER)
    it.apply(config(on_gcp))
    may_not_grant(on_gcp, "compute.instances.setIamPolicy", "compute.machineTypes.get")
    assert not it.apply(config(on_gcp), replace=True).warnings
    assert len(on_gcp.fake.policies) == 2


def test_a_runner_has_no_open_port(manage, cloud):
    it = manage(cloud, RUNNER)
    it.apply(config(cloud))
    assert "'22'" not in str(cloud.fake.objects) and "iterative-ssh" not in str(cloud.fake.objects)
    it.apply(config(cloud, ssh_private=it["ssh_private"]), replace=True)
    assert "'22'" in str(cloud.fake.objects)
