"""Google Cloud's sources of credentials. Every address is the sandbox's."""
# ruff: noqa: F811

import json

import pytest

from resources.clients import trust
from resources.clients.gcp import sign_in
from resources.clients.tokens import TokenSession
from tests.acceptance.runner.azure_gcp import on_gcp  # noqa: F401
from tests.acceptance.runner.signing_in import Shell
from tests.acceptance.runner.support import MACHINE
from tests.sandbox.certificate import Certificate
from tests.sandbox.fakecloud import CALLER, Refusal
from tests.sandbox.gcp import PROJECT, Gcp
from tests.sandbox.gcp.accounts import REFRESH_TOKEN, SUBJECT_TOKEN
from tests.sandbox.web import Response, Server

DATA, FILE = "GOOGLE_APPLICATION_CREDENTIALS_DATA", "GOOGLE_APPLICATION_CREDENTIALS"
DEFAULT = ".config/gcloud/application_default_credentials.json"
ACCOUNT, DELEGATE = (f"{name}@{PROJECT}.iam.gserviceaccount.com" for name in ("deployer", "delegate"))


@pytest.fixture(scope="module")
def secure(sandbox):
    """The fake over TLS, without which google-auth does not impersonate."""
    with Server(sandbox.get(Gcp).handle, sandbox.get(Certificate).context) as server:
        yield server.url


@pytest.fixture
def addresses(on_gcp, sandbox, secure):
    return {
        "CLOUDSDK_API_ENDPOINT_OVERRIDES_COMPUTE": f"{on_gcp.fake.url}/compute/v1/",
        "CLOUDSDK_API_ENDPOINT_OVERRIDES_IAMCREDENTIALS": f"{secure}/",
        "GOOGLE_PROJECT": PROJECT,
        "SSL_CERT_FILE": str(sandbox.get(Certificate).path),
    }


@pytest.fixture
def shell(on_gcp, monkeypatch, tmp_path, addresses):
    return Shell(on_gcp, monkeypatch, tmp_path, addresses)


def user(fake, token=REFRESH_TOKEN):
    client = {"client_id": "gcloud", "client_secret": "sandbox-gcloud-secret", "token_uri": f"{fake.url}/token"}
    return json.dumps({"type": "authorized_user", "refresh_token": token, **client})


def pool(shell, token=SUBJECT_TOKEN, **more):
    configuration = {
        "type": "external_account",
        "audience": "//iam.googleapis.com/projects/1/locations/global/workloadIdentityPools/ci/providers/ci",
        "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
        "token_url": f"{shell.fake.url}/exchange",
        "credential_source": {"file": shell.file("jwt", token.encode())},
    }
    return json.dumps(configuration | more)


def test_each_variable_as_text_or_path(shell):
    key, token = json.dumps(shell.fake.key), shell.fake.issue(CALLER)["access_token"]
    keys, tokens = (key, shell.file("key", key), "~/key"), (f"{token}\n", shell.file("token", token))
    given = dict.fromkeys(("GOOGLE_CREDENTIALS", "GOOGLE_CLOUD_KEYFILE_JSON", "GCLOUD_KEYFILE_JSON"), keys) | {
        "GOOGLE_OAUTH_ACCESS_TOKEN": tokens,
        "CLOUDSDK_AUTH_ACCESS_TOKEN": tokens[:1],
        "CLOUDSDK_AUTH_ACCESS_TOKEN_FILE": tokens[1:],
        "CLOUDSDK_AUTH_CREDENTIAL_FILE_OVERRIDE": keys[1:2],
    }
    for name, values in given.items():
        for value in values:
            shell.set(**{name: value})
            assert shell.look() == "", name
        shell.set(**{name: ""})
    assert shell.fake.accounts.grants == ["key"] * 10


def test_the_order_of_the_sources(shell):
    key = json.dumps(shell.fake.key)
    shell.file(DEFAULT, user(shell.fake))
    variables = {DATA: key, FILE: shell.file("pool", pool(shell)), "GOOGLE_OAUTH_ACCESS_TOKEN": "sandbox-stale"}
    shell.set(**variables, GOOGLE_CREDENTIALS=key, CLOUDSDK_AUTH_ACCESS_TOKEN="sandbox-stale", GOOGLE_PROJECT=PROJECT)
    shell.fake.permissions[CALLER] = set()
    for name in (DATA, FILE, "GOOGLE_OAUTH_ACCESS_TOKEN", "GOOGLE_CREDENTIALS", "CLOUDSDK_AUTH_ACCESS_TOKEN"):
        assert f"signed in with {name}." in shell.look()
        shell.set(**{name: None})
    assert "signed in with gcloud's application default credentials." in shell.look()


