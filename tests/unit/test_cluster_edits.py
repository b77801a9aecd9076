"""What two configurations of a cluster tell about an update, and what may be said of them."""

import pytest
import yaml

from resources.clients.pcluster import RefusedError
from resources.parallelcluster import storage
from resources.parallelcluster.cluster import queues, update_policies
from resources.parallelcluster.redaction import Redactor
from tests.acceptance.parallelcluster.support import cluster_yaml

BASE = cluster_yaml("subnet-1", scheduling="\n  SlurmSettings: {QueueUpdateStrategy: TERMINATE}")


def terminated(after, release=(3, 16)):
    return queues.terminated(BASE, after, release)


def disk(kind, **settings):
    entry = {"Name": "d", "MountDir": "/d", "StorageType": kind, f"{kind}Settings": settings}
    return BASE + yaml.dump({"SharedStorage": [entry]})


@pytest.mark.parametrize(
    ("old", "new", "ends"),
    [
        ("MaxCount: 10", "MaxCount: 11", False),
        ("MaxCount: 10", "MaxCount: 12\n          MinCount: 2", False),
        ("MaxCount: 10", "MaxCount: 10\n        - {Name: cr2, InstanceType: c5.large}", False),
        ("Name: q1", "Name: q1\n      CustomSlurmSettings: {MaxTime: 60}", False),
        ("[subnet-1]", "[subnet-1, subnet-2]\n        AdditionalSecurityGroups: [sg-1]", False),
        ("MaxCount: 10", "MaxCount: 9", True),
        ("MaxCount: 10", "MinCount: 1", True),
        ("Name: cr1", "Name: cr2", True),
        ("Name: q1", "Name: q2", True),
        ("Name: q1", "Name: q1\n      CapacityType: SPOT", True),
        ("[subnet-1]", "[subnet-2]", True),
    ],
)
def test_which_edits_terminate_nodes(old, new, ends):
    edited = BASE.replace(old, new)
    assert terminated(edited) == ["q1"] * ends
    assert terminated(edited.replace("TERMINATE", "DRAIN")) == []


def test_only_some_mounts_need_new_nodes():
    assert terminated(disk("Efs", FileSystemId="fs-1")) == []
    assert terminated(disk("Efs")) == terminated(disk("Ebs", VolumeId="vol-1")) == ["q1"]


@pytest.mark.parametrize(
    ("before", "after", "lost"),
    [
        (disk("Efs"), disk("Efs", Encrypted=False, ThroughputMode="provisioned"), (False, False)),
        (disk("Efs"), disk("Efs", Encrypted=True), (False, True)),
        (disk("Efs"), disk("Efs", Encrypted=True, DeletionPolicy="Retain"), (False, True)),
        (disk("Efs", DeletionPolicy="Retain"), disk("Efs", Encrypted=True), (False, True)),
        (disk("Ebs"), disk("Ebs").replace("SubnetId: subnet-1", "SubnetId: subnet-2"), (False, True)),
        (disk("Ebs"), disk("Ebs").replace("Name: d\n", "Name: D\n"), (True, True)),
        (disk("FsxLustre"), disk("FsxLustre").replace("[subnet-1]", "[subnet-1, subnet-2]"), (True, True)),
        (disk("FsxOntap", VolumeId="fsvol-1"), BASE, (False, False)),
        (disk("Ebs"), "\ufeff" + disk("Ebs").replace("/d", "/e").replace("\n", "\r\n"), (False, False)),
        (disk("Ebs"), "SharedStorage: 7\nScheduling: [x]", (True, True)),
    ],
)
def test_which_edits_lose_data_unforced_and_forced(before, after, lost):
    found = [
        any(it.storage.loses_data for it in storage.removals(before, after, forced=each)) for each in (False, True)
    ]
    assert tuple(found) == lost


def test_a_message_keeps_its_own_words_and_loses_the_users():
    redactor = Redactor("my-cluster")
    secrets = {"Args": ["pin", "two\nlines", 4711], "Script": "https://me:pw1@host/a?sig=abc"}
    free = {"CustomSlurmSettings": [{"MaxCount": 123456}], "Tags": [{"Key": "nodes", "Value": "my-cluster"}]}
    redactor.configurations += [None, BASE + yaml.dump(secrets | free)]
    public = "The nodes of my-cluster, in q1 on c5.large in subnet-1, stop spinning."
    assert redactor.redact(public) == public
    assert redactor.redact("['pin', 'two\\nlines'] 4711 me:pw1 sig=abc 123456") == (
        "['(the value of Args[0])', '(the value of Args[1])'] (the value of Args[2]) (the value of Script) "
        "(the value of Script) (the value of CustomSlurmSettings[0])"
    )


