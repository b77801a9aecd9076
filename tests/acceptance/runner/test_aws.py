"""What is particular to AWS, and the checks of a plan. `fault_N` names a fault of the Go provider."""

import gzip
import json
import random

from cryptography.hazmat.primitives import serialization as formats
from cryptography.hazmat.primitives.asymmetric import rsa

from resources.runner.clouds.aws import choices
from tests.acceptance.runner.support import MACHINE, encoded, machine, runner, summaries
from tests.sandbox import ci

KEY = rsa.generate_private_key(65537, 2048)


def pem(encryption):
    return KEY.private_bytes(formats.Encoding.PEM, formats.PrivateFormat.PKCS8, encryption).decode()


def launched(ec2, w, label):
    (address,) = [each for each in w.addresses() if each.endswith(f".{label}")]
    return ec2.launches[w.state(address)["id"]]


def assert_said(result, causes, severity="error"):
    said = summaries(result, severity)
    assert {label: said.get(label) for label, cause in causes.items() if cause not in said.get(label, "")} == {}


def private_network(ec2):
    vpc = ec2.client().create_vpc(CidrBlock="10.9.0.0/16")["Vpc"]["VpcId"]
    subnet = ec2.client().create_subnet(VpcId=vpc, CidrBlock="10.9.0.0/24", AvailabilityZone="us-west-1a")
    return vpc, subnet["Subnet"]["SubnetId"]


def test_images_types_disks_and_keys_with_faults_6_8_12_and_21(workspace, ec2):
    profile = ec2.moto.client("iam").create_instance_profile(InstanceProfileName="runner-jobs")["InstanceProfile"]
    script = "# a long script\n" * 4000
    w = workspace(ec2)
    w.apply(
        machine("gpu", instance_type="M+T4", instance_hdd_size=1, instance_permission_set=profile["Arn"])
        + machine(
            "arm", instance_type="m6g.large", region="", ssh_private=pem(formats.NoEncryption()).replace("\n", "\r\n")
        )
        + machine("named", image="ubuntu/images/*", startup_script=script, spot=True, spot_price=0.00005)
        + machine("owned", image="666666666666/team-image-*", instance_hdd_size=200, metadata={"Name": "mine"})
    )
    gpu, arm, named, owned = (launched(ec2, w, label) for label in ("gpu", "arm", "named", "owned"))
    assert [each["ImageId"][-3:] for each in (gpu, arm, named, owned)] == ["104", "103", "102", "106"]
    assert (gpu["BlockDeviceMapping.1.Ebs.VolumeSize"], gpu["IamInstanceProfile.Arn"]) == ("15", profile["Arn"])
    assert (owned["BlockDeviceMapping.1.DeviceName"], owned["BlockDeviceMapping.1.Ebs.VolumeSize"]) == (
        "/dev/xvda",
        "200",
    )
    assert named["InstanceMarketOptions.SpotOptions.MaxPrice"] == "0.000050"
    assert named["InstanceMarketOptions.SpotOptions.SpotInstanceType"] == "one-time"
    assert gzip.decompress(ec2.user_data(named["KeyName"])).decode() == script
    assert formats.load_ssh_public_key(w.state("muster_machine.arm")["ssh_public"].encode()) == KEY.public_key()
    w.destroy()


def test_each_zone_is_tried_and_reported_fault_10(workspace, ec2):
    w = workspace(ec2)
    ec2.full = {"us-west-1a": "InsufficientInstanceCapacity", "us-west-1b": "SpotMaxPriceTooLow"}
    said = summaries(w.apply(machine(name="zones", spot=True), fails=True))["it"]
    assert "us-west-1a: Not now in us-west-1a. (InsufficientInstanceCapacity)" in said
    assert "us-west-1b: Not now in us-west-1b. (SpotMaxPriceTooLow)" in said
    assert (ec2.calls["RunInstances"], w.addresses(), ec2.holdings("cml-zones")) == (2, [], [])

    del ec2.full["us-west-1b"]
    assert "us-west-1b" not in w.apply(machine(name="zones", region="us-west-1a"), fails=True).errors
    w.apply(machine(name="zones", spot=True), replan=False)
    (instance,) = ec2.instances("cml-zones")
    assert (instance["Placement"]["AvailabilityZone"], instance["InstanceLifecycle"]) == ("us-west-1b", "spot")
    w.destroy()


