"""Each source of the standard chain: it signs, its secrets are masked, and its failure names it."""

import base64
import hashlib
import json
import multiprocessing.connection
import os
import re
import subprocess
import sys
from pathlib import Path

import botocore
import pytest
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, utils

from resources.catalog import MUSTER
from tests.acceptance.aws.fake import LOOKUP, ROLE, Cloud, keys, later, refusal, sts_refusal
from tests.paths import ROOT
from tests.sandbox import web
from tests.sandbox.certificate import Certificate
from tfplugin.testing import Host

BATCH = "/v1/describejobqueues"
STATIC = "aws_access_key_id = static\naws_secret_access_key = hush-secret\naws_session_token = hush-token-static\n"
EXPORTED = {"AWS_ACCESS_KEY_ID": "env\r", "AWS_SECRET_ACCESS_KEY": "hush-env\r", "AWS_SESSION_TOKEN": "hush-token\r"}
CHAINED = f"role_arn = {ROLE}\nsource_profile = base\n[profile base]\n"
PROCESS = "credential_process = ~/helper --password hush-argument"
SSO = "sso_account_id = 123456789012\nsso_role_name = r\nsso_session = s\n"
SSO += "[sso-session s]\nsso_start_url = https://s\nsso_region = eu-west-1"
USER, KEY = "arn:aws:iam::123456789012:user/u", ec.generate_private_key(ec.SECP256R1())
LOGIN = f"login_session = {USER}"
LOGIN_FILE = f".aws/login/cache/{hashlib.sha256(USER.encode()).hexdigest()}.json"
WEB = {"AWS_ROLE_ARN": ROLE, "AWS_WEB_IDENTITY_TOKEN_FILE": "~/jwt"}
CONTAINER = {"AWS_CONTAINER_CREDENTIALS_FULL_URI": "URL/container", "AWS_CONTAINER_AUTHORIZATION_TOKEN": "hush-pod"}
INSTANCE = {"AWS_EC2_METADATA_SERVICE_ENDPOINT": "URL", "AWS_EC2_METADATA_DISABLED": "false"}


def helper(script):
    return {"helper": f"#!/bin/sh\n{script}\n"}


def printing(seconds=3600, before=""):
    return helper(f"echo '{before}{json.dumps(keys('process', seconds) | {'Version': 1})}'")


def sso(seconds, *, renewable=True):
    token = {"accessToken": "hush-sso", "expiresAt": later(seconds)}
    more = {"refreshToken": "hush-r", "clientId": "c", "clientSecret": "hush-c", "registrationExpiresAt": later(9999)}
    return {f".aws/sso/cache/{hashlib.sha1(b's').hexdigest()}.json": token | (more if renewable else {})}


def login(seconds):
    pem = KEY.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
    )
    access = {"accessKeyId": "login", "secretAccessKey": "hush-login", "sessionToken": "hush-token-login"}
    access |= {"accountId": "123456789012", "expiresAt": later(seconds)}
    return {
        LOGIN_FILE: {"accessToken": access, "refreshToken": "hush-refresh", "clientId": "c", "dpopKey": pem.decode()}
    }


def quote_all(cloud):
    """As AWS quotes a request whose signature is wrong, but of every request so far."""
    return " ".join(f"{each.request.headers} {each.request.body.decode()}" for each in cloud.seen)


WORKING = {
    "environment": ("env", "the environment", "", {}, EXPORTED | {"AWS_PROFILE": ""}),
    "config": ("static", "profile default of the config file", STATIC.replace("\n", "\r\n"), {}, {}),
    "credentials": ("static", "of the credentials file", "", {".aws/credentials": f"\ufeff[default]\r\n{STATIC}"}, {}),
    "process": ("process", "credential_process", PROCESS, printing(before="\ufeff"), {}),
    "source_profile": ("first1", "role_arn of the profile default", CHAINED + PROCESS, printing(), {}),
    "credential_source": ("first1", "role_arn", f"role_arn = {ROLE}\ncredential_source = EcsContainer", {}, CONTAINER),
    "sso": ("sso", "SSO session", SSO, sso(3600), {}),
    "sso renewed": ("sso", "SSO session", SSO, sso(-60), {}),
    "login": ("login", "login session", LOGIN, login(3600), {}),
    "login renewed": ("login2", "login session", LOGIN, login(-60), {}),
    "web identity": ("first1", "web identity", "", {"jwt": "hush-jwt\r\n"}, WEB),
    "container": ("container", "container's endpoint", "", {}, CONTAINER),
    "instance": ("instance", "instance metadata", "", {}, INSTANCE),
}


