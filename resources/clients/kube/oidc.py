"""The `oidc` auth-provider: refreshes an ID token at its issuer, and saves the new tokens where kubectl finds them.

The kubernetes package's own refresh is not used. It has no timeout, does not verify an issuer that has no CA
configured, returns the expired token after some failures, and rewrites the kubeconfig without a lock.
"""

import base64
import contextlib
import json
import time
from urllib.parse import quote_plus, urljoin, urlsplit

from resources.clients.kube import token_store
from resources.clients.kube.addresses import basic_auth, parse_address, proxy_for
from resources.clients.kube.config import KubeTarget
from resources.clients.kube.errors import KubeWarning, parse_object
from resources.clients.kube.kubeconfig import Entry, Kubeconfig, drop_empty
from resources.clients.kube.transport import Transport
from tfplugin import ProviderError, register_secret

EXPIRY_MARGIN_SECONDS, REDIRECTS = 10, 10
_LOG_IN = "Log in again, and put the new tokens in the kubeconfig."
_UNTRUSTED_HINT = "Name the issuer's authority in idp-certificate-authority, or in SSL_CERT_FILE."
_TOKENS = ("id-token", "refresh-token")


def get_id_token(target: KubeTarget) -> tuple[str, float, tuple[KubeWarning, ...]]:
    """Return a valid ID token, the time at which to ask again, and a warning if a new refresh token was not saved."""
    provider, (path, name) = target.user["auth-provider"], target.user_location
    provider["config"] = config = _provider_config(target.user)
    warnings: tuple[KubeWarning, ...] = ()
    if _expiry(config) <= time.time():
        with token_store.refresh_lock(path):
            stored = _stored_tokens(path, name, config)
            if stored and stored != provider.get("stored"):  # another program has refreshed them, or logged in
                config |= stored
                provider["stored"] = stored
            if _expiry(config) <= time.time():
                token_store.wait_unlocked(path)  # fail now, while the refresh token is still unused
                used = config.get("refresh-token")
                config |= _refresh(config)
                error = token_store.save_tokens(path, name, _tokens(config)) if stored else "no file holds that user"
                if error and config["refresh-token"] != used:
                    summary = f"The new OIDC refresh token of {target.source} was not saved: {error}."
                    hint = "The issuer may reject the old one from now on. Use a kubeconfig file that can be written."
                    warnings = (KubeWarning("oidc_token_not_saved", summary, hint),)
    return config["id-token"], _expiry(config), warnings


def _provider_config(user: Entry) -> Entry:
    config = drop_empty(user.get("auth-provider", {}).get("config") or {})
    register_secret([config.get(key) for key in (*_TOKENS, "client-secret")])
    return config


def _tokens(config: Entry) -> Entry:
    return {key: config[key] for key in _TOKENS if key in config}


def _stored_tokens(path: str, name: str, config: Entry) -> Entry:
    """Return the tokens that the file has now, if they are still for this issuer and client."""
    with contextlib.suppress(ProviderError):
        current = _provider_config(Kubeconfig.from_files([path]).get("user", name).entry) if path else {}
        if all(current.get(key) == config.get(key) for key in ("idp-issuer-url", "client-id")):
            return _tokens(current)
    return {}


def _expiry(config: Entry) -> float:
    """Return the time at which to refresh the ID token. A missing or malformed token counts as expired."""
    try:
        claims = json.loads(base64.urlsafe_b64decode(config["id-token"].split(".")[1] + "=="))
        return float(claims["exp"]) - EXPIRY_MARGIN_SECONDS
    except (ValueError, TypeError, LookupError):
        return 0


def _refresh(config: Entry) -> Entry:
    """Exchange the refresh token for new tokens."""
    if missing := [key for key in ("refresh-token", "idp-issuer-url", "client-id") if key not in config]:
        summary = f"it has no OIDC id-token that is still valid, and no {missing[0]} to get one with."
        raise ProviderError(summary, _LOG_IN, code="oidc_login_required")
    issuer, client, secret = config["idp-issuer-url"].rstrip("/"), config["client-id"], config.get("client-secret", "")
    status, body = _request(config, f"{issuer}/.well-known/openid-configuration")
    if status != 200 or not isinstance(endpoint := body.get("token_endpoint"), str):
        summary = f"the OIDC issuer {issuer} named no token endpoint (HTTP {status})."
        raise ProviderError(summary, "Check idp-issuer-url.", code="oidc_discovery_failed")
    form = {"grant_type": "refresh_token", "refresh_token": config["refresh-token"]}
    status, body = _request(config, endpoint, form, basic_auth(quote_plus(client), quote_plus(secret)))
    if 400 <= status < 500:  # some issuers take the client only from the form, so kubectl tries both ways too
        second = _request(config, endpoint, form | drop_empty({"client_id": client, "client_secret": secret}))
        if second[0] == 200 or body.get("error") != "invalid_grant":
            status, body = second
    register_secret([body.get(key) for key in ("id_token", "refresh_token", "access_token")])
    if status != 200 or "error" in body:
        reason = ": ".join(str(body[key]) for key in ("error", "error_description") if key in body) or f"HTTP {status}"
        summary = f"the OIDC issuer {issuer} did not refresh the token ({reason})."
        raise ProviderError(summary, _LOG_IN, code="oidc_refresh_failed")
    if not body.get("id_token"):
        hint = "Log in again, with the scope `openid`."
        raise ProviderError(f"the OIDC issuer {issuer} gave no id_token.", hint, code="oidc_refresh_failed")
    return {"id-token": str(body["id_token"]), "refresh-token": str(body.get("refresh_token") or form["refresh_token"])}


def _request(config: Entry, url: str, form: Entry | None = None, authorization: str = "") -> tuple[int, Entry]:
    """GET the URL, or POST a form to it. Only a GET, which holds no secret, follows redirects."""
    ca = {key: config.get(f"idp-{key}") for key in ("certificate-authority", "certificate-authority-data")}
    content_type = "application/x-www-form-urlencoded" if form else ""
    headers = drop_empty({"Accept": "application/json", "Authorization": authorization, "Content-Type": content_type})
    for _ in range(REDIRECTS):
        server, query = parse_address(url, "The OIDC issuer's address"), urlsplit(url).query
        response = Transport(server, proxy_for(server), ca, {}, _UNTRUSTED_HINT).send(
            "Calling the OIDC issuer", "POST" if form else "GET", query and f"?{query}", headers.items(), form=form
        )
        if form or not (location := response.get_redirect_location()):
            break
        url = urljoin(url, location)
    return response.status, parse_object(response.data) or {}