def test_the_subnet_decides_the_vpc_and_may_be_private_fault_9(workspace, ec2):
    (vpc, subnet), (other_vpc, _) = private_network(ec2), private_network(ec2)
    group, other_group = (
        ec2.client().create_security_group(GroupName="Twins", Description="x", VpcId=each)["GroupId"]
        for each in (vpc, other_vpc)
    )
    w = workspace(ec2)
    w.apply(
        machine(aws_subnet_id=subnet)
        + runner(ec2, "shared", aws_subnet_id=subnet)
        + machine("named", aws_subnet_id=subnet, aws_security_group="twins")
        + machine("id", aws_security_group=group)
    )
    assert w.state(MACHINE)["instance_ip"].startswith("10.9.0.")
    assert launched(ec2, w, "named")["SecurityGroupId.1"] == group
    assert launched(ec2, w, "id")["SubnetId"] == subnet

    result = w.apply(
        machine("twins", aws_security_group="twins")
        + machine("apart", aws_subnet_id=subnet, aws_security_group=other_group)
        + machine("subnet", aws_subnet_id="subnet-0123456789abcdef0")
        + machine("stranger", image="team-image-7")
        + machine("missing", image="ami-0123456789abcdef0")
        + machine("mismatch", image="ami-00000000000000103")
        + machine("offer", instance_gpu="l4"),
        fails=True,
    )
    causes = {
        "twins": "Several security groups",
        "apart": "the subnet's VPC",
        "subnet": "There is no subnet",
        "stranger": "belongs to this account, Amazon or Canonical",
        "missing": "There is no image",
        "mismatch": "is for arm64",
        "offer": "g6.xlarge in us-west-1a, us-west-1b: it is offered nowhere",
    }
    assert_said(result, causes)
    assert w.addresses() == []
    groups = ec2.client().describe_security_groups(Filters=[{"Name": "vpc-id", "Values": [vpc]}])["SecurityGroups"]
    assert sorted(each["GroupName"] for each in groups) == ["Twins", "default"]


def test_what_cannot_work_is_refused_before_any_call_with_faults_12_16_and_21(workspace, ec2):
    cases = {
        "k80": ({"instance_gpu": "k80"}, "its successor is m+t4"),
        "tesla": ({"instance_type": "l", "instance_gpu": "tesla"}, "l+v100: its successor is l+a10"),
        "p3": ({"instance_type": "p3.2xlarge"}, "its successor is g5"),
        "native": ({"instance_type": "m5.large", "instance_gpu": "t4"}, "EC2 cannot attach the GPU"),
        "unlisted": ({"instance_gpu": "gtx"}, "has no generic type 'm+gtx'"),
        "two": ({"instance_type": "m+t4", "instance_gpu": "l4"}, "name two GPUs"),
        "type": ({"instance_type": "huge"}, "is not an EC2 instance type"),
        "region": ({"region": "westus2"}, "is not an AWS region"),
        "tag": ({"metadata": {"Id": "x"}}, "is reserved"),
        "ours": ({"metadata": {"Muster-record-0": "x"}}, "is reserved"),
        "long": ({"metadata": {"k": "v" * 257}}, "is no EC2 tag"),
        "role": ({"instance_permission_set": "arn:aws:iam::123456789012:role/x"}, "is not an instance profile"),
        "key": ({"ssh_private": "ssh-rsa AAAA"}, "is not a private key"),
        "locked": ({"ssh_private": pem(formats.BestAvailableEncryption(b"word"))}, "has a passphrase"),
        "arm": ({"instance_type": "c7g.large", "agent": "cml"}, "only x86-64"),
        "id": ({"id": "Mine"}, "is not `cml-`"),
        "large": ({"startup_script": encoded(random.Random(1).randbytes(20000).hex())}, "EC2 allows 16,384"),
    }
    w, said = workspace(ec2), {label: case[1] for label, case in cases.items()}
    warnings = w.plan("".join(runner(ec2, label, **case[0]) for label, case in cases.items())).warnings
    assert all(words in warnings for words in said.values())
    assert_said(w.apply(fails=True), said)
    assert not ec2.calls


