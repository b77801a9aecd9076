"""Each field of a kubeconfig's user, checked against the real kubectl and the real API server."""

import json
import os
import signal

import pytest

from resources.clients.kube import auth
from tests.acceptance.kubeconfig.support import V1, connect, echo, encoded, refusal, whoami
from tests.sandbox import web
from tests.sandbox.kubernetes import TOKEN
from tfplugin import CredentialsError

PAIR = {"client-certificate": "me.crt", "client-key": "me.key"}
FAILING = {"exec": {"apiVersion": V1, "command": "false", "interactiveMode": "Never"}}
OIDC = {"auth-provider": {"name": "oidc", "config": {"client-id": "c", "idp-issuer-url": "https://127.0.0.1:1"}}}


@pytest.mark.parametrize(
    ("user", "name"),
    [
        ({"tokenFile": "token"}, "admin"),
        ({"tokenFile": "token", "token": "a-stale-token"}, "admin"),
        ({"tokenFile": "absent", "token": TOKEN}, "admin"),
        ({"token": TOKEN, "client-key": "me.key", "as-groups": [], "exec": None}, "admin"),
        ({"token": TOKEN} | FAILING, "admin"),
        ({"tokenFile": "token"} | FAILING, "admin"),
        ({"token": TOKEN} | OIDC, "admin"),
        (PAIR | FAILING, "certified"),
        (PAIR | {"token": TOKEN}, "certified"),
    ],
)
def test_which_source_wins(home, user, name):
    home.write(user)
    assert home.agreed()["username"] == name


def test_impersonation(home):
    extra = {"example.org/Scopes %": ["read", "a, b"], "empty": []}
    home.write({"token": TOKEN, "as": "Åsa 研", "as-uid": "7", "as-groups": ["lab", "x, y"], "as-user-extra": extra})
    assert home.agreed() == {
        "username": "Åsa 研",
        "uid": "7",
        "groups": ["lab", "x, y", "system:authenticated"],
        "extra": {"example.org/scopes %": ["read", "a, b"]},
    }


def test_a_password(home):
    with web.Server(echo, home.cluster.tls) as server:
        home.write({"username": "ann", "password": "pässword:1"} | FAILING, {"server": server.url})
        assert home.agreed()["headers"] == [["authorization", f"Basic {encoded('ann:pässword:1')}"]]
        assert whoami(connect(username="bob", password="other"))["headers"][0][1] == f"Basic {encoded('bob:other')}"
        home.write(cluster={"server": server.url.replace("//", "//ann:p%40ss@")})
        assert home.agreed()["headers"] == [["authorization", f"Basic {encoded('ann:p@ss')}"]]


@pytest.mark.parametrize(
    ("user", "code", "fact"),
    [
        ({"token": TOKEN, "as-groups": ["lab"]}, "incomplete_impersonation", "`as`"),
        ({"token": TOKEN, "as": "ann", "as-groups": "lab"}, "invalid_kubeconfig", "`as-groups`"),
        ({"token": TOKEN, "username": "ann", "password": "anns-password"}, "conflicting_credentials", "username"),
        ({"token": "two-lines\nof-token"}, "invalid_token", "line break"),
        ({"token": "an-unknown-token"}, "unauthenticated", "the token of"),
        ({"tokenFile": "absent"}, "unreadable_file", "/absent"),
        ({"tokenFile": os.devnull}, "empty_file", os.devnull),
        ({"client-certificate": "me.crt"}, "invalid_client_certificate", "client-key"),
        (PAIR | {"client-key": "ca.crt"}, "invalid_client_certificate", "PEM"),
        ({"client-certificate-data": "A", "client-key": "me.key"}, "invalid_base64", "client-certificate-data"),
        ({"auth-provider": {"name": "gcp"}}, "removed_auth_provider", "gke-gcloud-auth-plugin"),
        (
            {"auth-provider": {"name": "azure", "config": {"access-token": TOKEN}}},
            "removed_auth_provider",
            "kubelogin convert-kubeconfig",
        ),
        (OIDC, "oidc_login_required", "refresh-token"),
        (OIDC | FAILING, "conflicting_credentials", "auth-provider"),
        ({"exec": {"command": "true"}}, "invalid_kubeconfig", "apiVersion"),
        (
            {"exec": FAILING["exec"] | {"command": "no-such-plugin", "installHint": "Ask Ann."}},
            "exec_plugin_missing",
            "Ask Ann.",
        ),
        ({"exec": FAILING["exec"] | {"interactiveMode": "Always"}}, "exec_plugin_failed", "interactiveMode"),
        ({}, "unauthenticated", "no credentials"),
    ],
)
def test_what_kubectl_refuses_names_the_user_and_the_cause(home, user, code, fact):
    home.write(user)
    message = home.refused(code)
    assert fact in message and f"user 'it' in {home.path}" in message
    assert "of-token" not in message


