"""Azure's sources of credentials. Every address is the sandbox's, the metadata service's included."""
# ruff: noqa: F811

import base64
import email
import json
import time

import pytest

from resources.clients import trust
from resources.clients.azure import cli, environment
from tests.acceptance.runner.azure_gcp import on_azure  # noqa: F401
from tests.acceptance.runner.signing_in import Shell
from tests.acceptance.runner.support import MACHINE
from tests.harness.diagnostics import raises
from tests.sandbox.azure import SUBSCRIPTION
from tests.sandbox.azure.entra import CLIENT, CONNECTION, JOB_TOKEN, OTHER_CLIENT, OTHER_SECRET, SECRET, TENANT
from tests.sandbox.fakecloud import CALLER, Refusal

ELSEWHERE = "99999999-0000-0000-0000-000000000000"
ARM = {"ARM_SUBSCRIPTION_ID": SUBSCRIPTION, "ARM_TENANT_ID": TENANT, "ARM_CLIENT_ID": CLIENT}
AZURE = {"AZURE_SUBSCRIPTION_ID": SUBSCRIPTION, "AZURE_TENANT_ID": TENANT, "AZURE_CLIENT_ID": CLIENT}
BACKEND = ARM | {"ARM_SUBSCRIPTION_ID": ELSEWHERE, "ARM_CLIENT_ID": OTHER_CLIENT, "ARM_CLIENT_SECRET": OTHER_SECRET}
SIGNED_OUT = "ERROR: Please run 'az login' to setup account."
EXPIRED = "ERROR: AADSTS700024: Client assertion is not within its valid time range."


@pytest.fixture
def shell(on_azure, monkeypatch, tmp_path):
    fake = on_azure.fake
    kept = ("AZURE_AUTHORITY_HOST", "ARM_RESOURCE_MANAGER_ENDPOINT", "REQUESTS_CA_BUNDLE")
    base = {"AZURE_TOKEN_CREDENTIALS": "AzureCliCredential", "AZURE_POD_IDENTITY_AUTHORITY_HOST": fake.url}
    return Shell(on_azure, monkeypatch, tmp_path, base | {name: fake.env[name] for name in kept})


def github(fake):
    return {
        "ACTIONS_ID_TOKEN_REQUEST_URL": f"{fake.login}/github?api-version=2.0",
        "ACTIONS_ID_TOKEN_REQUEST_TOKEN": JOB_TOKEN,
    }


def az(shell, first="", **account):
    """Install an `az` that is signed in. Return a function that lists its calls."""
    token = {"accessToken": shell.fake.issue(CALLER)["access_token"], "expires_on": int(time.time()) + 3600}
    account = {"id": SUBSCRIPTION, "tenantId": TENANT, "environmentName": "AzureCloud"} | account
    calls = shell.home / "calls"
    calls.touch()
    answer = f"print({json.dumps(account)!r} if 'show' in arguments else {json.dumps(token)!r})"
    shell.program("az", f"print(arguments, file=open({str(calls)!r}, 'a'), flush=True)\n{first}\n{answer}")
    return lambda: calls.read_text().splitlines()


