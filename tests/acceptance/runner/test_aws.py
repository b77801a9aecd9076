"""What is particular to AWS, and the checks of a plan."""

import gzip
import json
import random

from cryptography.hazmat.primitives import serialization as formats
from cryptography.hazmat.primitives.asymmetric import rsa

from resources.common.compute.clouds.aws import arguments
from tests.acceptance.runner.support import MACHINE, assert_reported, codes, encoded, machine, runner, summaries
from tests.sandbox import ci

KEY = rsa.generate_private_key(65537, 2048)


def pem(encryption):
    return KEY.private_bytes(formats.Encoding.PEM, formats.PrivateFormat.PKCS8, encryption).decode()


def launched(ec2, w, label):
    (address,) = [each for each in w.addresses() if each.endswith(f".{label}")]
    return ec2.launches[w.state(address)["id"]]


def private_network(ec2):
    vpc = ec2.client().create_vpc(CidrBlock="10.9.0.0/16")["Vpc"]["VpcId"]
    subnet = ec2.client().create_subnet(VpcId=vpc, CidrBlock="10.9.0.0/24", AvailabilityZone="us-west-1a")
    return vpc, subnet["Subnet"]["SubnetId"]


def test_images_types_disks_and_keys(workspace, ec2):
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


def test_each_zone_is_tried_and_reported(workspace, ec2):
    w = workspace(ec2)
    ec2.full = {"us-west-1a": "InsufficientInstanceCapacity", "us-west-1b": "SpotMaxPriceTooLow"}
    said = summaries(w.apply(machine(name="zones", spot=True), fails=True))["it"]
    assert "us-west-1a: Not now in us-west-1a. (InsufficientInstanceCapacity)" in said
    assert "us-west-1b: Not now in us-west-1b. (SpotMaxPriceTooLow)" in said
    assert (ec2.calls["RunInstances"], w.addresses(), ec2.holdings("cml-zones")) == (2, [], [])

    del ec2.full["us-west-1b"]
    assert "us-west-1b" not in w.apply(machine(name="zones", region="us-west-1a"), fails=True).error("no_capacity")
    w.apply(machine(name="zones", spot=True), replan=False)
    (instance,) = ec2.instances("cml-zones")
    assert (instance["Placement"]["AvailabilityZone"], instance["InstanceLifecycle"]) == ("us-west-1b", "spot")
    w.destroy()


def test_the_subnet_decides_the_vpc_and_may_be_private(workspace, ec2):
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
        "twins": ["security_group_ambiguous"],
        "apart": ["security_group_not_found", "vpc-"],
        "subnet": ["subnet_not_found"],
        "stranger": ["image_not_found", "Canonical"],
        "missing": ["image_not_found", "ami-0123456789abcdef0"],
        "mismatch": ["image_architecture_mismatch", "arm64"],
        "offer": ["instance_type_unavailable", "g6.xlarge in us-west-1a, us-west-1b", "nowhere"],
    }
    assert_reported(result, causes)
    assert w.addresses() == []
    groups = ec2.client().describe_security_groups(Filters=[{"Name": "vpc-id", "Values": [vpc]}])["SecurityGroups"]
    assert sorted(each["GroupName"] for each in groups) == ["Twins", "default"]


def test_what_cannot_work_is_refused_before_any_call(workspace, ec2):
    cases = {
        "k80": ({"instance_gpu": "k80"}, "retired_instance_type", "m+t4"),
        "tesla": ({"instance_type": "l", "instance_gpu": "tesla"}, "retired_instance_type", "l+v100", "l+a10"),
        "p3": ({"instance_type": "p3.2xlarge"}, "retired_instance_type", "g5"),
        "native": ({"instance_type": "m5.large", "instance_gpu": "t4"}, "gpu_not_attachable"),
        "unlisted": ({"instance_gpu": "gtx"}, "invalid_instance_type", "'m+gtx'"),
        "two": ({"instance_type": "m+t4", "instance_gpu": "l4"}, "conflicting_gpus"),
        "type": ({"instance_type": "huge"}, "invalid_instance_type"),
        "region": ({"region": "westus2"}, "invalid_region"),
        "tag": ({"metadata": {"Id": "x"}}, "reserved_tag"),
        "reserved": ({"metadata": {"Muster-record-0": "x"}}, "reserved_tag"),
        "long": ({"metadata": {"k": "v" * 257}}, "invalid_tag"),
        "role": ({"instance_permission_set": "arn:aws:iam::123456789012:role/x"}, "invalid_permission_set"),
        "key": ({"ssh_private": "ssh-rsa AAAA"}, "invalid_ssh_key", "PEM"),
        "locked": ({"ssh_private": pem(formats.BestAvailableEncryption(b"word"))}, "invalid_ssh_key", "passphrase"),
        "arm": ({"instance_type": "c7g.large", "agent": "cml"}, "cml_agent_unsupported", "x86-64"),
        "id": ({"id": "Mine"}, "invalid_id"),
        "large": (
            {"startup_script": encoded(random.Random(1).randbytes(20000).hex())},
            "user_data_too_large",
            "16,384",
        ),
    }
    w, expected = workspace(ec2), {label: case[1:] for label, case in cases.items()}
    planned = w.plan("".join(runner(ec2, label, **case[0]) for label, case in cases.items()))
    assert_reported(planned, expected, "warning")
    assert_reported(w.apply(fails=True), expected)
    assert not ec2.calls


def test_validation_and_warnings(workspace, ec2):
    cases = {
        "none": ({"cloud": None}, "invalid_cloud"),
        "cloud": ({"cloud": "amazon"}, "invalid_cloud", "'amazon'"),
        "driver": ({"driver": "gitea"}, "invalid_choice"),
        "repo": ({"repo": "git@github.com:o/r.git"}, "invalid_repo"),
        "script": ({"startup_script": "#!/bin/sh\necho"}, "script_not_base64"),
        "lifetime": ({"max_lifetime": "2 days"}, "invalid_duration"),
        "short": ({"max_lifetime": "5s"}, "invalid_lifetime"),
        "agent": ({"driver": "bitbucket", "agent": "native"}, "native_agent_unsupported"),
        "price": ({"spot_price": -2}, "invalid_spot_price"),
    }
    w = workspace(ec2)
    result = w.validate("".join(runner(ec2, label, **case[0]) for label, case in cases.items()), fails=True)
    assert_reported(result, {label: case[1:] for label, case in cases.items()})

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
    assert codes(result, "warning") == {
        "keys": ["credentials_not_forwarded"],
        "spot": ["spot_without_retry"],
        "leftover": ["gpu_ignored"],
        "fraction": ["default_image_unsuitable"],
        "profile": ["registration_token_exposed"],
    }


def test_each_generic_type_is_offered_and_the_plain_ones_in_every_generic_region(ec2):
    def offered(region):
        return {
            each["InstanceType"]
            for each in ec2.client(region).describe_instance_type_offerings()["InstanceTypeOfferings"]
        }

    by_region = {region: offered(region) for region in arguments.REGIONS.values()}
    current = {name: kind for name, kind in arguments.TYPES.items() if isinstance(kind, str)}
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
