"""Google Cloud's sources of credentials. Every address is the sandbox's."""
# ruff: noqa: F811

import json
import threading

import pytest

from resources.catalog import ITERATIVE
from resources.clients import trust
from resources.clients.gcp import credentials
from tests.acceptance.runner.azure_gcp import on_gcp  # noqa: F401
from tests.acceptance.runner.signing_in import Shell
from tests.acceptance.runner.support import MACHINE
from tests.harness.diagnostics import raises
from tests.sandbox.certificate import Certificate
from tests.sandbox.fakecloud import CALLER, Refusal
from tests.sandbox.gcp import PROJECT, Gcp
from tests.sandbox.gcp.accounts import REFRESH_TOKEN, SUBJECT_TOKEN
from tests.sandbox.web import Response, Server
from tfplugin.testing import Host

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
            shell.signs_in()
        shell.set(**{name: ""})
    assert shell.fake.accounts.grants == ["key"] * 10


KEYS = ("GOOGLE_CREDENTIALS", "GOOGLE_CLOUD_KEYFILE_JSON", "GCLOUD_KEYFILE_JSON")
TOKEN, GCLOUD_TOKEN = "GOOGLE_OAUTH_ACCESS_TOKEN", "CLOUDSDK_AUTH_ACCESS_TOKEN"
LOGIN = "gcloud's application default credentials"


@pytest.mark.parametrize(
    ("is_iterative", "order"),
    [(False, (DATA, TOKEN, *KEYS, FILE, LOGIN, GCLOUD_TOKEN)), (True, (DATA, FILE, LOGIN, TOKEN, *KEYS, GCLOUD_TOKEN))],
    ids=["muster", "iterative"],
)
def test_the_order_of_the_sources(shell, is_iterative, order):
    """Every source is set up. Each is then removed in turn, after it has been seen to win."""
    if is_iterative:
        shell.machine = Host(ITERATIVE).manage("iterative_machine")
    shell.file(DEFAULT, user(shell.fake))
    shell.set(**dict.fromkeys((DATA, *KEYS), json.dumps(shell.fake.key)), **{FILE: shell.file("pool", pool(shell))})
    shell.set(**dict.fromkeys((TOKEN, GCLOUD_TOKEN), "sandbox-stale"))
    shell.fake.permissions[CALLER] = set()
    for name in order:
        assert f"signed in with {name}." in shell.fails("api_error")
        if name == LOGIN:
            (shell.home / DEFAULT).unlink()
        else:
            shell.set(**{name: None})
    shell.fails("no_credentials")


def test_a_silent_metadata_server_does_not_change_the_identity(shell):
    done = threading.Event()
    with Server(lambda _: done.wait(30) and Response(200, b"", {})) as server:
        shell.set(
            GCE_METADATA_HOST=server.url.removeprefix("http://"), NO_GCE_CHECK=None, **{GCLOUD_TOKEN: "sandbox-stale"}
        )
        try:
            with raises("metadata_timeout"):
                credentials.find_source(legacy_order=False)
        finally:
            done.set()


@pytest.mark.parametrize(("status", "flavor", "has"), [(200, "Google", True), (404, "Google", False), (200, "", False)])
def test_where_the_machines_account_comes_in_each_order(shell, status, flavor, has):
    """Only the source is chosen. No token is requested."""

    def chosen():
        return [credentials.find_source(legacy_order=each).name for each in (False, True)]

    def machine_or(name):
        return credentials.METADATA_SERVER if has else name

    with Server(lambda _: Response(status, ACCOUNT.encode(), {"Metadata-Flavor": flavor})) as server:
        shell.set(GCE_METADATA_HOST=server.url.removeprefix("http://"))
        shell.set(**{KEYS[0]: json.dumps(shell.fake.key), GCLOUD_TOKEN: "sandbox-stale"})
        assert chosen() == [KEYS[0]] * 2, "NO_GCE_CHECK is set"
        shell.set(NO_GCE_CHECK=None)
        assert chosen() == [KEYS[0], machine_or(KEYS[0])]
        shell.set(**{KEYS[0]: None})
        assert chosen() == [machine_or(GCLOUD_TOKEN)] * 2


@pytest.mark.parametrize("name", [DATA, FILE, "GOOGLE_CREDENTIALS"])
def test_a_variables_project_comes_before_the_keys(shell, name):
    key = json.dumps(shell.fake.key)
    shell.set(**{name: shell.file("key", key) if name == FILE else key})
    shell.set(GOOGLE_PROJECT="named", CLOUDSDK_CORE_PROJECT="gclouds")
    assert "projects/named" in shell.fails("api_error")
    shell.set(GOOGLE_PROJECT=None)
    assert "projects/gclouds" in shell.fails("api_error")
    shell.set(CLOUDSDK_CORE_PROJECT=None)
    shell.signs_in()