def ways(shell):
    fake, oidc = shell.fake, {"ARM_USE_OIDC": "true"}
    password = {"ARM_CLIENT_CERTIFICATE_PASSWORD": "pass word"}
    return {
        "secret": lambda: {"ARM_CLIENT_SECRET": f"{SECRET}\r\n"},
        "secret in files": lambda: {
            "ARM_CLIENT_ID": None,
            "ARM_CLIENT_ID_FILE_PATH": shell.file("id", CLIENT.encode("utf-16")),
            "ARM_CLIENT_SECRET_FILE_PATH": shell.file("secret", SECRET),
        },
        "certificate by path": lambda: (
            password | {"ARM_CLIENT_CERTIFICATE_PATH": shell.file("pfx", fake.entra.pkcs12("pass word"))}
        ),
        "certificate before a secret": lambda: (
            password
            | {"ARM_CLIENT_CERTIFICATE": base64.encodebytes(fake.entra.pkcs12("pass word")).decode()}
            | {"ARM_CLIENT_SECRET": SECRET}
        ),
        "federation by token": lambda: oidc | {"ARM_OIDC_TOKEN": fake.entra.id_token()},
        "federation by file": lambda: oidc | {"ARM_OIDC_TOKEN_FILE_PATH": shell.file("jwt", fake.entra.id_token())},
        "federation on GitHub": lambda: {"ARM_USE_OIDC": "1"} | github(fake),
        "federation on DevOps": lambda: {
            **oidc,
            "SYSTEM_OIDCREQUESTURI": f"{fake.login}/devops",
            "SYSTEM_ACCESSTOKEN": JOB_TOKEN,
            "ARM_ADO_PIPELINE_SERVICE_CONNECTION_ID": CONNECTION,
        },
        "federation on AKS": lambda: {
            "ARM_USE_AKS_WORKLOAD_IDENTITY": "True",
            "ARM_TENANT_ID": None,
            "AZURE_TENANT_ID": TENANT,
            "AZURE_CLIENT_ID": "",
            "AZURE_FEDERATED_TOKEN_FILE": shell.file("jwt", fake.entra.id_token()),
        },
        "managed": lambda: {"ARM_USE_MSI": "true"},
        "managed at an address": lambda: {
            "ARM_USE_MSI": "true",
            "ARM_MSI_ENDPOINT": f"{fake.url}/metadata/identity/oauth2/token",
            "AZURE_POD_IDENTITY_AUTHORITY_HOST": f"{fake.url}/unused",
        },
    }


def test_each_of_azurerms_ways(shell):
    calls = az(shell)
    for name, way in ways(shell).items():
        shell.set(**ARM | (variables := way()))
        shell.signs_in()
        assert shell.fake.entra.grants.pop() == (CLIENT, name.split()[0])
        shell.set(**dict.fromkeys(variables) | {"AZURE_POD_IDENTITY_AUTHORITY_HOST": shell.fake.url})
    assert calls() == []


def test_azure_identitys_variables(shell):
    shell.set(**AZURE, **BACKEND, ARM_ENVIRONMENT="china", AZURE_CLIENT_SECRET="")
    shell.set(AZURE_TOKEN_CREDENTIALS="WorkloadIdentityCredential")
    shell.set(AZURE_FEDERATED_TOKEN_FILE=shell.file("jwt", shell.fake.entra.id_token()))
    shell.signs_in()
    shell.set(AZURE_TOKEN_CREDENTIALS="EnvironmentCredential", AZURE_CLIENT_SECRET=None)
    shell.set(AZURE_CLIENT_CERTIFICATE_PATH=shell.file("pfx", shell.fake.entra.pkcs12("pass word")))
    assert "AZURE_CLIENT_CERTIFICATE_PATH" in shell.fails("credentials_error")
    shell.set(AZURE_CLIENT_CERTIFICATE_PASSWORD="pass word")
    shell.signs_in()
    shell.set(AZURE_CLIENT_SECRET=f"{SECRET}\n")
    shell.apply()
    assert shell.machine["cloud_account"] == SUBSCRIPTION
    assert list(dict.fromkeys(shell.fake.entra.grants)) == [
        (CLIENT, each) for each in ("federation", "certificate", "secret")
    ]


def test_a_blank_secret_does_not_hide_a_certificate(shell):
    shell.set(**AZURE, AZURE_TOKEN_CREDENTIALS="EnvironmentCredential", AZURE_CLIENT_SECRET="")
    shell.set(AZURE_CLIENT_CERTIFICATE_PATH=shell.file("pfx", shell.fake.entra.pkcs12(" pass word ")) + "\r")
    shell.set(AZURE_CLIENT_CERTIFICATE_PASSWORD=" pass word \r")
    shell.signs_in()
    assert shell.fake.entra.grants == [(CLIENT, "certificate")]