@pytest.mark.parametrize(("key", "source", "config", "files", "env"), WORKING.values(), ids=WORKING)
def test_a_source_signs_and_is_masked(home, read_queue, cloud, key, source, config, files, env):
    home(config, files, **env)
    cloud.instead[BATCH] = lambda _: refusal("InvalidSignatureException", quote_all(cloud))
    errors = read_queue("api_error")
    assert cloud.order[-1] == (BATCH, key)
    assert "X-Amz-Security-Token: (sensitive)" in errors
    assert source in errors.partition("The keys come from")[2]


@pytest.mark.parametrize("blank", ["", " \r"])
@pytest.mark.parametrize("source", ["environment", "source_profile", "web identity", "container", "instance"])
def test_a_blank_variable_is_unset_and_a_line_end_is_no_part_of_one(home, read_queue, cloud, source, blank):
    key, _, config, files, env = WORKING[source]
    code = "".join(path.read_text() for path in Path(botocore.__file__).parent.glob("*.py"))
    unused = set(re.findall(r"['\"](AWS_\w+)['\"]", code)) - set(os.environ) | {"AWS_REGION", "AWS_DEFAULT_REGION"}
    assert {"AWS_CREDENTIAL_FILE", "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", "AWS_DEFAULTS_MODE"} < unused
    saved = {name: f"{text}\r" for name, text in env.items()}
    home(f"region = eu-west-2\n{config}", files, **dict.fromkeys(unused, blank) | saved, AWS_PAGER="")
    read_queue()
    assert cloud.seen[-1][:3] == (BATCH, key, "eu-west-2") and os.environ["AWS_PAGER"] == ""


LEAK = '{"SecretAccessKey": "hush-leaked"'
BROKEN = {
    "none": ("the environment, in the profile default", "", {}, {}),
    "no profile": ("profile absent", "", {}, {"AWS_PROFILE": "absent"}),
    "half a key": ("from the environment failed", "", {}, {"AWS_ACCESS_KEY_ID": "env"}),
    "stale keys": (
        "environment failed: the keys have expired",
        "",
        {},
        EXPORTED | {"AWS_CREDENTIAL_EXPIRATION": later(-9)},
    ),
    "bad line": ("Line 2 of the AWS configuration", "hush-pasted-secret", {}, {}),
    "no section": ("Line 1 of the AWS configuration", "", {".aws/credentials": STATIC}, {}),
    "no program": (
        "credential_process of the profile default failed: cannot run",
        "credential_process = /absent",
        {},
        {},
    ),
    "no program for the shell": ("~/helper exited with status 127", PROCESS, {}, {}),
    "no json": ("something other than a JSON object", PROCESS, helper("echo hush-bare"), {}),
    "a list": ("something other than a JSON object", PROCESS, helper("echo '[1]'"), {}),
    "no key": ("Missing required key", PROCESS, helper("""echo '{"Version": 1}'"""), {}),
    "failing": ("status 3: Sign in", PROCESS, helper(f"echo Sign in '{LEAK}' SECRET_KEY=hush-traced >&2; exit 3"), {}),
    "stale process": ("credential_process of the profile default failed: the keys have", PROCESS, printing(-9), {}),
    "inner source": ("credential_process of the profile base failed", CHAINED + PROCESS, {}, {}),
    "empty source": ("role_arn of the profile default failed", CHAINED, {}, {}),
    "no sso token": ("aws sso login --profile default", SSO, {}, {}),
    "stale sso": ("aws sso login --profile default", SSO, sso(-60, renewable=False), {}),
    "no login": ("aws login --profile default", LOGIN, {}, {}),
    "no jwt": ("web identity token failed: cannot read", "", {}, WEB),
    "no pod token": (
        "container's endpoint failed",
        "",
        {},
        CONTAINER | {"AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE": "~/x"},
    ),
    "bad metadata mode": ("instance metadata service failed", "", {}, {"AWS_EC2_METADATA_SERVICE_ENDPOINT_MODE": "x"}),
}


