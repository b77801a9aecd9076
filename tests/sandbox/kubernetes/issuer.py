"""An OpenID Connect issuer that only refreshes. Each refresh token works once."""

import base64
import json
import threading
import time
from urllib.parse import parse_qsl, quote_plus

from tests.sandbox import web

CLIENT, SECRET = "muster", "the client+secret"


def id_token(seconds, serial=0):
    parts = ({"alg": "none"}, {"exp": int(time.time()) + seconds, "jti": serial}, "unsigned")
    return ".".join(base64.urlsafe_b64encode(json.dumps(each).encode()).decode().rstrip("=") for each in parts)


class Issuer(web.Server):
    """`issued` lists its ID tokens, which last for `seconds`. With `form_only` it takes no Authorization header."""

    def __init__(self, tls):
        super().__init__(self._answer, tls)
        self.calls, self.issued, self.seconds, self.form_only, self._lock = [], [], 3600, False, threading.Lock()

    @property
    def refresh_token(self):
        return f"refresh-token-{len(self.issued)}"

    def _answer(self, request):
        self.calls.append(request)
        if request.path == "/.well-known/openid-configuration":
            return web.Response(302, headers={"Location": "/moved"})
        if request.path == "/moved":
            return web.reply(200, {"issuer": self.url, "token_endpoint": f"{self.url}/token?p=policy"})
        assert (request.method, request.target) == ("POST", "/token?p=policy")
        assert request.headers["Content-Type"] == "application/x-www-form-urlencoded"
        form, login = dict(parse_qsl(request.body.decode())), request.headers["Authorization"]
        if self.form_only:
            known = not login and (form.get("client_id"), form.get("client_secret")) == (CLIENT, SECRET)
        else:
            known = login == "Basic " + base64.b64encode(f"{CLIENT}:{quote_plus(SECRET)}".encode()).decode()
        if not known:
            return web.reply(401, {"error": "invalid_client"})
        with self._lock:
            if (form["grant_type"], form["refresh_token"]) != ("refresh_token", self.refresh_token):
                said = f"{form['refresh_token']} of {SECRET} is spent"
                return web.reply(400, {"error": "invalid_grant", "error_description": said})
            self.issued.append(id_token(self.seconds, len(self.issued)))
            tokens = {"id_token": self.issued[-1], "refresh_token": self.refresh_token, "access_token": "at"}
        return web.reply(200, tokens | {"token_type": "Bearer"})