@pytest.mark.parametrize("subscription", ["AZURE_SUBSCRIPTION_ID", "ARM_SUBSCRIPTION_ID"])
def test_the_order_of_the_sources(shell, subscription):
    """Every source is set up. Each is then removed in turn, after it has been seen to win."""
    fake, calls = shell.fake, az(shell)
    shell.set(**ARM | {"ARM_SUBSCRIPTION_ID": None, subscription: SUBSCRIPTION}, **github(fake))
    shell.set(AZURE_TOKEN_CREDENTIALS=None, AZURE_TENANT_ID=TENANT, AZURE_CLIENT_ID=CLIENT)
    ordered = [
        ("AZURE_CLIENT_SECRET", {"AZURE_CLIENT_SECRET": SECRET}),
        ("ARM_CLIENT_CERTIFICATE_PATH", ways(shell)["certificate by path"]()),
        ("ARM_CLIENT_SECRET", {"ARM_CLIENT_SECRET": SECRET}),
        ("ARM_OIDC_TOKEN", {"ARM_OIDC_TOKEN": fake.entra.id_token()}),
        ("GitHub's OIDC token", {"ARM_USE_OIDC": "true"}),
        ("the managed identity (ARM_USE_MSI)", {"ARM_USE_MSI": "true", "ARM_CLIENT_ID": CLIENT}),
    ]
    for _, variables in ordered:
        shell.set(**variables)
    fake.permissions[CALLER] = set()
    for name, variables in ordered:
        assert f"signed in with {name}." in shell.fails("api_error")
        shell.set(**dict.fromkeys(variables))
    assert calls() == []
    assert "signed in with the Azure CLI." in shell.fails("api_error")
    az(shell, f"sys.exit({SIGNED_OUT!r})")
    assert "signed in with the managed identity." in shell.fails("api_error")
    shell.set(ARM_USE_MSI="false")
    assert "signed in with GitHub's OIDC token." in shell.fails("api_error")


def test_the_managed_identity_replaces_neither_an_expired_login_nor_half_a_principal(shell):
    shell.set(AZURE_SUBSCRIPTION_ID=SUBSCRIPTION, AZURE_TOKEN_CREDENTIALS=None, AZURE_CLIENT_ID=CLIENT)
    calls = az(shell)
    shell.signs_in()
    assert calls() == [f"account get-access-token --output json --resource {shell.fake.url}"]
    az(shell, f"sys.exit({EXPIRED!r})")
    assert "AADSTS700024" in shell.fails("credentials_error")
    az(shell, f"sys.exit({SIGNED_OUT!r})")
    shell.set(ARM_CLIENT_SECRET=SECRET)
    assert "ARM_TENANT_ID" in shell.fails("no_credentials")
    assert shell.fake.entra.grants == []
    shell.set(ARM_CLIENT_SECRET=None)
    shell.signs_in()
    assert set(shell.fake.entra.grants) == {(CLIENT, "managed")}


def test_an_identity_is_not_swapped_when_it_is_renewed(shell):
    shell.set(AZURE_SUBSCRIPTION_ID=SUBSCRIPTION, AZURE_TOKEN_CREDENTIALS=None, AZURE_CLIENT_ID=CLIENT)
    az(shell)
    with shell.machine.host.one_process():
        shell.signs_in()
        shell.fake.faults["resourceGroups/read"] = [Refusal(401, "ExpiredAuthenticationToken", "It has expired.")]
        az(shell, f"sys.exit({SIGNED_OUT!r})")
        assert "az login" in shell.fails("credentials_error")
    assert shell.fake.entra.grants == []


