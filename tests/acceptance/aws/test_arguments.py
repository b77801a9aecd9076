"""The provider's keys, roles and account lists, and what API Gateway says of them."""

import pytest

from resources.catalog import MUSTER, PARALLELCLUSTER
from resources.clients.pcluster.discovery import Target, invoke_url
from tests.acceptance.aws.fake import LOOKUP, ROLE, SECOND, sts_refusal
from tests.sandbox import web
from tests.sandbox.aws import ACCOUNT
from tfplugin.base.values import UNKNOWN
from tfplugin.schema.shape import shape_of
from tfplugin.testing import Host

BATCH, CLUSTERS = "/v1/describejobqueues", "/v3/clusters"
KEYS = {"access_key": "own", "secret_key": "hush-secret", "token": "hush-token"}
CHAIN = [{"role_arn": ROLE}, {"role_arn": SECOND}]
POLICY = "arn:aws:iam::aws:policy/ReadOnlyAccess"


def test_a_chain_under_the_real_cli(workspace, cloud, cli):
    provider = f"""provider "muster" {{
      allowed_account_ids = [222222222222]
      max_retries         = 3
      assume_role_with_web_identity {{
        role_arn           = "{ROLE}"
        web_identity_token = "hush-jwt"
      }}
      assume_role {{
        role_arn            = "{ROLE}"
        external_id         = "x:1"
        session_name        = "ci"
        duration            = "1h30m"
        source_identity     = "ada"
        tags                = {{ team = "a&b" }}
        transitive_tag_keys = ["team"]
        policy              = jsonencode({{ Statement = [] }})
        policy_arns         = ["{POLICY}"]
      }}
      assume_role {{ role_arn = "{SECOND}" }}
    }}\n"""
    tf = workspace(cli=cli, mode="source", env={"AWS_ENDPOINT_URL": cloud.url, "TF_LOG": "trace"})
    result = tf.plan(provider + LOOKUP)
    assert "calling batch:DescribeJobQueues" in result.stderr and "hush" not in result.stdout + result.stderr
    assert cloud.order == [
        ("AssumeRoleWithWebIdentity", None),
        ("AssumeRole", "first1"),
        ("AssumeRole", "first2"),
        ("GetCallerIdentity", "second1"),
        (BATCH, "second1"),
    ]
    assert cloud.seen[1].form == {
        "Action": "AssumeRole",
        "Version": "2011-06-15",
        "RoleArn": ROLE,
        "RoleSessionName": "ci",
        "ExternalId": "x:1",
        "DurationSeconds": "5400",
        "SourceIdentity": "ada",
        "Tags.member.1.Key": "team",
        "Tags.member.1.Value": "a&b",
        "TransitiveTagKeys.member.1": "team",
        "Policy": '{"Statement":[]}',
        "PolicyArns.member.1.arn": POLICY,
    }
    assert "allowed_account_ids" in tf.plan(
        provider.replace("[222222222222]", f"[{ACCOUNT}]") + LOOKUP, fails=True
    ).error("account_not_allowed")


def test_given_keys_take_their_token_and_an_empty_block_is_none(read_queue, cloud):
    read_queue(**KEYS, assume_role=[{"role_arn": ""}])
    assert cloud.order == [(BATCH, "own")]
    assert cloud.seen[0].request.headers["X-Amz-Security-Token"] == "hush-token"


def test_role_arn_comes_after_the_blocks(read_queue, cloud):
    read_queue(**KEYS, assume_role=CHAIN[:1], role_arn=SECOND)
    assert cloud.order == [("AssumeRole", "own"), ("AssumeRole", "first1"), (BATCH, "second1")]


@pytest.mark.parametrize(("life", "used"), [(900, {"second1"}), (60, {"second1", "second2", "second3"})])
def test_keys_are_renewed_only_near_their_expiry(read_queue, cloud, life, used):
    cloud.life, cloud.pages = life, 3
    read_queue(**KEYS, assume_role=CHAIN)
    assert {each.key for each in cloud.of(BATCH)} == used


def test_a_web_identity_takes_the_environment_and_reads_its_file_again(home, read_queue, cloud, tmp_path):
    home(files={"jwt": "hush-1\n"}, AWS_ROLE_ARN=ROLE, AWS_WEB_IDENTITY_TOKEN_FILE="~/jwt", AWS_ROLE_SESSION_NAME="ci")
    cloud.life, cloud.pages, answer = 60, 2, cloud.handle
    cloud.handle = lambda request: ((tmp_path / "jwt").write_text("hush-2"), answer(request))[1]
    read_queue(assume_role_with_web_identity={"duration": "15m"})
    sent = [each.form for each in cloud.of("AssumeRoleWithWebIdentity")]
    assert [each["WebIdentityToken"] for each in sent] == ["hush-1", "hush-2"]
    assert (sent[0]["RoleSessionName"], sent[0]["DurationSeconds"]) == ("ci", "900")