def test_a_redacted_value_is_named_by_its_path_but_not_by_a_key_that_the_user_chose():
    queue = {
        "Name": "gpu",
        "CustomActions": {"OnNodeStart": {"Sequence": [{"Script": "s3://b/1"}, {"Script": "s3://b/2"}]}},
    }
    chosen = {"AdditionalSssdConfigs": {"Hunter2": {"Hunter3": "value-1"}}, "hunter-4": {"Inner": "value-2"}}
    (redactor := Redactor("c")).configurations.append(yaml.dump({"Scheduling": {"SlurmQueues": [queue]}} | chosen))
    assert "Scheduling.SlurmQueues[gpu].CustomActions.OnNodeStart.Sequence[1].Script" in redactor.redact("s3://b/2")
    assert redactor.redact("value-1 value-2") == "(the value of AdditionalSssdConfigs) (the value of (key).Inner)"


@pytest.mark.parametrize(
    ("old", "new", "shown"), [("-", "tok-2", "added"), ("tok-1", "-", "removed"), ("tok-1", "tok-2", "changed")]
)
def test_a_change_set_says_what_happens_to_a_hidden_value(old, new, shown):
    change = {
        "parameter": "Args",
        "currentValue": old,
        "requestedValue": new,
        "message": f"Restore '{old}', not '{new}'",
    }
    redacted = Redactor("c").redact_response({"changeSet": [change], "updateValidationErrors": [change]})
    error = update_policies.explain(RefusedError(redacted), {}, stopping=False)
    assert f"- Args: {shown}\n" in error.detail and "tok-" not in error.detail


def test_a_change_shows_a_value_only_by_its_key_and_its_form():
    def shown(parameter, value):
        change = {"parameter": parameter, "currentValue": "-", "requestedValue": value}
        (found,) = Redactor("c").redact_response({"changeSet": [change]})["changeSet"]
        return found["parameter"], found["requestedValue"]

    path = "Scheduling.SlurmQueues[q1].Networking.SubnetIds"
    assert shown(path, "['subnet-1', 'subnet-2']") == (path, "['subnet-1', 'subnet-2']")
    assert shown(path, "['subnet-1', 'hunter2']") == (path, "(hidden)")
    assert shown("Tags[a.b].Value", "10") == ("Tags[...].Value", "(hidden)")


def test_before_3_9_every_mount_needs_new_nodes():
    assert terminated(disk("Efs", FileSystemId="fs-1"), (3, 8)) == ["q1"]


STOP_BOTH = ". Stop the compute fleet with the pcluster update-compute-fleet command. Stop the login nodes"


@pytest.mark.parametrize(
    ("message", "without_login_nodes", "with_them"),
    [
        ("Shrinking a queue requires the compute fleet to be stopped first", "fleet", "fleet"),
        (f"All login and compute nodes must be stopped{STOP_BOTH}", "fleet", "fleet login"),
        (f"The update is not supported when compute or login nodes are running{STOP_BOTH}", "fleet", "fleet login"),
        ("All compute nodes must be stopped or QueueUpdateStrategy must be set.", "fleet", "fleet"),
        ("The update is not supported when login nodes in pool1 are running", "login", "login"),
        ("Max vCPUs can not be lower than the current Desired vCPUs (8)", "capacity", "capacity"),
        ("The /home directory cannot be changed during an update", "other", "other"),
    ],
)
def test_the_refusals_of_each_release(message, without_login_nodes, with_them):
    refusal, running = (
        RefusedError({"updateValidationErrors": [{"message": message}]}),
        {"computeFleetStatus": "RUNNING"},
    )
    assert update_policies.blockers_of(refusal, running) == set(without_login_nodes.split())
    for pools in ({"healthyNodes": 1}, [{"unhealthyNodes": 1}]):
        assert update_policies.blockers_of(refusal, running | {"loginNodes": pools}) == set(with_them.split())
