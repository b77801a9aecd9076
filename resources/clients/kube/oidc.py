"""The `oidc` auth-provider: an ID token, which is refreshed at its issuer and saved where kubectl will find it."""

import base64
import contextlib
import json
import time
from urllib.parse import quote_plus, urlencode, urljoin, urlsplit

from resources.clients.kube import saving
from resources.clients.kube.addresses import address, basic, proxy_for
from resources.clients.kube.config import Target
from resources.clients.kube.errors import document
from resources.clients.kube.kubeconfig import Entry, Kubeconfig, given
from resources.clients.kube.transport import Transport
from tfplugin import ProviderError, register_secret

EARLY_SECONDS, REDIRECTS = 10, 10
_LOG_IN = "Log in again, and put the new tokens in the kubeconfig."
_DISTRUST = "Name the issuer's authority in idp-certificate-authority, or in SSL_CERT_FILE."
_TOKENS = ("id-token", "refresh-token")


def id_token(target: Target) -> tuple[str, float, tuple[str, str] | None]:
    """The token, the time at which to ask again, and a warning if a new refresh token could not be saved."""
    provider, (path, name), warning = target.user["auth-provider"], target.home, None
    provider["config"] = config = _config(target.user)
    if _expiry(config) <= time.time():
        with saving.turn(path):
            stored = _stored(path, name, config)
            if stored and stored != provider.get("stored"):  # another program may have refreshed them, or logged in
                config |= stored
                provider["stored"] = stored
            if _expiry(config) <= time.time():
                saving.require_unlocked(path)  # before the refresh token is spent
                spent = config.get("refresh-token")
                config |= _refresh(config)
                obstacle = saving.save(path, name, _tokens(config)) if stored else "no kubeconfig file holds that user"
                if obstacle and config["refresh-token"] != spent:
                    summary = f"The new OIDC refresh token of {target.source} was not saved: {obstacle}."
                    warning = summary, "The issuer may refuse the old one from now on. Use a file that can be written."
    return config["id-token"], _expiry(config), warning


def _config(user: Entry) -> Entry:
    config = given(user.get("auth-provider", {}).get("config") or {})
    register_secret([config.get(key) for key in (*_TOKENS, "client-secret")])
    return config


def _tokens(config: Entry) -> Entry:
    return {key: config[key] for key in _TOKENS if key in config}


def _stored(path: str, name: str, config: Entry) -> Entry:
    """The tokens that the file has now, if they are still for this issuer and client."""
    with contextlib.suppress(ProviderError):
        now = _config(Kubeconfig.of_files([path]).get("user", name).entry) if path else {}
        if all(now.get(key) == config.get(key) for key in ("idp-issuer-url", "client-id")):
            return _tokens(now)
    return {}


def _expiry(config: Entry) -> float:
    try:
        return (
            float(json.loads(base64.urlsafe_b64decode(config["id-token"].split(".")[1] + "=="))["exp"]) - EARLY_SECONDS
        )
    except (ValueError, TypeError, LookupError):
        return 0


def _refresh(config: Entry) -> Entry:
    if missing := [key for key in ("refresh-token", "idp-issuer-url", "client-id") if key not in config]:
        raise ProviderError(
            f"it has no OIDC id-token that is still valid, and no {missing[0]} to get one with.", _LOG_IN
        )
    issuer, client, secret = config["idp-issuer-url"].rstrip("/"), config["client-id"], config.get("client-secret", "")
    status, found = _ask(config, f"{issuer}/.well-known/openid-configuration")
    if status != 200 or not isinstance(endpoint := found.get("token_endpoint"), str):
        raise ProviderError(
            f"the OIDC issuer {issuer} named no token endpoint (HTTP {status}).", "Check idp-issuer-url."
        )
    form = {"grant_type": "refresh_token", "refresh_token": config["refresh-token"]}
    status, found = _ask(config, endpoint, form, basic(quote_plus(client), quote_plus(secret)))
    if 400 <= status < 500:  # some issuers take the client only from the form; kubectl tries both, too
        second = _ask(config, endpoint, form | given({"client_id": client, "client_secret": secret}))
        if second[0] == 200 or found.get("error") != "invalid_grant":
            status, found = second
    register_secret([found.get(key) for key in ("id_token", "refresh_token", "access_token")])
    if status != 200 or "error" in found:
        said = ": ".join(str(found[key]) for key in ("error", "error_description") if key in found) or f"HTTP {status}"
        raise ProviderError(f"the OIDC issuer {issuer} did not refresh the token ({said}).", _LOG_IN)
    if not found.get("id_token"):
        raise ProviderError(f"the OIDC issuer {issuer} gave no id_token.", "Log in again, with the scope `openid`.")
    return {
        "id-token": str(found["id_token"]),
        "refresh-token": str(found.get("refresh_token") or form["refresh_token"]),
    }


def _ask(config: Entry, url: str, form: Entry | None = None, login: str = "") -> tuple[int, Entry]:
    """Only the look-up, which holds no secret, follows redirects."""
    trusted = {key: config.get(f"idp-{key}") for key in ("certificate-authority", "certificate-authority-data")}
    headers = {"Accept": "application/json", "Authorization": login}
    headers["Content-Type"] = "application/x-www-form-urlencoded" if form else ""
    method, body = ("POST", urlencode(form)) if form else ("GET", None)
    for _ in range(REDIRECTS):
        server = address(url, "The OIDC issuer's address")
        transport = Transport(server, proxy_for(server), trusted, _DISTRUST)
        query = urlsplit(url).query
        answer = transport.send("Asking the OIDC issuer", method, query and f"?{query}", given(headers).items(), body)
        if form or not (location := answer.get_redirect_location()):
            break
        url = urljoin(url, location)
    return answer.status, document(answer.data) or {}