def test_what_kubectl_refuses_and_has_one_meaning_works(home):
    certificate, key = map(encoded, home.cluster.client_pair)
    data = {"client-certificate-data": certificate, "client-key-data": key}
    authority = {"certificate-authority": "absent", "certificate-authority-data": encoded(home.cluster.ca)}
    home.write(dict.fromkeys(PAIR, "absent") | data, authority)
    assert (home.kubectl(), whoami(connect())["username"]) == (None, "certified")
    for more in ({"apiVersion": V1}, {"interactiveMode": "Always"}):
        home.write(home.plugin(**more))
        assert (home.kubectl(), whoami(connect())["username"]) == (None, "admin")


def test_a_token_file_is_read_again_before_its_token_is_refused(home, monkeypatch):
    monkeypatch.setattr(auth, "FILE_SECONDS", 0)
    with web.Server(echo, home.cluster.tls) as server:
        home.write({"tokenFile": "token"}, {"server": server.url})
        kube, sent = connect(), []
        for text in ("one", "\ufefftwo\r\n", ""):
            (home.dir / "token").write_text(text)
            sent.append(whoami(kube)["headers"][0][1])
    assert sent == ["Bearer one", "Bearer two", "Bearer two"]


def test_a_plugin_is_told_what_kubectl_tells_it(home):
    script = f'printf \'[%s, "%s", "%s", "%s"];\' "$KUBERNETES_EXEC_INFO" "$#" "$A" "${{B-unset}}" >>{home.dir}/told'
    more = {"args": ["", "a b"], "env": [{"name": "A", "value": "a"}, {"name": "B"}], "provideClusterInfo": True}
    extension = {"name": "client.authentication.k8s.io/exec", "extension": {"audience": "x", "n": 1}}
    cluster = {"extensions": [extension], "disable-compression": True, "tls-server-name": "127.0.0.1"}
    for each in (cluster, {}):
        home.write(home.plugin(script, apiVersion=V1, interactiveMode="IfAvailable", **more), each)
        assert home.agreed()["username"] == "admin"
        theirs, ours = map(json.loads, (home.dir / "told").read_text().split(";")[-3:-1])
        assert theirs == ours


def test_a_plugin_is_found_on_the_callers_path_and_may_print_yaml(home, monkeypatch):
    monkeypatch.setenv("PATH", f"{home.dir}:{os.environ['PATH']}")
    home.write(home.plugin(command="plugin", env=[{"name": "PATH", "value": "/absent"}]))
    status = f"status:\n  token: {TOKEN}\n  expirationTimestamp: 2099-01-01T00:00:00.123456789Z\n"
    (home.dir / "printed").write_text(f"apiVersion: {V1}beta1\nkind: ExecCredential\n{status}")
    assert home.agreed()["username"] == "admin"


def test_a_program_that_a_plugin_leaves_running_is_not_waited_for(home):
    home.write(home.plugin(f"sleep 600 >/dev/null & echo $! >{home.dir}/pid"))
    try:
        assert whoami(connect())["username"] == "admin"
    finally:
        os.kill(int((home.dir / "pid").read_text()), signal.SIGKILL)


def test_a_plugins_failure_shows_none_of_its_secrets(home):
    args = ["get-token", "--oidc-client-secret=first-secret", "--password", "second-secret", "--name", "visible"]
    env = [{"name": "AWS_SECRET_ACCESS_KEY", "value": "third-secret"}]
    script = 'echo "$@" "$AWS_SECRET_ACCESS_KEY" "$KUBERNETES_EXEC_INFO" >&2; exit 1'
    proxy = {"proxy-url": "http://ann:fourth-secret@127.0.0.1:1"}
    home.write(home.plugin(script, args=args, env=env, provideClusterInfo=True), proxy)
    message = refusal("exec_plugin_failed", kind=CredentialsError)
    assert "--name visible" in message and message.count("(sensitive)") == 4, message
    home.write(home.plugin(status={"clientKeyData": home.cluster.client_pair[1]}))
    assert "key" in home.refused("invalid_exec_output")


@pytest.mark.parametrize(
    ("script", "token", "code"),
    [
        ("exit 1", TOKEN, "exec_plugin_failed"),
        ("exit 0", TOKEN, "invalid_exec_output"),
        ("", " ", "invalid_exec_output"),
    ],
)
def test_a_failed_plugin_never_leads_to_an_anonymous_request(home, script, token, code):
    reached = []
    with web.Server(lambda request: reached.append(request) or echo(request), home.cluster.tls) as server:
        home.write(home.plugin(script, status={"token": token}), {"server": server.url})
        refusal(code, kind=CredentialsError)
    assert not reached


def test_a_server_that_repeats_a_credential_does_not_show_it(home):
    def repeat(request):
        return web.Response(400, f"{'.' * 270} {request.headers['Authorization']}".encode())

    (home.dir / "token").write_text("a-long-token-from-a-file-of-its-own\n")
    basic = {"username": "ann", "password": "a-basic-password"}
    with web.Server(repeat, home.cluster.tls) as server:
        for user in ({"tokenFile": "token"}, basic, home.plugin(status={"token": "a-plugins-token"})):
            home.write(user, {"server": server.url})
            assert refusal("api_error").strip().endswith(" (sensitive)")