def test_under_the_name_iterative_the_keys_project_comes_first_if_the_go_provider_reads_that_key(shell):
    shell.machine = Host(ITERATIVE).manage("iterative_machine")
    shell.set(GOOGLE_CREDENTIALS=json.dumps(shell.fake.key), GOOGLE_PROJECT="named")
    assert "projects/named" in shell.fails("api_error")
    shell.set(**{DATA: json.dumps(shell.fake.key)})
    shell.signs_in()


def test_a_user_impersonates_under_the_real_cli(workspace, on_gcp, tmp_path, addresses):
    (tmp_path / "user.json").write_text(user(on_gcp.fake))
    variables = {DATA: "", FILE: str(tmp_path / "user.json"), "GOOGLE_IMPERSONATE_SERVICE_ACCOUNT": ACCOUNT}
    w = workspace(on_gcp, env=addresses | variables)
    message = w.apply(on_gcp.machine(), fails=True).error("impersonation_denied")
    assert (
        ACCOUNT in message
        and "iam.serviceAccounts.getAccessToken" in message
        and "serviceAccountTokenCreator" in message
    )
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
    shell.signs_in()
    assert grants[-1] == f"{DELEGATE} > {ACCOUNT}"
    steps = [("GOOGLE_CREDENTIALS", key, "key"), ("GOOGLE_IMPERSONATE_SERVICE_ACCOUNT", ACCOUNT, ACCOUNT)]
    for name, value, grant in [*steps, (DATA, key, ACCOUNT)]:
        shell.set(**{name: value})
        shell.signs_in()
        assert grants[-1] == grant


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
        shell.signs_in()
        assert shell.fake.quota_project == sent


def test_the_login_of_gcloud_and_its_project(shell):
    shell.file(".config/gcloud/credentials.db", b"")
    assert "`gcloud`" in shell.fails("credentials_error")
    shell.program("gcloud", "sys.exit('ERROR: (gcloud.config.config-helper) Reauthentication failed.')")
    assert "Reauthentication failed" in (message := shell.fails("credentials_error")) and "gcloud auth login" in message
    credential = {"access_token": shell.fake.issue(CALLER)["access_token"], "token_expiry": "2999-01-01T00:00:00Z"}
    shell.program("gcloud", f"print({PROJECT!r} if 'get' in arguments else json.dumps({{'credential': {credential}}}))")
    shell.set(GOOGLE_PROJECT=None)
    shell.signs_in()


def test_federation_outlasts_a_busy_exchange_and_explains_a_refused_account(shell, secure, addresses):
    shell.set(GOOGLE_CREDENTIALS=pool(shell))
    shell.fake.faults["exchange"] = [Refusal(503, "unavailable", "Busy."), "lost"]
    shell.signs_in()
    assert shell.fake.calls["exchange"] == 3
    url = f"{secure}/v1/projects/-/serviceAccounts/{ACCOUNT}:generateAccessToken"
    shell.set(GOOGLE_CREDENTIALS=pool(shell, service_account_impersonation_url=url), SSL_CERT_FILE=None)
    assert trust.HINT in shell.fails("untrusted_certificate")
    assert shell.fake.calls["exchange"] == 4
    shell.set(**addresses)
    text = shell.fails("impersonation_denied")
    assert "getAccessToken' denied" in text and "roles/iam.workloadIdentityUser" in text


def test_a_failure_names_its_source_and_no_secret(shell):
    shell.fails("no_credentials")
    failures = {
        "wrong-secret": ("unreadable_file", "No such file"),
        '{"private_key": "wrong-secret"': ("invalid_credentials", "JSON"),
        '{"type": "wrong"}': ("invalid_credentials", "does not have a valid type"),
        '{"type": "external_account", "credential_source": "text"}': ("invalid_credentials", ""),
        json.dumps(shell.fake.key | {"private_key": "wrong-secret"}): ("invalid_credentials", ""),
        user(shell.fake, "wrong-secret-of-a-user"): ("credentials_error", "application-default login` again"),
        pool(shell, "wrong-secret-of-a-job"): ("credentials_error", "audience"),
        pool(shell, "wrong-secret-of-a-job", credential_source={"file": "/absent"}): ("credentials_error", "/absent"),
    }
    for value, (code, fact) in failures.items():
        shell.set(GOOGLE_CREDENTIALS=value)
        text = shell.fails(code)
        assert "GOOGLE_CREDENTIALS" in text and fact in text and "wrong-secret" not in text, text
    shell.set(GOOGLE_IMPERSONATE_SERVICE_ACCOUNT="../deployer")
    assert "GOOGLE_IMPERSONATE_SERVICE_ACCOUNT" in shell.fails("invalid_variable")


def test_a_state_without_a_project_is_read_in_the_keys_project(shell):
    shell.set(**{DATA: json.dumps(shell.fake.key)})
    shell.apply()
    shell.machine.open(shell.machine.state | {"cloud_account": None})
    shell.set(GOOGLE_PROJECT="named")
    shell.machine.refresh()
    assert shell.machine["cloud_account"] == PROJECT
