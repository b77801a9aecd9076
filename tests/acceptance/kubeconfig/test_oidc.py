"""The `oidc` auth-provider, shared with the real kubectl on the same file."""

import errno
import json
import os
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from resources.catalog import MUSTER
from resources.clients.kube import token_store
from tests.acceptance.kubeconfig.support import connect, echo, encoded, refusal, whoami
from tests.sandbox import web
from tests.sandbox.kubernetes.issuer import CLIENT, SECRET, Issuer, id_token
from tfplugin import CredentialsError, mask
from tfplugin.testing import Host


@pytest.fixture
def issuer(home):
    with Issuer(home.cluster.tls) as made:
        yield made


@pytest.fixture
def write(home, issuer):
    def written(changes=None):
        config = {
            "client-id": CLIENT,
            "client-secret": SECRET,
            "idp-issuer-url": f"{issuer.url}/",
            "idp-certificate-authority-data": encoded(home.cluster.ca),
            "id-token": id_token(-1),
            "refresh-token": issuer.refresh_token,
        }
        config = {key: value for key, value in (config | (changes or {})).items() if value}
        return home.write({"auth-provider": {"name": "oidc", "config": config}}, {"server": server.url})

    with web.Server(echo, home.cluster.tls) as server:
        yield written


def token(seen):
    return seen["headers"][0][1].removeprefix("Bearer ")


@pytest.mark.parametrize("form_only", [False, True])
def test_muster_and_kubectl_take_turns_with_one_refresh_token(home, issuer, write, form_only):
    write({"id-token": None})
    issuer.form_only, issuer.seconds, kube = form_only, 1, connect()
    seen = [whoami(kube), home.kubectl(), whoami(kube), whoami(kube), home.kubectl()]
    assert list(map(token, seen)) == issuer.issued
    issuer.seconds = 3600
    assert token(whoami(kube)) == token(home.agreed()) == issuer.issued[5]
    assert {mask(each) for each in (SECRET, issuer.refresh_token, issuer.issued[5])} == {"(sensitive)"}


def test_providers_that_start_together_refresh_once(issuer, write):
    write()
    with ThreadPoolExecutor(6) as pool:
        seen = set(pool.map(lambda _: token(whoami(connect())), range(6)))
    assert [*seen] == issuer.issued


def test_only_the_tokens_change_and_only_in_the_users_file(home, issuer, write, monkeypatch):
    document, real, link = write(), home.dir / "real", home.dir / "link"
    users = {
        "users": [{"name": "n", "user": {"token": "1e3"}}, *document.pop("users")],
        "preferences": {"colors": True},
    }
    real.write_text(yaml.safe_dump(users, default_style='"').replace('!!bool "true"', "true"), newline="\r\n")
    real.chmod(0o640)
    link.symlink_to(real)
    home.path.write_text(first := json.dumps(document))
    monkeypatch.setenv("KUBECONFIG", f"{home.path}:{link}")
    before, inode = set(home.dir.iterdir()), real.stat().st_ino
    whoami(connect())
    assert (set(home.dir.iterdir()), home.path.read_text(), link.is_symlink()) == (before, first, True)
    assert (real.stat().st_mode & 0o777, real.stat().st_ino != inode) == (0o640, True)
    users["users"][1]["user"]["auth-provider"]["config"] |= {
        "id-token": issuer.issued[0],
        "refresh-token": issuer.refresh_token,
    }
    assert yaml.safe_load(real.read_text()) == users
    assert [token(home.kubectl())] == issuer.issued


def test_a_file_that_cannot_be_replaced_is_written_in_place(home, issuer, write, monkeypatch):
    def mounted(*_):
        raise OSError(errno.EBUSY, os.strerror(errno.EBUSY))

    write()
    monkeypatch.setattr(token_store.Path, "replace", mounted)
    whoami(connect())
    assert issuer.refresh_token in home.path.read_text()


def test_kubectls_lock_is_respected_before_the_refresh_token_is_spent(home, issuer, write, monkeypatch):
    monkeypatch.setattr(token_store, "LOCK_SECONDS", 0)
    write()
    (home.dir / "config.lock").touch()
    assert f"{home.path}.lock" in refusal("kubeconfig_locked", kind=CredentialsError)
    assert not issuer.calls and (home.dir / "config.lock").exists()


def test_a_refresh_token_that_cannot_be_saved_is_used_with_a_warning(home, issuer, write, monkeypatch):
    home.write(write()["users"][0]["user"])
    monkeypatch.chdir(home.dir)
    monkeypatch.setenv("KUBERNETES_CONFIGURATION", home.path.read_text())
    outcome = Host(MUSTER).manage("muster_machine").import_("kubernetes/cml-absent", fails=True)
    assert "OIDC token of the user 'it'" in outcome.errors and len(issuer.issued) == 1
    assert "the user 'it' in KUBERNETES_CONFIGURATION" in outcome.warning("oidc_token_not_saved")


def test_the_issuer_is_verified(home, issuer, write, monkeypatch):
    write({"idp-certificate-authority-data": None})
    message = home.refused("untrusted_certificate")
    assert issuer.url in message and "idp-certificate-authority" in message
    assert not issuer.calls
    monkeypatch.setenv("SSL_CERT_FILE", str(home.dir / "ca.crt"))
    assert [token(whoami(connect()))] == issuer.issued


def test_a_refusal_gives_the_issuers_reason_and_no_secret(home, write):
    write({"refresh-token": "one-that-was-spent"})
    message = home.refused("oidc_refresh_failed")
    assert "invalid_grant: (sensitive) of (sensitive) is spent" in message and "Log in again" in message