def test_only_for_the_go_providers_state_does_the_machines_account_go_before_a_variable(shell, monkeypatch):
    """Only the choice is made: the look is replaced, and no token is asked for."""
    shell.set(GOOGLE_CREDENTIALS=json.dumps(shell.fake.key))
    monkeypatch.setattr(sign_in, "machine_has_account", lambda _: True)
    assert sign_in.SignIn(go_order=True).source.name == "GOOGLE_CREDENTIALS"
    shell.set(NO_GCE_CHECK=None)
    assert sign_in.SignIn().source.name == "GOOGLE_CREDENTIALS"
    assert sign_in.SignIn(go_order=True).source == sign_in.MACHINE


@pytest.mark.parametrize(("status", "flavor", "has"), [(200, "Google", True), (404, "Google", False), (200, "", False)])
def test_only_googles_metadata_server_shows_an_account(shell, status, flavor, has):
    with Server(lambda request: Response(status, ACCOUNT.encode(), {"Metadata-Flavor": flavor})) as server:
        shell.set(GCE_METADATA_HOST=server.url.removeprefix("http://"))
        assert sign_in.machine_has_account(TokenSession()) is has


def test_whose_project_comes_first(shell):
    shell.set(GOOGLE_CREDENTIALS=json.dumps(shell.fake.key), GOOGLE_PROJECT="named", CLOUDSDK_CORE_PROJECT="gclouds")
    assert "projects/named" in shell.look()
    shell.set(**{FILE: shell.file("key", json.dumps(shell.fake.key))})
    assert "projects/named" in shell.look()
    shell.set(GOOGLE_PROJECT=None)
    assert "projects/gclouds" in shell.look()
    shell.set(**{FILE: None}, GOOGLE_PROJECT=None, CLOUDSDK_CORE_PROJECT=None)
    assert shell.look() == ""


def test_a_user_impersonates_under_the_real_cli(workspace, on_gcp, tmp_path, addresses):
    (tmp_path / "user.json").write_text(user(on_gcp.fake))
    variables = {DATA: "", FILE: str(tmp_path / "user.json"), "GOOGLE_IMPERSONATE_SERVICE_ACCOUNT": ACCOUNT}
    w = workspace(on_gcp, env=addresses | variables)
    said = w.apply(on_gcp.machine(), fails=True).errors
    assert ACCOUNT in said and "iam.serviceAccounts.getAccessToken" in said and "serviceAccountTokenCreator" in said
    on_gcp.fake.accounts.lent.add(ACCOUNT)
    w.apply()
    assert w.state(MACHINE)["cloud_account"] == PROJECT and on_gcp.fake.accounts.grants[-1] == ACCOUNT
    del w.env["GOOGLE_IMPERSONATE_SERVICE_ACCOUNT"]
    w.destroy()
    assert on_gcp.fake.accounts.grants[-1] == "user" and on_gcp.fake.holds() == []


def test_which_sources_impersonate(shell):
    key, grants = json.dumps(shell.fake.key), shell.fake.accounts.grants
    shell.fake.accounts.lent |= {ACCOUNT, DELEGATE}
    shell.set(CLOUDSDK_AUTH_IMPERSONATE_SERVICE_ACCOUNT=f"{DELEGATE}, {ACCOUNT}", GOOGLE_PROJECT=None)
    shell.set(CLOUDSDK_AUTH_ACCESS_TOKEN=shell.fake.issue(CALLER)["access_token"])
    assert (shell.look(), grants[-1]) == ("", f"{DELEGATE} > {ACCOUNT}")
    shell.set(GOOGLE_CREDENTIALS=key)
    assert (shell.look(), grants[-1]) == ("", "key")
    shell.set(GOOGLE_IMPERSONATE_SERVICE_ACCOUNT=ACCOUNT)
    assert (shell.look(), grants[-1]) == ("", ACCOUNT)
    shell.set(**{DATA: key})
    assert (shell.look(), grants[-1]) == ("", "key")


