"""Each field of a kubeconfig's cluster, and the choice of a context, checked against the real kubectl."""

import json

import pytest

from resources.catalog import MUSTER
from resources.clients.kube import config
from tests.acceptance.kubeconfig.support import connect, echo, encoded, refusal, whoami
from tests.sandbox import web
from tests.sandbox.kubernetes import TOKEN, self_signed
from tests.sandbox.kubernetes.proxy import Proxy
from tests.sandbox.loopback import HOST
from tfplugin import OutcomeUnknownError, RetryableError
from tfplugin.testing import Host

NO_AUTHORITY = {"certificate-authority": None}
PROFILE = "muster_kjob_application_profile"


def behind_a_name(home):
    """Only a proxy can find it."""
    return {"server": home.cluster.direct_url.replace(HOST, "api.test"), "tls-server-name": HOST}


@pytest.mark.parametrize("scheme", ["http", "https", "socks5"])
def test_a_proxy_with_a_password(home, monkeypatch, scheme):
    with Proxy(scheme, "ann:p@ss/word", home.cluster.tls) as proxy:
        url = f"{scheme}://ann:p%40ss%2Fword@{proxy.address}"
        monkeypatch.setenv("NO_PROXY", "*")
        home.write(cluster=behind_a_name(home) | {"proxy-url": url})
        assert home.agreed()["username"] == "admin"

        monkeypatch.setenv("NO_PROXY", "10.0.0.0/8,.api.test")
        monkeypatch.setenv("HTTPS_PROXY", url.removeprefix("http://"))
        home.write(cluster=behind_a_name(home))
        assert home.agreed()["username"] == "admin"
        assert proxy.asked == ["api.test"] * 4

        home.write()
        assert home.agreed()["username"] == "admin"
        assert len(proxy.asked) == 4, "loopback is reached directly"

        home.write(cluster={"proxy-url": f"{scheme}://ann:bad@{proxy.address}"})
        message = home.refused("proxy_refused")
        assert f"{home.cluster.direct_url} through the proxy {scheme}://{proxy.address}" in message
        assert "user and password" in message and "bad" not in message


@pytest.mark.parametrize("scheme", ["http", "https", "socks5"])
def test_only_a_request_that_cannot_have_left_counts_as_not_sent(home, scheme):
    with Proxy(scheme, tls=home.cluster.tls) as proxy, web.Server(lambda _: None, home.cluster.tls) as silent:
        home.write(cluster={"server": silent.url, "proxy-url": f"{scheme}://{proxy.address}"})
        assert silent.url in refusal("outcome_unknown", kind=OutcomeUnknownError)
    with pytest.raises(RetryableError) as raised:
        whoami(connect())
    assert not isinstance(raised.value, OutcomeUnknownError)


def test_plain_http_gets_no_credentials(home):
    user = {"token": TOKEN, "as": "ann", "as-groups": ["a", "b"]}
    acting = [["impersonate-group", "a"], ["impersonate-group", "b"], ["impersonate-user", "ann"]]
    with web.Server(echo) as server:
        for cluster in ({"server": server.url}, {"server": f"http://{HOST}:1", "proxy-url": server.url}):
            home.write(user, cluster)
            assert home.agreed()["headers"] == acting
        document = home.write(cluster={"server": server.url.removeprefix("http://")} | NO_AUTHORITY)
        home.path.write_text(json.dumps(document | {"users": None}))
        assert home.agreed()["headers"] == []
        assert whoami(connect(host=server.url, token="meant"))["headers"] == [["authorization", "Bearer meant"]]


def test_the_servers_address(home):
    home.write(cluster={"server": home.cluster.direct_url.removeprefix("https://")})
    assert whoami(connect())["username"] == "admin"
    with web.Server(echo, home.cluster.tls) as server:  # `kubectl --raw` drops a prefix, so it cannot be compared
        home.write(cluster={"server": f"{server.url}/k8s/clusters/c-1/?x=y"})
        assert whoami(connect())["path"].startswith("/k8s/clusters/c-1/apis/")


def test_whom_the_client_trusts(home, monkeypatch):
    home.write(cluster=NO_AUTHORITY)
    home.refused("untrusted_certificate")
    monkeypatch.setenv("SSL_CERT_FILE", str(home.dir / "ca.crt"))
    assert home.agreed()["username"] == "admin"
    other = self_signed("CN=other")[0]
    home.write(cluster=NO_AUTHORITY | {"certificate-authority-data": encoded(other)})
    home.refused("untrusted_certificate")
    home.write(cluster=NO_AUTHORITY | {"certificate-authority-data": encoded(f"# Åsa's\n{other}{home.cluster.ca}")})
    assert home.agreed()["username"] == "admin"


@pytest.mark.filterwarnings("ignore:Unverified HTTPS")
def test_no_verification_is_a_choice(home):
    home.write(cluster=NO_AUTHORITY | {"insecure-skip-tls-verify": True, "tls-server-name": "other"})
    assert home.agreed()["username"] == "admin"
    home.write(cluster={"tls-server-name": "other"})
    assert whoami(connect(insecure=True))["username"] == "admin"


