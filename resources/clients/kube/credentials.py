"""A kubeconfig's user as what is sent, in kubectl's order of sources."""

import codecs
import math
import time
from typing import NamedTuple
from urllib.parse import quote

from resources.clients.kube import oidc, plugin
from resources.clients.kube.addresses import basic
from resources.clients.kube.config import IMPERSONATION, Target
from resources.clients.kube.kubeconfig import Entry, contents, material
from resources.clients.variables import clean
from tfplugin import ProviderError, register_secret

FILE_SECONDS = 50
"""For how long what a file held is used. Tokens and certificates in files are rotated."""

_REMOVED = {
    "gcp": "Install gke-gcloud-auth-plugin, and run `gcloud container clusters get-credentials` again.",
    "azure": "Install kubelogin, and run `kubelogin convert-kubeconfig`.",
}


class Credentials(NamedTuple):
    kind: str
    """For messages: "token". Empty if there are none."""
    authorization: str = ""
    pair: bytes = b""
    """A client certificate and its key, as PEM text."""
    expiry: float = math.inf
    warning: tuple[str, str] | None = None


def credentials(target: Target) -> Credentials:
    user = target.user
    _refuse_conflicts(user)
    pair, soon = _pair(user), time.time() + FILE_SECONDS
    found = Credentials("client certificate" if pair else "", pair=pair)
    if "client-certificate" in user:
        found = found._replace(expiry=soon)
    if "tokenFile" in user:
        return found._replace(kind=f"token file {user['tokenFile']}", authorization=_bearer(_read(user)), expiry=soon)
    if "token" in user:
        return found._replace(kind="token", authorization=_bearer(user["token"]))
    if "username" in user or "password" in user:
        return found._replace(kind="password", authorization=basic(user.get("username", ""), user.get("password", "")))
    if "auth-provider" in user:
        if (name := user["auth-provider"].get("name")) != "oidc":
            raise ProviderError(
                f"kubectl has no auth-provider {name!r} any more.", _REMOVED.get(name, "Use an exec plugin.")
            )
        token, expiry, warning = oidc.id_token(target)
        return Credentials("OIDC token", _bearer(token), pair, min(expiry, found.expiry), warning)
    if "exec" in user and not pair:
        token, pair, expiry = plugin.credential(user["exec"], target.cluster)
        return Credentials(f"exec plugin {user['exec']['command']}", token and _bearer(token), pair, expiry)
    return found


def impersonation(user: Entry) -> list[tuple[str, str]]:
    headers = [(f"Impersonate-{name}", user[key]) for key, name in (("as", "User"), ("as-uid", "Uid")) if key in user]
    headers += [("Impersonate-Group", group) for group in user.get("as-groups", ())]
    for key, values in user.get("as-user-extra", {}).items():
        headers += [(f"Impersonate-Extra-{quote(str(key), safe='')}", value) for value in values or ()]
    return headers


def _refuse_conflicts(user: Entry) -> None:
    """Those of kubectl's refusals where a guess could act as someone who was not meant."""
    has = user.keys()
    if has & IMPERSONATION and "as" not in has:
        raise ProviderError(
            "as-uid, as-groups and as-user-extra need `as`.", "Name the user to act as, or remove them."
        )
    if has & {"token", "tokenFile"} and has & {"username", "password"}:
        raise ProviderError("it has both a token and a username or password.", "Remove one.")
    if has >= {"exec", "auth-provider"}:
        raise ProviderError("it has both exec and auth-provider.", "Remove one.")


def _pair(user: Entry) -> bytes:
    if not (certificate := material(user, "client-certificate")):
        return b""
    if not (key := material(user, "client-key")):
        raise ProviderError("its client certificate has no key.", "Set client-key or client-key-data.")
    register_secret(key.decode(errors="replace"))
    return b"\n".join(each.removeprefix(codecs.BOM_UTF8) for each in (certificate, key))


def _read(user: Entry) -> str:
    """The last token serves while the file is missing or empty, as it may be when it is rotated."""
    try:
        if not (token := clean(contents(user["tokenFile"], "the token file").decode(errors="replace"))):
            raise ProviderError(f"the token file {user['tokenFile']} is empty.", "Put a token in it.")
        user["token"] = token
    except ProviderError:
        if "token" not in user:
            raise
    return str(user["token"])


def _bearer(token: str) -> str:
    register_secret(token := clean(token))
    if not token.isprintable():
        raise ProviderError(
            "its token holds a line break or a control character.", "Give the token alone, on one line."
        )
    return f"Bearer {token}"
