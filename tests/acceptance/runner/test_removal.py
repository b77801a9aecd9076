"""On Azure and GCP, what is meant to end gets the right to delete itself, or is not launched."""
# ruff: noqa: F811

import email

import pytest

from tests.acceptance.runner.azure_gcp import cloud, on_azure, on_gcp  # noqa: F401
from tests.acceptance.runner.support import MACHINE, RUNNER, summaries
from tests.sandbox.fakecloud import CALLER, Refusal


def config(cloud, **more):
    return {"cloud": cloud.name, "driver": "github", "repo": cloud.ci.github, **more}


def may_not_grant(cloud, *more):
    given = cloud.pick(
        {"Microsoft.Authorization/permissions/read", "Microsoft.ManagedIdentity/userAssignedIdentities/assign/action"},
        {"compute.instances.setServiceAccount", "iam.serviceAccounts.actAs"},
    )
    cloud.fake.permissions[CALLER] = cloud.least_permissions() | given | set(more)


def test_with_no_set_up_a_runner_removes_itself_and_not_a_plain_machine(workspace, cloud, tmp_path):
    w = workspace(cloud)
    assert not w.apply(cloud.runner() + cloud.machine(max_lifetime="1h")).warnings
    runner, plain = w.state(RUNNER)["id"], w.state(MACHINE)["id"]
    if cloud.name == "azure":
        its_own = email.message_from_string(cloud.fake.script(plain)).get_payload(0).get_payload(decode=True)
    else:
        its_own = cloud.fake.metadata(plain)["shutdown-script"]
    assert cloud.remove_itself(runner, tmp_path, its_own).returncode == 1  # the other's script, with this identity
    assert cloud.remove_itself(runner, tmp_path).returncode == 0
    assert cloud.fake.holds() and all(plain in path for path in cloud.fake.holds())
    assert cloud.remove_itself(plain, tmp_path, its_own).returncode == 0
    assert cloud.fake.holds() == []


def test_a_caller_who_may_not_grant_is_refused_until_they_say_that_they_will_remove_it(workspace, cloud):
    may_not_grant(cloud)
    w = workspace(cloud)
    said = summaries(w.apply(cloud.runner() + cloud.machine("timed", max_lifetime="1h"), fails=True))
    right = cloud.pick("Microsoft.Authorization/roleAssignments/write", "compute.instances.setIamPolicy")
    assert all(word in said[label] for label in ("it", "timed") for word in (right, "MUSTER_MANUAL_REMOVAL=true"))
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
    assert "could not remove itself" in it.apply(config(cloud), fails=True).errors
    assert (it.state, cloud.fake.holds(), cloud.ci.statuses()) == (None, [], {})


def test_keys_from_the_variable_need_no_grant(manage, cloud, monkeypatch, tmp_path):
    may_not_grant(cloud)
    monkeypatch.setenv("MUSTER_RUNNER_FORWARD_CREDENTIALS", "1")
    it = manage(cloud, RUNNER)
    assert not it.apply(config(cloud)).warnings
    assert (it["forward_credentials"], it.plan(config(cloud)).action) == (False, None)
    assert cloud.remove_itself(it["id"], tmp_path).returncode == 0


@pytest.mark.parametrize("sees_own_rights", [True, False])
def test_an_identity_with_a_role_of_its_own_still_works_for_a_narrow_caller(manage, cloud, tmp_path, sees_own_rights):
    may_not_grant(cloud, *["compute.instances.setIamPolicy"] * (not sees_own_rights))
    cloud.fake.permissions[CALLER] -= set() if sees_own_rights else {"Microsoft.Authorization/permissions/read"}
    cloud.trust()
    it = manage(cloud, RUNNER)
    assert "cannot be seen" in it.apply(config(cloud, instance_permission_set=cloud.identity)).warnings
    assert cloud.remove_itself(it["id"], tmp_path).returncode == 0


def test_an_azure_identity_whose_roles_can_be_read_is_judged_by_them(manage, on_azure):
    reads = [f"Microsoft.Authorization/{kind}/read" for kind in ("roleAssignments", "roleDefinitions")]
    may_not_grant(on_azure, *reads, "Microsoft.ManagedIdentity/userAssignedIdentities/read")
    on_azure.fake.permissions[on_azure.identity] = {"Microsoft.Storage/*"}
    it, wanted = manage(on_azure, RUNNER), config(on_azure, instance_permission_set=on_azure.identity)
    assert "no identity in instance_permission_set may delete it" in it.apply(wanted, fails=True).errors
    on_azure.trust()
    assert not it.apply(wanted).warnings


def test_an_azure_group_that_stays_takes_back_the_identitys_role(manage, on_azure):
    it = manage(on_azure, RUNNER)
    it.apply(config(on_azure, instance_permission_set=on_azure.identity))
    on_azure.fake.add_foreign(it["id"], "Storage/storageAccounts/data")
    assert len(on_azure.fake.roles.assigned) == 1 and "stays" in it.destroy().warnings
    assert on_azure.fake.roles.assigned == {}


def test_gcps_new_role_is_waited_for_and_later_callers_need_not_make_it(manage, on_gcp):
    young = Refusal(400, "invalid", "Role (musterSelfDelete) does not exist in the resource's hierarchy.")
    on_gcp.fake.faults["instances.setIamPolicy"] = [None, young, young]
    it = manage(on_gcp, RUNNER)
    it.apply(config(on_gcp))
    may_not_grant(on_gcp, "compute.instances.setIamPolicy")
    assert not it.apply(config(on_gcp), replace=True).warnings
    assert len(on_gcp.fake.policies) == 2


def test_a_runner_has_no_open_port(manage, cloud):
    it = manage(cloud, RUNNER)
    it.apply(config(cloud))
    assert "'22'" not in str(cloud.fake.objects) and "iterative-ssh" not in str(cloud.fake.objects)
    it.apply(config(cloud, ssh_private=it["ssh_private"]), replace=True)
    assert "'22'" in str(cloud.fake.objects)
