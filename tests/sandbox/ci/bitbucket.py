"""The calls by which CML lists and removes the runners of example/model on Bitbucket."""

import re
import urllib.parse

from tests.sandbox import web
from tests.sandbox.ci.registry import TOKEN, page, refusal

_PATH = r"/internal/repositories/example/model/pipelines-config/runners(?:/\{(\d+)\})?"


def answer(registry, request):
    if request.headers.get("Authorization") != f"Basic {TOKEN}":
        return web.Response(401)
    if not (found := re.fullmatch(_PATH, urllib.parse.unquote(request.path))):
        return refusal(404, "Not found")
    if not found[1]:
        listed = page(request, registry.find(driver="bitbucket"), "pagelen")
        return web.reply(200, {"values": list(map(_document, listed))})
    if not (held := registry.find(driver="bitbucket", id=int(found[1]))):
        return refusal(404, "Not found")
    if request.method == "GET":
        return web.reply(200, _document(held[0]))
    registry.remove(id=held[0].id)
    return web.Response(204)


def _document(entry):
    return {"uuid": f"{{{entry.id}}}", "name": entry.name, "state": {"status": entry.status.upper()}}
