"""GitHub's calls for the runners of example/model and of the organisation example."""

import base64
import datetime
import json
import re
import secrets

from tests.sandbox import web
from tests.sandbox.ci.registry import TOKEN, page, refusal

PATH = re.compile(r"/api/v3/(?:repos/example/model|orgs/example)/actions/runners(?:/([-\w]+))?")
VERSION = "2.336.0"


class GitHub:
    """`tokens` are the registration tokens that have not lapsed. `checksum` is that of every download."""

    def __init__(self, registry):
        self._registry, self.tokens, self.checksum = registry, set(), "5" * 64

    def register(self, token, name, labels, *, one_use=False):
        """As the agent's `config.sh --replace` does. None if the token is refused."""
        if token not in self.tokens:
            return None
        self._registry.remove(driver="github", name=name)
        return self._registry.add("github", name, ["self-hosted", "Linux", "X64", *labels], one_use=one_use)

    def answer(self, request):
        if (request.headers.get("Authorization") or "").split()[1:] != [TOKEN]:
            return refusal(401, "Bad credentials")
        if not (found := PATH.fullmatch(request.path)):
            return refusal(404, "Not Found")
        calls = {
            ("GET", None): self._list,
            ("GET", "downloads"): self._downloads,
            ("POST", "registration-token"): self._token,
            ("POST", "generate-jitconfig"): self._configure,
        }
        if call := calls.get((request.method, found[1])):
            return call(request)
        held = self._registry.find(driver="github", id=int(found[1])) if (found[1] or "").isdigit() else []
        if not held or request.method not in ("GET", "DELETE"):
            return refusal(404, "Not Found")
        if request.method == "GET":
            return web.reply(200, _document(held[0]))
        if held[0].busy:
            return refusal(422, f'Bad request - Runner "{held[0].name}" is still running a job')
        self._registry.remove(id=held[0].id)
        return web.Response(204)

    def _list(self, request):
        names = request.query.get("name")
        listed = [each for each in self._registry.find(driver="github") if not names or each.name in names]
        return web.reply(200, {"total_count": len(listed), "runners": list(map(_document, page(request, listed)))})

    def _downloads(self, _):
        def download(system, architecture):
            name = f"actions-runner-{system}-{architecture}-{VERSION}.tar.gz"
            address = f"https://github.com/actions/runner/releases/download/v{VERSION}/{name}"
            held = {"os": system, "architecture": architecture, "download_url": address, "filename": name}
            return held | ({"sha256_checksum": self.checksum} if self.checksum else {})

        kinds = [("osx", "x64"), ("linux", "x64"), ("linux", "arm"), ("linux", "arm64"), ("osx", "arm64")]
        return web.reply(200, [download(*each) for each in kinds])

    def _token(self, _):
        self.tokens.add(token := secrets.token_hex(15).upper())
        ends = datetime.datetime.now(datetime.UTC) + datetime.timedelta(hours=1)
        return web.reply(201, {"token": token, "expires_at": ends.isoformat()})

    def _configure(self, request):
        from githubkit_schemas.v2022_11_28.models import ReposOwnerRepoActionsRunnersGenerateJitconfigPostBody as Body

        try:
            body = Body.model_validate(request.json, strict=True, extra="forbid")
        except ValueError as error:
            return refusal(422, f"Invalid request. {error}")
        if body.runner_group_id != 1:
            return refusal(404, "Not Found")
        if self._registry.find(driver="github", name=body.name):
            return refusal(409, f"Already exists - A runner with the name {body.name} already exists.")
        sizes = {"d": 256, "dp": 128, "dq": 128, "exponent": 3, "inverseQ": 128, "modulus": 256, "p": 128, "q": 128}
        address = f"https://pipelines.actions.githubusercontent.com/{secrets.token_urlsafe(37)}/"
        settings = {"AgentName": body.name, "ServerUrl": address, "rest": secrets.token_hex(120)}
        account = {"ClientId": secrets.token_hex(18), "AuthorizationUrl": f"{address}{secrets.token_hex(40)}"}
        key = {part: _encoded(secrets.token_bytes(size)) for part, size in sizes.items()}  # RSA's, of 2,048 bits
        held = {".runner": settings, ".credentials": {"Data": account}, ".credentials_rsaparams": key}
        files = {name: _encoded(json.dumps(each).encode()) for name, each in held.items()}
        entry = self._registry.add(
            "github", body.name, body.labels, one_use=True, credential=_encoded(json.dumps(files).encode())
        )
        return web.reply(201, {"runner": _document(entry), "encoded_jit_config": entry.credential})


def _encoded(data):
    return base64.b64encode(data).decode()


def _document(entry):
    labels = [{"name": each} for each in entry.labels]
    return {key: getattr(entry, key) for key in ("id", "name", "status", "busy")} | {"os": "linux", "labels": labels}