CODES = {
    "none": "no_credentials",
    "no profile": "no_profile",
    "bad line": "invalid_aws_config",
    "no section": "invalid_aws_config",
}


@pytest.mark.parametrize("name", BROKEN)
def test_a_broken_source_is_named(home, read_queue, cloud, name):
    expected, config, files, env = BROKEN[name]
    home(config, files, **env)
    assert expected in read_queue(CODES.get(name, "credentials_error"))
    assert not cloud.of(BATCH)


@pytest.mark.parametrize(
    ("name", "what", "answer", "expected"),
    [
        ("source_profile", "AssumeRole", sts_refusal("AccessDenied", "Not you"), "trust policy"),
        (
            "web identity",
            "AssumeRoleWithWebIdentity",
            sts_refusal("InvalidIdentityToken", "Not you: hush-jwt"),
            "trust",
        ),
        ("sso", "/federation/credentials", refusal("ResourceNotFoundException", "Not you", 404), "aws sso login"),
        ("sso renewed", "/token", refusal("Other", "Not you: hush-r", 400), "aws sso login"),
        ("login renewed", "/v1/token", refusal("Other", "Not you: hush-refresh", 400), "aws login"),
    ],
)
def test_a_refusal_to_hand_out_keys_is_passed_on(home, read_queue, cloud, name, what, answer, expected):
    _, source, config, files, env = WORKING[name]
    home(config, files, **env)
    cloud.instead[what] = answer
    errors = read_queue("credentials_error")
    assert source in errors and "Not you" in errors and expected in errors
    assert not cloud.of(BATCH)


@pytest.mark.parametrize(
    "command", ["HOME/helper a&b", "WORD='a&b'; $HOME/helper $WORD 2>/dev/null", "echo | ~/helper 'a&b' && true"]
)
def test_a_credential_process_is_read_as_by_the_aws_cli_or_by_a_shell(home, read_queue, cloud, tmp_path, command):
    script = printing()["helper"].replace("echo", "[ \"$1\" = 'a&b' ] && echo")
    home(f"credential_process = {command.replace('HOME/helper a', f'{tmp_path}/helper a')}", {"helper": script})
    read_queue()
    assert cloud.of(BATCH)


@pytest.mark.parametrize(("zone", "region"), [("eu-north-1b", "eu-north-1"), ("us-west-2-lax-1a", "us-west-2")])
def test_on_an_instance_its_region_is_the_default(home, read_queue, cloud, monkeypatch, zone, region):
    home(**INSTANCE, AWS_REGION="", AWS_DEFAULT_REGION="")
    cloud.instead["/latest/meta-data/placement/availability-zone/"] = web.Response(200, zone.encode())
    read_queue()
    assert cloud.of(BATCH)[0].region == region
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    read_queue("no_region")


def test_keys_that_a_service_rejects_as_expired_are_fetched_again(home, cloud):
    home(**CONTAINER)
    host = Host(MUSTER)
    with host.one_process():
        cloud.instead[BATCH] = refusal("ExpiredToken", "It has expired", 400)
        host.read_data_source("muster_batch_job_queue", {"name": "q"}, fails=True)
        cloud.instead = {"/container": web.reply(200, keys("renewed") | {"Token": "hush-token"})}
        host.read_data_source("muster_batch_job_queue", {"name": "q"})
    assert [each.key for each in cloud.of(BATCH)] == ["container", "renewed"]


def test_an_instance_without_a_role(home, read_queue, cloud):
    home(**INSTANCE)
    cloud.instead["/latest/meta-data/iam/security-credentials/"] = web.Response(404)
    assert "gave none" in read_queue("no_credentials")