def test_a_key_is_forwarded_only_if_its_owner_signs_in(shell):
    shell.set(GOOGLE_CREDENTIALS=json.dumps(shell.fake.key), GOOGLE_IMPERSONATE_SERVICE_ACCOUNT=ACCOUNT)
    shell.set(**shell.cloud.ci.env)
    runner = shell.machine.host.manage("muster_cml_runner")
    config = {"cloud": "gcp", "driver": "github", "repo": shell.cloud.ci.github, "forward_credentials": True}
    assert "can be forwarded" in runner.apply(config, fails=True).errors
    shell.set(GOOGLE_IMPERSONATE_SERVICE_ACCOUNT=None)
    runner.apply(config)
    assert shell.fake.key["private_key"] in shell.cloud.teardown(runner["id"])


def test_the_quota_project(shell):
    shell.set(GOOGLE_CREDENTIALS=json.dumps(shell.fake.key))
    steps = [("GOOGLE_BILLING_PROJECT", "billed", None), ("USER_PROJECT_OVERRIDE", "true", "billed")]
    for name, value, sent in [*steps, ("GOOGLE_CLOUD_QUOTA_PROJECT", "quota", "quota")]:
        shell.set(**{name: value})
        assert (shell.look(), shell.fake.quota_project) == ("", sent)


def test_the_login_of_gcloud_and_its_project(shell):
    shell.file(".config/gcloud/credentials.db", b"")
    assert "`gcloud` cannot be run" in shell.look()
    shell.program("gcloud", "sys.exit('ERROR: (gcloud.config.config-helper) Reauthentication failed.')")
    assert "Reauthentication failed" in (said := shell.look()) and "gcloud auth login" in said
    credential = {"access_token": shell.fake.issue(CALLER)["access_token"], "token_expiry": "2999-01-01T00:00:00Z"}
    shell.program("gcloud", f"print({PROJECT!r} if 'get' in arguments else json.dumps({{'credential': {credential}}}))")
    shell.set(GOOGLE_PROJECT=None)
    assert shell.look() == ""


def test_federation_outlasts_a_busy_exchange_and_explains_a_refused_account(shell, secure, addresses):
    shell.set(GOOGLE_CREDENTIALS=pool(shell))
    shell.fake.faults["exchange"] = [Refusal(503, "unavailable", "Busy."), "lost"]
    assert (shell.look(), shell.fake.calls["exchange"]) == ("", 3)
    url = f"{secure}/v1/projects/-/serviceAccounts/{ACCOUNT}:generateAccessToken"
    shell.set(GOOGLE_CREDENTIALS=pool(shell, service_account_impersonation_url=url), SSL_CERT_FILE=None)
    assert trust.CURE in shell.look()
    assert shell.fake.calls["exchange"] == 4
    shell.set(**addresses)
    assert "getAccessToken' denied" in (said := shell.look()) and "roles/iam.workloadIdentityUser" in said


def test_a_failure_names_its_source_and_no_secret(shell):
    assert "No Google Cloud credentials were found" in shell.look()
    failures = {
        "wrong-secret": "cannot be read",
        '{"private_key": "wrong-secret"': "does not give a JSON object",
        '{"type": "wrong"}': "does not have a valid type",
        '{"type": "external_account", "credential_source": "text"}': "No usable",
        json.dumps(shell.fake.key | {"private_key": "wrong-secret"}): "No usable",
        user(shell.fake, "wrong-secret-of-a-user"): "application-default login` again",
        pool(shell, "wrong-secret-of-a-job"): "audience",
        pool(shell, "wrong-secret-of-a-job", credential_source={"file": "/absent"}): "/absent",
    }
    for text, hint in failures.items():
        shell.set(GOOGLE_CREDENTIALS=text)
        said = shell.look()
        assert "GOOGLE_CREDENTIALS" in said and hint in said and "wrong-secret" not in said, said
    shell.set(GOOGLE_IMPERSONATE_SERVICE_ACCOUNT="../deployer")
    assert "GOOGLE_IMPERSONATE_SERVICE_ACCOUNT is not the address" in shell.look()


def test_a_state_without_a_project_is_looked_for_in_the_keys_own(shell):
    shell.set(**{DATA: json.dumps(shell.fake.key)})
    shell.apply()
    shell.machine.open(shell.machine.state | {"cloud_account": None})
    shell.set(GOOGLE_PROJECT="named")
    shell.machine.refresh()
    assert shell.machine["cloud_account"] == PROJECT