def test_halves_of_two_identities_are_not_joined(shell):
    shell.set(AZURE_TOKEN_CREDENTIALS="EnvironmentCredential", **AZURE, ARM_CLIENT_SECRET=SECRET)
    shell.fails("no_credentials")
    shell.set(AZURE_SUBSCRIPTION_ID=None, AZURE_CLIENT_SECRET=SECRET, **BACKEND)
    assert "ARM_SUBSCRIPTION_ID" in shell.fails("conflicting_variables")
    assert shell.fake.entra.grants == []


def test_github_is_asked_at_each_renewal_under_the_real_cli(workspace, on_azure):
    on_azure.fake.token_seconds = 1
    w = workspace(on_azure, env=ARM | github(on_azure.fake) | {"ARM_USE_OIDC": "true"})
    for name in (*AZURE, "AZURE_CLIENT_SECRET"):
        del w.env[name]
    w.apply(on_azure.machine())
    assert w.state(MACHINE)["cloud_account"] == SUBSCRIPTION
    assert len(grants := on_azure.fake.entra.grants) > 5 and set(grants) == {(CLIENT, "federation")}


def test_github_takes_over_when_the_login_of_az_has_expired(shell):
    shell.set(**AZURE, **github(shell.fake), AZURE_CLIENT_SECRET="")
    az(shell, f"sys.exit({EXPIRED!r})")
    shell.signs_in()
    assert shell.fake.entra.grants == [(CLIENT, "federation")]


def test_a_slow_az_and_its_subscription_under_the_real_cli(workspace, on_azure, shell, monkeypatch):
    slow = shell.home / "slow"
    calls = az(shell, f"import os\nif not os.path.exists({str(slow)!r}): open({str(slow)!r}, 'w'); time.sleep(10.5)")
    monkeypatch.undo()
    w = workspace(on_azure, env={"AZURE_TOKEN_CREDENTIALS": "AzureCliCredential"})
    w.env["PATH"] = f"{shell.home}:{w.env['PATH']}"
    for name in (*AZURE, "AZURE_CLIENT_SECRET"):
        del w.env[name]
    w.plan(on_azure.machine(max_lifetime="1h", instance_permission_set=on_azure.identity))
    assert calls() == []
    w.apply()
    assert w.state(MACHINE)["cloud_account"] == SUBSCRIPTION
    az(shell, id=ELSEWHERE)  # as after `az account set`
    w.close()
    w.destroy()
    assert on_azure.fake.holds() == []


def test_the_machine_removes_itself_from_the_subscription_of_az(shell):
    az(shell)
    shell.apply(id="cml-az", max_lifetime="1h", instance_permission_set=shell.cloud.identity)
    assert f"/subscriptions/{SUBSCRIPTION}/resourceGroups/cml-az" in teardown(shell)


def teardown(shell):
    script = email.message_from_string(shell.fake.script(shell.machine["id"])).get_payload(0).get_payload(decode=True)
    return shell.cloud.teardown(shell.machine["id"], script.decode())


@pytest.mark.parametrize(
    ("variables", "account", "code", "fact"),
    [
        (ARM | {"ARM_SUBSCRIPTION_ID": None, "ARM_CLIENT_SECRET": SECRET}, {}, "no_subscription", "ARM_CLIENT_SECRET"),
        ({"ARM_TENANT_ID": ELSEWHERE}, {}, "tenant_mismatch", "ARM_TENANT_ID"),
        ({}, {"id": TENANT}, "no_subscription", "Azure CLI"),
    ],
)
def test_the_subscription_of_az_is_not_taken_for_another_identity(shell, variables, account, code, fact):
    shell.set(**variables)
    az(shell, **account)
    assert fact in shell.apply(fails=True).error(code)
    assert shell.fake.holds() == []


def test_a_machine_that_records_no_subscription_is_not_dropped_on_a_guess(shell):
    shell.set(**ARM, ARM_CLIENT_SECRET=SECRET)
    shell.machine.open({"id": "cml-old", "cloud": "azure", "region": "us-west"})
    assert "AZURE_SUBSCRIPTION_ID" in shell.machine.refresh(fails=True).errors
    assert "AZURE_SUBSCRIPTION_ID" in shell.machine.destroy(refresh=False, fails=True).errors
    assert not shell.fake.calls["resourceGroups/delete"]