def test_a_profiles_role_is_assumed_in_the_providers_region(home, read_queue, cloud):
    home(CHAINED + STATIC)
    read_queue(region="cn-north-1")
    assert cloud.of("AssumeRole")[0].region == "cn-north-1"


def test_a_chosen_profile_comes_before_the_environment_and_later_files_win(home, read_queue, cloud, monkeypatch):
    files = {"a": "\ufeff[profile p]\nregion = eu-west-1\n", "b": "[profile p]\r\nregion = eu-west-2\r\n"}
    files |= {"c": f"[p]\n{STATIC}", "d": "[p]\naws_access_key_id = later\n"}
    home("", files, **EXPORTED, AWS_REGION="")
    monkeypatch.delenv("AWS_DEFAULT_REGION")
    read_queue(profile="p", shared_config_files=["~/a", "$HOME/b", "~/absent"], shared_credentials_files=["~/c", "~/d"])
    assert cloud.seen[0][:3] == (BATCH, "later", "eu-west-2")


def test_a_services_section_gives_an_endpoint(home, read_queue, cloud, monkeypatch):
    section = f"[services own]\nbatch =\n  endpoint_url = {cloud.url}"
    home(f"{STATIC}services = own\nendpoint_url = http://127.0.0.1:1\n{section}")
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    read_queue()
    assert cloud.of(BATCH)


@pytest.mark.parametrize("trust", ["AWS_CA_BUNDLE", "SSL_CERT_FILE", "ca_bundle", "nothing", "a missing file"])
@pytest.mark.parametrize("name", ["environment", "source_profile", "sso renewed", "login renewed"])
def test_each_call_verifies_tls(home, read_queue, sandbox, name, trust):
    key, _, config, files, env = WORKING[name]
    certificate = sandbox.get(Certificate)
    path = str(certificate.path)
    named = {"a missing file": {"AWS_CA_BUNDLE": "~/absent"}, "ca_bundle": {}, "nothing": {}}.get(trust, {trust: path})
    with Cloud(certificate.context) as cloud:
        own = f"ca_bundle = {path}\n" if trust == "ca_bundle" else ""
        home(own + config, files, **env, **named, AWS_ENDPOINT_URL=cloud.url)
        if trust in ("nothing", "a missing file"):
            assert "AWS_CA_BUNDLE" in read_queue(
                "untrusted_certificate", max_retries=10**6
            )  # a retry would never finish
            assert not cloud.seen
        else:
            read_queue()
            assert cloud.order[-1] == (BATCH, key)


def test_a_proxy_is_used_and_its_password_hidden(home, read_queue, cloud):
    home(STATIC, AWS_ENDPOINT_URL="http://127.0.0.1:1", http_proxy=cloud.url.replace("//", "//ada:hush%40proxy@"))
    cloud.instead[BATCH] = refusal("Denied", "ada:hush@proxy may not")
    read_queue("api_error")
    assert (
        cloud.seen[0].request.headers["Proxy-Authorization"] == f"Basic {base64.b64encode(b'ada:hush@proxy').decode()}"
    )
    for password, code in (("hush-proxy", "outcome_unknown"), ("hush/proxy", "invalid_address")):
        home(STATIC, http_proxy=f"http://ada:{password}@127.0.0.1:1")
        assert "HTTPS_PROXY" in read_queue(code, max_retries=0)


def test_mfa_without_a_terminal(workspace, cloud, home, tmp_path):
    home(f"mfa_serial = arn:aws:iam::123456789012:mfa/u\n{CHAINED}{STATIC}")
    env = {"AWS_ENDPOINT_URL": cloud.url, "AWS_CONFIG_FILE": str(tmp_path / ".aws/config"), "AWS_ACCESS_KEY_ID": ""}
    errors = workspace(mode="source", env=env).plan(LOOKUP, fails=True).error("mfa_required")
    assert "export-credentials" in errors