@pytest.mark.parametrize(
    ("settings", "code", "at"),
    [
        ({"assume_role": [{"role_arn": "deploy"}]}, "invalid_format", "assume_role[0].role_arn"),
        ({"assume_role": [{"role_arn": ROLE}, {}]}, "no_role_arn", "assume_role[1].role_arn"),
        ({"assume_role": [{"duration": "5m"}]}, "out_of_range", "assume_role[0].duration"),
        ({"assume_role": [{"policy": "[]"}]}, "invalid_json", "assume_role[0].policy"),
        ({"assume_role": [{"session_name": "a b"}]}, "invalid_format", "assume_role[0].session_name"),
        ({"allowed_account_ids": ["12345678901"]}, "invalid_format", "allowed_account_ids"),
        (
            {"allowed_account_ids": [ACCOUNT], "forbidden_account_ids": [ACCOUNT]},
            "conflicting_arguments",
            "forbidden_account_ids",
        ),
        ({"access_key": "own"}, "missing_argument", "secret_key"),
        ({"token": "hush-token"}, "token_without_keys", "token"),
        (KEYS | {"aws_key": "own", "aws_secret": "hush-secret"}, "conflicting_arguments", "aws_key"),
        ({"max_retries": -1}, "out_of_range", "max_retries"),
    ],
)
def test_bad_settings(settings, code, at):
    host = Host(MUSTER)
    with host.command(fails=True) as outcome:
        host.checked(shape_of(MUSTER.config), settings)
    outcome.error(code, at=at)


@pytest.mark.parametrize(
    ("block", "code", "fact"),
    [
        ({"role_arn": ROLE}, "no_web_identity_token", "web_identity_token_file"),
        ({"web_identity_token": "hush-jwt"}, "no_role_arn", "AWS_ROLE_ARN"),
        ({"role_arn": ROLE, "web_identity_token_file": "~/x"}, "unreadable_file", "~/x"),
    ],
)
def test_a_web_identity_that_lacks_a_part(read_queue, cloud, block, code, fact):
    assert fact in read_queue(code, assume_role_with_web_identity=block)
    assert not cloud.seen


def test_a_refused_step_is_named_and_not_taken_for_the_services_error(home, cloud):
    cloud.instead["AssumeRole"] = sts_refusal("ValidationError", "Too long, hush-token", 400)
    host = Host(MUSTER, **KEYS, assume_role=CHAIN, api_stack_name="api")
    errors = host.read_data_source("muster_list_clusters", {}, fails=True).error("credentials_error")
    assert f"Assuming the role {ROLE} (sts:AssumeRole) failed: Too long, (sensitive)" in errors


@pytest.mark.parametrize(
    "settings",
    [
        {"assume_role": [{"role_arn": UNKNOWN}]},
        {"assume_role": [{"role_arn": ROLE, "external_id": UNKNOWN}]},
        {"assume_role_with_web_identity": {"role_arn": ROLE, "web_identity_token": UNKNOWN}},
        {"allowed_account_ids": [UNKNOWN]},
        {"shared_config_files": UNKNOWN},
        {"token": UNKNOWN},
    ],
)
def test_an_unknown_setting_skips_the_refresh(home, cloud, settings):
    queue = Host(MUSTER, **KEYS | settings).manage("muster_batch_job_queue")
    queue.open({"id": "q", "name": "q", "region": "us-east-1", "priority": 1})
    queue.refresh().warning("refresh_skipped")
    assert not cloud.seen