def test_only_the_secret_that_signs_in_is_forwarded(shell):
    shell.set(AZURE_SUBSCRIPTION_ID=SUBSCRIPTION, ARM_CLIENT_SECRET=OTHER_SECRET)
    az(shell)
    assert "can be forwarded" in shell.apply(fails=True, max_lifetime="1h", forward_credentials=True).errors
    shell.set(AZURE_SUBSCRIPTION_ID=None, **ARM, ARM_CLIENT_SECRET=None, AZURE_CLIENT_SECRET=OTHER_SECRET)
    shell.set(ARM_CLIENT_SECRET_FILE_PATH=shell.file("secret", SECRET))
    shell.apply(max_lifetime="1h", forward_credentials=True)
    assert SECRET in teardown(shell) and CLIENT in teardown(shell) and OTHER_SECRET not in teardown(shell)


@pytest.mark.parametrize(
    ("name", "login", "manager", "cached"),
    [
        ("", "microsoftonline.com", "azure.com", "windows.net"),
        ("USGovernment", "microsoftonline.us", "usgovcloudapi.net", "usgovcloudapi.net"),
        ("china", "chinacloudapi.cn", "chinacloudapi.cn", "chinacloudapi.cn"),
    ],
)
def test_the_clouds_and_the_token_that_az_has_cached(shell, name, login, manager, cached):
    """Nothing is sent: these are Azure's own addresses."""
    shell.set(ARM_ENVIRONMENT=name, ARM_RESOURCE_MANAGER_ENDPOINT=None, AZURE_AUTHORITY_HOST=None)
    assert (environment.authority(), environment.endpoint()) == (
        f"https://login.{login}",
        f"https://management.{manager}",
    )
    calls = az(shell, environmentName="AzureStack")
    cli.CliCredential(SUBSCRIPTION, TENANT).get_token(f"{environment.endpoint()}/.default")
    assert calls()[0].endswith(f"--resource https://management.core.{cached}/ --subscription {SUBSCRIPTION}")
    with raises("cloud_mismatch") as caught:
        cli.default_subscription()
    assert "AzureStack" in caught.value.summary
    shell.set(**AZURE)
    assert environment.endpoint() == f"https://management.{manager}"
    shell.set(AZURE_CLIENT_SECRET=SECRET)
    assert environment.endpoint() == "https://management.azure.com"