@pytest.mark.parametrize("mode", ["binary", "attached-binary"], ids=["installed", "single file"])
def test_the_binary_renews_a_login(workspace, cloud, home, tmp_path, mode):
    home(LOGIN, login(-60))
    env = {"AWS_CONFIG_FILE": str(tmp_path / ".aws/config"), "AWS_ACCESS_KEY_ID": "", "HOME": str(tmp_path)}
    workspace(mode=mode, env=env | {"AWS_ENDPOINT_URL": cloud.url}).plan(LOOKUP)
    assert cloud.order == [("/v1/token", None), (BATCH, "login2")]


def test_shared_files_retries_and_a_forbidden_account_under_the_real_cli(workspace, cloud, home, tmp_path):
    home(files={"config": "[profile p]\nregion = eu-west-2\n", "keys": f"[p]\n{STATIC}"})
    provider = f"""provider "muster" {{
      profile                  = "p"
      shared_config_files      = ["{tmp_path}/config"]
      shared_credentials_files = ["{tmp_path}/keys"]
      forbidden_account_ids    = ["222222222222"]
      max_retries              = 1
    }}\n"""
    env = {"AWS_ENDPOINT_URL": cloud.url, "AWS_REGION": "", "AWS_DEFAULT_REGION": "", "TF_LOG": "trace"}
    tf = workspace(mode="binary", env=env)
    cloud.instead[BATCH] = lambda _: refusal("ServerException", quote_all(cloud), 500)
    result = tf.plan(provider + LOOKUP, fails=True)
    assert [each[:3] for each in cloud.of(BATCH)] == [(BATCH, "static", "eu-west-2")] * 2
    assert "X-Amz-Security-Token: (sensitive)" in result.errors and "hush" not in result.stdout + result.stderr

    cloud.accounts["static"] = "222222222222"
    assert "forbidden_account_ids" in tf.plan(fails=True).error("account_not_allowed")
    assert len(cloud.of(BATCH)) == 2


FRESH = """
import os, sys
from tests.sandbox.loopback import guard
from resources.catalog import MUSTER
from tfplugin.testing import Host
guard()
before = dict(os.environ)
Host(MUSTER).read_data_source("muster_batch_job_queue", {"name": "q"})
assert dict(os.environ) == before
print(*sys.modules)
"""


def modules_of_a_fresh_process():
    return subprocess.run(
        [sys.executable, "-c", FRESH], cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True
    ).stdout.split()


def test_mfa_is_asked_for_on_a_terminal(home, cloud):
    home(f"mfa_serial = arn:aws:iam::123456789012:mfa/u\n{CHAINED}{STATIC}")
    parent, child = os.openpty()
    code = f"open({os.ttyname(child)!r}, 'rb+', 0)\n{FRESH}"  # a new session takes the first terminal that it opens
    with subprocess.Popen([sys.executable, "-c", code], cwd=ROOT, stdout=subprocess.DEVNULL, start_new_session=True):
        assert multiprocessing.connection.wait([parent], 60) and b"MFA code" in os.read(parent, 999)
        os.write(parent, b"135790\n")
    for each in (parent, child):
        os.close(each)
    assert cloud.seen[0].form["TokenCode"] == "135790"
    assert cloud.order[-1] == (BATCH, "first1")


def test_a_call_loads_boto3_and_not_awscrt(home):
    home(LOGIN, login(3600))
    loaded = modules_of_a_fresh_process()
    assert "boto3.session" in loaded
    unused = ("awscrt", "_awscrt", "boto3.dynamodb", "boto3.s3")
    assert [name for name in loaded if name.startswith(unused)] == []


def test_renewing_a_login_loads_awscrt_and_proves_the_key(home, cloud, tmp_path):
    home(LOGIN, login(-60))
    assert "awscrt.crypto" in modules_of_a_fresh_process()
    signed, _, signature = cloud.of("/v1/token")[0].request.headers["DPoP"].rpartition(".")
    raw = base64.urlsafe_b64decode(signature + "==")
    der = utils.encode_dss_signature(int.from_bytes(raw[:32]), int.from_bytes(raw[32:]))
    KEY.public_key().verify(der, signed.encode(), ec.ECDSA(hashes.SHA256()))
    assert cloud.order[-1] == (BATCH, "login2")
    assert json.loads((tmp_path / LOGIN_FILE).read_text())["refreshToken"] == "hush-next"
