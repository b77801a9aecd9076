"""GitLab's calls for the runners of one project."""

import re
import secrets
import urllib.parse

from tests.sandbox import web
from tests.sandbox.ci.registry import TOKEN, page, refusal

PROJECT_ID = 42
_OPTIONS = {"description": str, "tag_list": list, "locked": bool, "run_untagged": bool, "access_level": str}


class GitLab:
    """Registration tokens are off, as they are since 17.0, unless `shows_runners_token` is set."""

    def __init__(self, registry):
        self._registry, self.shows_runners_token = registry, False

    def answer(self, request, root, project):
        if not request.path.startswith(f"{root}/api/v4/"):
            return web.Response(404, b"<!DOCTYPE html><title>Not Found</title>")
        call = f"{request.method} {request.path.removeprefix(f'{root}/api/v4/')}"
        if call in ("DELETE runners", "POST runners/reset_authentication_token"):
            return self._as_runner(request)
        if request.headers.get("Authorization") != f"Bearer {TOKEN}" and request.headers.get("PRIVATE-TOKEN") != TOKEN:
            return refusal(401, "401 Unauthorized")
        if call == "GET version":
            return web.reply(200, {"version": "18.6.0", "revision": "0"})
        if call == "GET runners":  # those of the token's owner, who has none
            return web.reply(200, [])
        if call == "POST user/runners":
            return self._register(request.json)
        if found := re.fullmatch(r"GET projects/([^/]+)(/runners)?", call):
            if urllib.parse.unquote(found[1]).lower() not in (project, str(PROJECT_ID)):
                return refusal(404, "404 Project Not Found")
            if found[2]:
                return web.reply(200, list(map(_document, page(request, self._registry.find(driver="gitlab")))))
            token = {"runners_token": "GR1348941sandbox"} if self.shows_runners_token else {}
            return web.reply(200, {"id": PROJECT_ID, "path_with_namespace": project} | token)
        found = re.fullmatch(r"(GET|PUT|DELETE) runners/(\d+)(/jobs)?", call)
        if not (held := found and self._registry.find(driver="gitlab", id=int(found[2]))):
            return refusal(404, "404 Not found")
        if found[3]:
            running = held[0].busy and request.query.get("status", ["running"]) == ["running"]
            return web.reply(200, [{"id": 1, "status": "running"}] * running)
        if found[1] == "PUT":
            assert request.json.keys() == {"run_untagged"}
            held[0].run_untagged = request.json["run_untagged"]
        if found[1] != "DELETE":
            return web.reply(200, _document(held[0]) | {"tag_list": held[0].labels})
        self._registry.remove(id=held[0].id)
        return web.Response(204)

    def _as_runner(self, request):
        """The calls that take a runner's own token."""
        is_json = "json" in (request.headers.get("Content-Type") or "")
        form = request.query | urllib.parse.parse_qs(request.body.decode())
        token = request.json["token"] if is_json and request.body else form["token"][0]
        if not (held := self._registry.find(driver="gitlab", credential=token)):
            return refusal(403, "403 Forbidden")
        if request.method == "DELETE":
            self._registry.remove(id=held[0].id)
            return web.Response(204)
        held[0].credential = f"glrt-{secrets.token_urlsafe(20)}"
        return web.reply(201, {"token": held[0].credential, "token_expires_at": None})

    def _register(self, body):
        if (body.pop("runner_type", None), body.pop("project_id", None)) != ("project_type", PROJECT_ID):
            return web.reply(400, {"error": "runner_type or project_id is invalid"})
        if wrong := [name for name, value in body.items() if type(value) is not _OPTIONS.get(name)]:
            return web.reply(400, {"error": f"{wrong[0]} is invalid"})
        entry = self._registry.add(
            "gitlab", body.get("description"), body.get("tag_list", ()), status="never_contacted"
        )
        entry.run_untagged = body.get("run_untagged", True)
        return web.reply(201, {"id": entry.id, "token": entry.credential, "token_expires_at": None})


def _document(entry):
    online = None if entry.status == "never_contacted" else entry.status == "online"
    return {"id": entry.id, "description": entry.name, "status": entry.status, "online": online, "paused": False}