OIDC = {"ARM_USE_OIDC": "true"}
REJECTED, NONE = "credentials_error", "no_credentials"
FAILURES = [
    ({"ARM_CLIENT_SECRET": "wrong-secret"}, REJECTED, "with ARM_CLIENT_SECRET", "AADSTS7000215"),
    ({"ARM_CLIENT_SECRET_FILE_PATH": "wrong-secret"}, "unreadable_file", "ARM_CLIENT_SECRET_FILE_PATH", "No such file"),
    (
        {"ARM_CLIENT_SECRET": "wrong-secret", "ARM_CLIENT_SECRET_FILE_PATH": "~/file"},
        "conflicting_variables",
        "ARM_CLIENT_SECRET_FILE_PATH",
        "Unset",
    ),
    ({"ARM_CLIENT_SECRET": "wrong-secret", "ARM_TENANT_ID": None}, NONE, "`az` is not on PATH", "needs ARM_TENANT_ID"),
    ({"ARM_CLIENT_SECRET": SECRET, "ARM_TENANT_ID": "a/b"}, REJECTED, "with ARM_CLIENT_SECRET", "Invalid tenant"),
    ({"ARM_CLIENT_CERTIFICATE": "wrong-secret"}, REJECTED, "with ARM_CLIENT_CERTIFICATE", "PKCS #12"),
    ({"ARM_CLIENT_CERTIFICATE_PATH": "~/file"}, REJECTED, "with ARM_CLIENT_CERTIFICATE_PATH", "password"),
    (OIDC | {"ARM_OIDC_TOKEN_FILE_PATH": "~/file"}, REJECTED, "AADSTS700213", "federated credential"),
    (
        OIDC | {"ARM_OIDC_REQUEST_URL": "LOGIN/github?api-version=2.0", "ARM_OIDC_REQUEST_TOKEN": "wrong-secret"},
        REJECTED,
        "GitHub's OIDC token",
        "Bad credentials",
    ),
    (OIDC, NONE, "Azure", "id-token: write"),
    ({"ARM_OIDC_TOKEN": "wrong-secret"}, NONE, "ARM_OIDC_TOKEN", "only with ARM_USE_OIDC"),
    ({"ARM_USE_OIDC": "yes please"}, "invalid_variable", "ARM_USE_OIDC", "true"),
    ({"ARM_USE_CLI": "false"}, NONE, "Azure", "ARM_USE_CLI"),
    ({"ARM_USE_MSI": "true", "ARM_CLIENT_ID": OTHER_CLIENT}, REJECTED, "(ARM_USE_MSI)", "Identity not found"),
    (
        {"ARM_USE_AKS_WORKLOAD_IDENTITY": "true", "AZURE_TENANT_ID": ELSEWHERE},
        "conflicting_variables",
        "ARM_TENANT_ID",
        "Unset",
    ),
    ({"ARM_SUBSCRIPTION_ID": "Production"}, "invalid_variable", "ARM_SUBSCRIPTION_ID", "az account show"),
    ({"ARM_ENVIRONMENT": "german", "AZURE_AUTHORITY_HOST": None}, "unknown_cloud", "ARM_ENVIRONMENT", "usgovernment"),
    (
        {"ARM_CLIENT_SECRET": SECRET, "REQUESTS_CA_BUNDLE": "/absent"},
        "invalid_ca_bundle",
        "/absent",
        "REQUESTS_CA_BUNDLE",
    ),
]


@pytest.mark.parametrize(("variables", "code", "source", "hint"), FAILURES)
def test_a_failure_names_its_source_and_no_secret(shell, variables, code, source, hint):
    shell.file("file", "wrong-secret-in-a-file")
    shell.set(**ARM | {name: value and value.replace("LOGIN", shell.fake.login) for name, value in variables.items()})
    text = shell.fails(code)
    assert source in text and hint in text and "wrong-secret" not in text and "in-a-file" not in text, text


def test_the_message_of_az_comes_first(shell, monkeypatch):
    shell.set(AZURE_SUBSCRIPTION_ID=SUBSCRIPTION, AZURE_TOKEN_CREDENTIALS="dev")
    az(shell, "sys.exit('ERROR: The token cache is locked. Run `az login`.')")
    assert "the Azure CLI failed: ERROR: The token cache is locked" in shell.fails(REJECTED).splitlines()[0]
    monkeypatch.setattr(cli, "SECONDS", 0.2)
    az(shell, "time.sleep(60)")
    assert "`az`" in shell.fails("sign_in_timeout")


def test_a_denied_call_says_who_signed_in(shell):
    shell.set(**ARM, ARM_CLIENT_SECRET=SECRET)
    shell.fake.permissions[CALLER] = set()
    assert "signed in with ARM_CLIENT_SECRET" in shell.fails("api_error")


def test_entra_is_verified_and_a_busy_one_is_asked_again(shell):
    shell.set(**ARM, ARM_CLIENT_SECRET=SECRET, REQUESTS_CA_BUNDLE=None)
    assert trust.HINT in shell.fails("untrusted_certificate")
    shell.set(SSL_CERT_FILE=shell.fake.env["REQUESTS_CA_BUNDLE"])
    shell.fake.faults["token"] = [Refusal(503, "ServiceUnavailable", "Busy."), "lost"]
    shell.signs_in()
    assert shell.fake.calls["token"] == 3
