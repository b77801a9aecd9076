"""Finding the API and signing for it, and the pcluster transport."""

import datetime
import itertools
import json
import re

import pytest

from resources.clients.pcluster.discovery import invoke_url
from tests.acceptance.parallelcluster.support import CLUSTER, FLEET, cluster, cluster_yaml, fleet, image, status
from tests.sandbox import web

LOOKUP = 'data "muster_list_official_images" "d" {}\n'
ROLE = "arn:aws:iam::123456789012:role/api-user"


def provider(arguments):
    return f'provider "muster" {{\n{arguments}\n}}\n'


@pytest.fixture
def sts(service, gateway):
    """moto's STS, with keys that are about to expire. The gateway knows only the latest."""
    calls = []

    def response(request):
        calls.append(request.body.decode())
        text = web.forward(request, service.moto.url).body.decode()
        key, secret = (re.search(f"<{tag}>(.*?)<", text)[1] for tag in ("AccessKeyId", "SecretAccessKey"))
        gateway.secrets = {key: secret}
        soon = datetime.datetime.now(datetime.UTC) + datetime.timedelta(minutes=5)
        return web.Response(200, re.sub("<Expiration>.*?<", f"<Expiration>{soon.isoformat()}<", text).encode())

    with web.Server(response) as server:
        server.calls = calls
        yield server


def test_a_roles_keys_are_renewed_during_a_wait(workspace, service, gateway, sts, standing):
    tf = workspace(service, env={"AWS_ENDPOINT_URL_STS": sts.url})
    settings = provider(f'endpoint = "{gateway.url}"\nrole_arn = "{ROLE}"')
    tf.apply(settings + fleet(standing, "STOP_REQUESTED"), replan=False)
    assert len({request.headers["X-Amz-Security-Token"] for request in gateway.requests}) == len(gateway.requests) > 1
    assert "RoleSessionName=pcluster-terraform-automation" in sts.calls[0]


def test_the_api_stack_gives_the_address_and_the_role(workspace, service, gateway, sts):
    tf = workspace(service, env={"AWS_ENDPOINT_URL_STS": sts.url})
    config = provider('api_stack_name = "api"\nuse_user_role = true')
    assert "stack api" in tf.plan(config + LOOKUP, fails=True).error("api_not_found")
    assert tf.plan(config + cluster("ab", "a: 1", check="warn")).actions == {CLUSTER: "create"}

    def stack(name, **outputs):
        template = {"Resources": {}, "Outputs": {key: {"Value": value} for key, value in outputs.items()}}
        service.moto.client("cloudformation").create_stack(StackName=name, TemplateBody=json.dumps(template))

    stack("api", ParallelClusterApiInvokeUrl=gateway.url + "/", ParallelClusterApiUserRole=ROLE)
    stack("partial", ParallelClusterApiInvokeUrl=gateway.url)
    tf.plan(config + LOOKUP)
    assert "role%2Fapi-user" in sts.calls[0]
    errors = tf.plan(config.replace('"api"', '"partial"') + LOOKUP, fails=True).error("api_stack_output_missing")
    assert "ParallelClusterApiUserRole" in errors


def test_given_keys_take_no_stray_token(workspace, service, gateway):
    tf = workspace(service, env={"AWS_SESSION_TOKEN": "stray-token"})
    gateway.secrets = {"own-key": "own-secret"}
    settings = f'endpoint = "{gateway.url}"\nregion = "eu-west-1"\naws_key = "own-key"\naws_secret = "own-secret"'
    tf.plan(provider(settings) + LOOKUP)
    assert "/eu-west-1/execute-api/" in gateway.requests[0].headers["Authorization"]
    assert "X-Amz-Security-Token" not in gateway.requests[0].headers
    errors = tf.plan(provider(settings.replace("own-secret", "wrong-secret")) + LOOKUP, fails=True).error(
        "invalid_credentials"
    )
    assert "(403)" in errors
    assert "provider block" in errors


def test_an_endpoint_made_by_the_same_apply(workspace, service, gateway, standing):
    tf = workspace(service)
    serial = itertools.count()

    def config():
        later = f'resource "terraform_data" "api" {{ input = ["{gateway.url}", "{next(serial)}"] }}\n'
        return later + provider("endpoint = terraform_data.api.output[0]") + fleet(standing, "START_REQUESTED")

    assert CLUSTER in tf.plan(config() + cluster("ab", "a: 1", check="error")).actions
    assert not gateway.requests
    tf.apply(config())
    assert FLEET not in tf.plan(config()).actions


