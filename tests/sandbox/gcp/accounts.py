"""Whatever gives out tokens for Google Cloud: the token endpoint, the token exchange and impersonation."""

import datetime
import re
import urllib.parse

from tests.sandbox.fakecloud import CALLER
from tests.sandbox.web import reply

AUTH = "https://www.googleapis.com/auth/"
REFRESH_TOKEN, SUBJECT_TOKEN = "sandbox-refresh-token", "sandbox-subject-token"
LOGIN_SCOPES = {"openid", f"{AUTH}userinfo.email", f"{AUTH}cloud-platform", f"{AUTH}sqlservice.login"}
"""Those that `gcloud auth application-default login` asks for."""
_KEY_SCOPES = {f"{AUTH}{each}" for each in ("compute", "iam", "cloud-platform")}


class Accounts:
    """`grants` says to whom each token went. The caller may act as the accounts in `lent`."""

    def __init__(self, cloud):
        self._cloud, self.grants, self.lent, self._scopes = cloud, [], set(), {}

    def way(self, request):
        """What answers the request, if it is one for a token."""
        if asked := re.fullmatch(r"/v1/projects/-/serviceAccounts/(.+):generateAccessToken", request.path):
            return lambda: self._cloud.perform("impersonation", lambda: self._impersonate(request, asked[1]))
        if way := {"/token": self._token, "/exchange": self._exchange}.get(request.path):
            form = dict(urllib.parse.parse_qsl(request.body.decode()))
            return lambda: self._cloud.perform(request.path[1:], lambda: way(form))
        return None

    def _token(self, form):
        from google.auth import jwt

        if form["grant_type"] == "refresh_token":
            if form["refresh_token"] != REFRESH_TOKEN:
                return _refusal("invalid_grant", f"{form['refresh_token']} has been expired or revoked.")
            if not set(form.get("scope", "").split()) <= LOGIN_SCOPES:
                return _refusal("invalid_scope", "Bad Request")
            return reply(200, self._grant("user", f"{AUTH}cloud-platform"))
        try:
            claims = jwt.decode(form["assertion"], self._cloud.public, audience="https://oauth2.googleapis.com/token")
        except ValueError:
            return _refusal("invalid_grant", "Invalid JWT Signature.")
        assert form["grant_type"] == "urn:ietf:params:oauth:grant-type:jwt-bearer"
        assert claims["iss"] == self._cloud.key["client_email"] and claims["scope"] in _KEY_SCOPES
        return reply(200, self._grant("key", claims["scope"]))

    def _exchange(self, form):
        assert form["grant_type"] == "urn:ietf:params:oauth:grant-type:token-exchange"
        if form["subject_token"] != SUBJECT_TOKEN:
            return _refusal("invalid_grant", f"The audience in {form['subject_token']} does not match.")
        return reply(200, self._grant("federation", form["scope"]))

    def _impersonate(self, request, account):
        token = request.headers["Authorization"].removeprefix("Bearer ")
        assert token in self._cloud.tokens and self._scopes.get(token) != f"{AUTH}compute"
        delegates = [each.split("projects/-/serviceAccounts/")[1] for each in request.json["delegates"] or ()]
        if not {account, *delegates} <= self.lent:
            message = "Permission 'iam.serviceAccounts.getAccessToken' denied on resource (or it may not exist)."
            return reply(403, {"error": {"code": 403, "status": "PERMISSION_DENIED", "message": message}})
        ends = datetime.datetime.now(datetime.UTC) + datetime.timedelta(hours=1)
        given = self._grant(" > ".join([*delegates, account]), *request.json["scope"])
        return reply(200, {"accessToken": given["access_token"], "expireTime": f"{ends:%Y-%m-%dT%H:%M:%SZ}"})

    def _grant(self, who, scope):
        given = self._cloud.issue(CALLER)
        self.grants.append(who)
        self._scopes[given["access_token"]] = scope
        return given


def _refusal(code, message):
    return reply(400, {"error": code, "error_description": message})