@pytest.mark.parametrize(
    ("entry", "code", "fact"),
    [
        ({"insecure-skip-tls-verify": True}, "conflicting_tls_settings", "insecure-skip-tls-verify"),
        (NO_AUTHORITY | {"insecure-skip-tls-verify": "false"}, "invalid_kubeconfig", "`insecure-skip-tls-verify`"),
        ({"tls-server-name": "other"}, "untrusted_certificate", "tls-server-name"),
        ({"certificate-authority": "absent"}, "unreadable_file", "certificate-authority"),
        ({"certificate-authority": "token"}, "invalid_ca_bundle", "/token"),
        ({"proxy-url": f"ftp://ann:pw@{HOST}:1"}, "invalid_address", "proxy-url"),
        ({"proxy-url": f"http://ann:pw#1@{HOST}:1"}, "invalid_address", "Percent-encode"),
        ({"server": f"https://{HOST}:port"}, "invalid_address", "server"),
    ],
)
def test_what_kubectl_refuses_names_the_cause(home, entry, code, fact):
    home.write(cluster=entry)
    message = home.refused(code)
    assert fact in message and ":pw" not in message


def test_merging(home, monkeypatch):
    document, near = home.write({"token": "never-used", "as": "ann"}), home.dir / "near"
    near.mkdir()
    (near / "token.txt").write_text(TOKEN)
    (near / "first").write_text("users:\n- name: it\n  user: {tokenFile: token.txt}\n---\n")
    (near / "empty").touch()
    paths = [f"{near}/absent", f"{near}/empty", "", f"{near}/first", str(home.path), f"{near}/first"]
    monkeypatch.setenv("KUBECONFIG", ":".join(paths))
    assert home.agreed()["username"] == "admin"
    monkeypatch.setenv("KUBECONFIG", str(home.path))
    assert whoami(connect(config_paths=paths))["username"] == "admin"
    document["clusters"].append({"name": "it", "cluster": {"server": home.cluster.url}})
    home.path.write_text(json.dumps(document))
    assert "cluster 'it'" in home.refused("duplicate_kubeconfig_entry")


def test_a_cluster_and_a_user_by_name(home):
    document = home.write() | {"current-context": ""}
    document["users"].append({"name": "ann", "user": {"token": TOKEN, "as": "ann"}})
    home.path.write_text(json.dumps(document))
    ours = whoami(connect(config_context_cluster="it", config_context_auth_info="ann"))
    assert ours == home.kubectl("--cluster=it", "--user=ann") and ours["username"] == "ann"
    misspelt = connect(config_context="it", config_context_auth_info="anne")
    assert "'anne'. Did you mean" in refusal("missing_kubeconfig_entry", misspelt)
    refusal("no_current_context")


def test_the_pod_is_used_with_an_empty_kubeconfig_and_not_with_a_missing_one(home, monkeypatch):
    (home.dir / "namespace").write_text("pods")
    monkeypatch.setattr(config, "SERVICE_ACCOUNT", str(home.dir))
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", HOST)
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", home.cluster.direct_url.rpartition(":")[2])
    assert str(home.path) in refusal("no_cluster")
    home.path.touch()
    assert (whoami(connect())["username"], connect().namespace) == ("admin", "pods")


def test_the_kube_variables_come_after_kubeconfig_and_before_the_default_file(home, monkeypatch):
    def chosen(**block):
        kube = connect(**block)
        return whoami(kube)["username"], kube.address

    of_variables, of_file = ("admin", home.cluster.url), ("ann", home.cluster.direct_url)
    monkeypatch.setenv("KUBE_HOST", home.cluster.url)
    monkeypatch.setenv("KUBE_CLUSTER_CA_CERT_DATA", home.cluster.ca)
    monkeypatch.setenv("KUBE_TOKEN", TOKEN)
    refusal("no_cluster")
    home.write({"token": TOKEN, "as": "ann"}, {"certificate-authority": str(home.dir / "ca.crt")})
    assert chosen() == of_file
    monkeypatch.delenv("KUBECONFIG")
    assert chosen() == of_variables

    (home.dir / ".kube").mkdir()
    default = home.path.rename(home.dir / ".kube/config")
    assert chosen() == of_variables
    assert chosen(config_context="it") == chosen(config_path=str(default)) == of_file
    assert not Host(MUSTER).read_data_source(PROFILE, {"name": "absent"}, fails=True).warnings

    monkeypatch.delenv("KUBE_HOST")
    monkeypatch.delenv("KUBE_TOKEN")
    assert chosen() == of_file
    home.write()
    monkeypatch.setenv("KUBE_CONFIG_PATHS", f"{home.dir}/absent:{home.path}")
    assert chosen() == ("admin", home.cluster.direct_url)


@pytest.mark.parametrize("through_proxy", [False, True])
def test_a_redirect_is_not_followed(home, through_proxy):
    reached = []
    with (
        web.Server(lambda request: reached.append(request) or echo(request)) as other,
        web.Server(lambda _: web.reply(307, {}, Location=other.url)) as server,
    ):
        proxied = {"host": f"http://{HOST}:1", "proxy_url": server.url}
        kube = connect(token="a-secret-token", **(proxied if through_proxy else {"host": server.url}))
        assert "307" in refusal("api_error", kube)
    assert not reached


def test_a_bad_block_fails_at_validate_and_quotes_no_password(workspace):
    w = workspace()
    for block, code, fact in (
        ('proxy_url = "ftp://ann:pw@proxy"', "invalid_address", "proxy_url"),
        ('proxy_url = "http://ann:pw/1@proxy"', "invalid_address", "proxy_url"),
        ('token = "t"\npassword = "p"', "conflicting_arguments", "token"),
        ('config_path = "a"\nconfig_paths = ["b"]', "conflicting_arguments", "config_path"),
    ):
        hcl = f'provider "muster" {{\nkubernetes {{\n{block}\n}}\n}}\ndata "{PROFILE}" "it" {{ name = "it" }}'
        result = w.validate(hcl, fails=True)
        assert fact in result.error(code) and "pw" not in result.errors