def test_validation_and_warnings(workspace, ec2):
    cases = {
        "none": ({"cloud": None}, "No cloud is set"),
        "cloud": ({"cloud": "amazon"}, "is not a cloud"),
        "driver": ({"driver": "gitea"}, "is not allowed"),
        "repo": ({"repo": "git@github.com:o/r.git"}, "not the web address"),
        "script": ({"startup_script": "#!/bin/sh\necho"}, "not base64"),
        "lifetime": ({"max_lifetime": "2 days"}, "is not a duration"),
        "short": ({"max_lifetime": "5s"}, "out of range"),
        "agent": ({"driver": "bitbucket", "agent": "native"}, "started by CML"),
        "price": ({"spot_price": -2}, "is no price"),
    }
    w = workspace(ec2)
    result = w.validate("".join(runner(ec2, label, **case[0]) for label, case in cases.items()), fails=True)
    assert_said(result, {label: case[1] for label, case in cases.items()})

    result = w.plan(
        runner(ec2, "keys", forward_credentials=True)
        + runner(ec2, "spot", spot=True, driver="gitlab")
        + runner(ec2, "github", spot=True)
        + runner(ec2, "profile", instance_permission_set="jobs")
        + runner(ec2, "once", instance_permission_set="jobs", single=True)
        + runner(ec2, "restarts", spot=True, agent="cml")
        + machine("leftover", instance_type="g5.xlarge", instance_gpu="v100")
        + machine("spelt", instance_type="g4dn.xlarge", instance_gpu="nvidia-tesla-t4")
        + machine("fraction", instance_type="g6f.large")
        + machine("crlf", startup_script="#!/bin/sh\r\ntrue\r\n")
    )
    said = {"keys": "none are forwarded", "spot": "not started again", "leftover": "is ignored", "fraction": "driver"}
    said["profile"] = "a job can read GitHub's registration token"
    assert_said(result, said, "warning")
    assert summaries(result, "warning").keys() == said.keys()


def test_each_generic_type_is_offered_and_the_plain_ones_in_every_generic_region(ec2):
    def offered(region):
        return {
            each["InstanceType"]
            for each in ec2.client(region).describe_instance_type_offerings()["InstanceTypeOfferings"]
        }

    by_region = {region: offered(region) for region in choices.REGIONS.values()}
    current = {name: kind for name, kind in choices.TYPES.items() if isinstance(kind, str)}
    assert set(current.values()) <= by_region["us-east-1"]
    plain = {kind for name, kind in current.items() if "+" not in name}
    assert {region: plain - kinds for region, kinds in by_region.items()} == {region: set() for region in by_region}


def test_the_examples(workspace, ec2):
    for name in ("runner-aws", "machine-aws"):
        w = workspace(ec2)
        w.use_example(name)
        w.apply()
        assert len(ec2.instances(w.outputs()["id"], "us-east-1")) == 1
        assert ci.TOKEN not in json.dumps(w.instances())
        w.destroy()


def test_a_machine_is_seen_behind_a_full_page_of_ended_instances(workspace, ec2):
    region = "eu-west-1"
    client, w = ec2.client(region), workspace(ec2)
    for _ in range(100):
        (ended,) = client.run_instances(ImageId="ami-00000000000000101", MinCount=1, MaxCount=1)["Instances"]
        client.terminate_instances(InstanceIds=[ended["InstanceId"]])
    w.apply(machine(id="cml-paged", region=region))
    assert "NextToken" in client.describe_instances()
    assert ec2.holdings("cml-paged", [region]) == ["instance cml-paged"]
    w.destroy()
    assert ec2.holdings("cml-paged", [region]) == []