@pytest.mark.parametrize("guard", [{"allowed_account_ids": [ACCOUNT]}, {"forbidden_account_ids": ["222222222222"]}])
def test_no_family_reaches_a_wrong_account(home, cloud, tmp_path, guard):
    home(files={"pcluster": f"#!/bin/sh\ntouch {tmp_path}/ran\n"})
    settings = KEYS | guard | {"assume_role": CHAIN}
    host, drop_in = Host(MUSTER, **settings), Host(PARALLELCLUSTER, **settings, endpoint=cloud.url)
    outcomes = [
        host.manage("muster_batch_scheduling_policy").apply({"name": "p"}, fails=True),
        host.read_data_source("muster_emrcontainers_virtual_cluster", {"virtual_cluster_id": "abc"}, fails=True),
        host.manage("muster_machine").apply({"cloud": "aws"}, fails=True),
        host.read_data_source("muster_list_clusters", {}, fails=True),
        drop_in.read_data_source("aws-parallelcluster_list_clusters", {}, fails=True),
        Host(MUSTER, **settings, pcluster_cli="~/pcluster").read_data_source("muster_list_clusters", {}, fails=True),
    ]
    for outcome in outcomes:
        text = outcome.error("account_not_allowed")
        assert "222222222222" in text and next(iter(guard)) in text
    assert {each.what for each in cloud.seen} == {"AssumeRole", "GetCallerIdentity"}
    assert not (tmp_path / "ran").exists()


def test_the_apis_user_role_is_checked_too(home, cloud):
    output = f"<OutputKey>ParallelClusterApiUserRole</OutputKey><OutputValue>{SECOND}</OutputValue>"
    stacks = f"<Stacks><member><Outputs><member>{output}</member></Outputs></member></Stacks>"
    body = f"<DescribeStacksResponse><DescribeStacksResult>{stacks}</DescribeStacksResult></DescribeStacksResponse>"
    cloud.instead["DescribeStacks"] = web.Response(200, body.encode())
    host = Host(MUSTER, **KEYS, endpoint=cloud.url, use_user_role=True, allowed_account_ids=[ACCOUNT])
    assert "222222222222" in host.read_data_source("muster_list_clusters", {}, fails=True).error("account_not_allowed")
    assert [each.what for each in cloud.seen] == [
        "GetCallerIdentity",
        "DescribeStacks",
        "AssumeRole",
        "GetCallerIdentity",
    ]


def test_the_account_is_asked_once(read_queue, cloud):
    cloud.pages = 2
    read_queue(**KEYS, forbidden_account_ids=["222222222222"])
    assert [each.what for each in cloud.seen] == ["GetCallerIdentity", BATCH, BATCH]


@pytest.mark.parametrize(
    ("message", "code", "hint"),
    [
        ("Forbidden", "wrong_endpoint", "stage"),
        ("Missing Authentication Token", "wrong_endpoint", "stage"),
        ("Credential should be scoped to a valid region. ", "wrong_api_region", "region"),
        ("Signature expired: 20260101T000000Z is now earlier than", "clock_skew", "clock"),
        ("The security token included in the request is expired", "invalid_credentials", "the provider block"),
        ("User: u is not authorized to perform: execute-api:Invoke", "api_access_denied", "use_user_role"),
    ],
)
def test_each_403_of_api_gateway_has_its_hint(home, cloud, message, code, hint):
    cloud.instead[CLUSTERS] = web.reply(403, {"message": message})
    outcome = Host(MUSTER, **KEYS, endpoint=cloud.url).read_data_source("muster_list_clusters", {}, fails=True)
    assert hint in outcome.error(code)


def test_a_request_is_signed_for_the_region_in_the_endpoint(home, cloud):
    home(http_proxy=cloud.url)  # so the name is never looked up
    Host(MUSTER, **KEYS, endpoint="http://abc.execute-api.eu-west-3.example.test").read_data_source(
        "muster_list_clusters", {}
    )
    assert cloud.seen[0].region == "eu-west-3"
    assert Target("https://api.example.com/prod", None).region is None


@pytest.mark.parametrize(
    ("region", "given", "usual"),
    [
        ("us-gov-west-1", "api.aws", "amazonaws.com"),
        ("cn-north-1", "api.amazonwebservices.com.cn", "amazonaws.com.cn"),
        ("eusc-de-east-1", "amazonaws.eu", "amazonaws.eu"),
        ("us-iso-east-1", "c2s.ic.gov", "c2s.ic.gov"),
    ],
)
def test_no_partition_is_taken_for_an_emulator(region, given, usual):
    found = invoke_url(f"https://apigateway.{region}.{given}", "abc", region)
    assert found == f"https://abc.execute-api.{region}.{usual}/prod"


def test_several_apis_of_one_name_are_reported(home, cloud):
    cloud.instead["/restapis"] = web.reply(
        200, {"item": [{"id": id, "name": "ParallelCluster"} for id in ("a1", "b2")]}
    )
    cloud.instead[f"/_aws/execute-api/a1/prod{CLUSTERS}"] = web.reply(200, {"clusters": []})
    assert "a1, b2. The first is used" in Host(MUSTER, **KEYS).read_data_source("muster_list_clusters", {}).warnings