@pytest.mark.parametrize(
    ("arguments", "code", "fact"),
    [
        (f'use_user_role = true\nrole_arn = "{ROLE}"', "conflicting_arguments", "role_arn"),
        ('aws_key = "k"', "missing_argument", "aws_secret"),
        ('endpoint = "example.com"', "invalid_format", "endpoint"),
        ('pcluster_cli = "pcluster"\napi_name = "x"', "conflicting_arguments", "api_name"),
        ('api_name = "absent"', "api_not_found", "absent"),
        ('profile = "absent"', "no_profile", "AWS_PROFILE"),
        ('pcluster_cli = "/no/such/pcluster"', "pcluster_not_found", "/no/such/pcluster"),
        ('pcluster_cli = "false"', "pcluster_failed", "`pcluster list-official-images` exited with status 1"),
    ],
)
def test_bad_settings(workspace, service, arguments, code, fact):
    assert fact in workspace(service).plan(provider(arguments) + LOOKUP, fails=True).error(code)


def test_each_partition_has_its_own_domain():
    china = invoke_url("https://apigateway.cn-north-1.amazonaws.com.cn", "abc", "cn-north-1")
    assert china == "https://abc.execute-api.cn-north-1.amazonaws.com.cn/prod"
    ireland = invoke_url("https://apigateway.eu-west-1.amazonaws.com", "abc", "eu-west-1")
    assert ireland == "https://abc.execute-api.eu-west-1.amazonaws.com/prod"


def test_the_real_pcluster_cli_from_the_binary(workspace, service, name):
    tf = workspace(service, mode="binary")
    tf.write(provider(f'pcluster_cli = "{service.cli}"'), "provider.tf")
    built = image(f"{name}-image", more='suppress_validators = ["type:A", "type:B"]')
    tf.apply(cluster(name, cluster_yaml(service.subnet)) + built)
    shrunk = cluster_yaml(service.subnet, nodes=5)
    assert "will fail unless" in tf.plan(cluster(name, shrunk, check="warn")).warning("fleet_must_be_stopped")
    tf.apply(cluster(name, shrunk, "stop_fleet_for_update = true") + LOOKUP, replan=False)
    assert (status(service, name), status(service, name, "computeFleetStatus")) == ("UPDATE_COMPLETE", "RUNNING")
    tf.destroy()
    assert status(service, name) is None


def test_the_cli_is_run_again_after_it_loses_its_connection(workspace, service):
    dropped = itertools.count()

    def flaky(request):
        return web.forward(request, service.moto.url) if next(dropped) else None

    with web.Server(flaky) as aws:
        tf = workspace(env={"AWS_ENDPOINT_URL": aws.url, "AWS_MAX_ATTEMPTS": "1", "TF_LOG": "info"})
        tf.plan(provider(f'pcluster_cli = "{service.cli}"') + 'data "muster_list_clusters" "d" {}')
    assert "retrying: pcluster got no response from AWS" in (tf.dir / "provider.log").read_text()


def test_no_secret_reaches_the_trace_log(workspace, service, gateway, sts, name):
    tf = workspace(service, mode="source", env={"TF_LOG": "trace", "AWS_ENDPOINT_URL_STS": sts.url})
    settings = f'endpoint = "{gateway.url}"\nrole_arn = "{ROLE}"\naws_key = "own-key"\naws_secret = "own-secret"'
    service.steer(name, "fail")
    results = [tf.apply(provider(settings) + image(name), fails=True)]
    unreachable = {"imageConfiguration": {"url": "http://127.0.0.1:1/config?X-Amz-Signature=presigned-secret"}}
    gateway.edit("GET /v3/images", lambda found: found | unreachable)
    results.append(tf.plan())
    assert "S3 did not respond" in results[1].warning("configuration_unreadable")
    written = "".join(result.stdout + result.stderr for result in results)
    assert "calling ParallelCluster: build-image" in written
    tokens = [request.headers["X-Amz-Security-Token"] for request in gateway.requests]
    for secret in ["own-secret", "presigned-secret", "Signature=", *gateway.secrets.values(), *tokens]:
        assert secret not in written
