"""The runners that the CI services know, and what the three fakes have in common."""

import dataclasses
import itertools
import secrets

from tests.sandbox import web

TOKEN = "sandbox-ci-token"


@dataclasses.dataclass
class Entry:
    id: int
    driver: str
    name: str
    labels: list
    status: str = "offline"
    busy: bool = False
    one_use: bool = False
    run_untagged: bool = True
    credential: str = dataclasses.field(default_factory=lambda: f"glrt-{secrets.token_urlsafe(20)}")


class Registry:
    def __init__(self):
        self.entries, self._numbers = {}, itertools.count(1)

    def add(self, driver, name, labels=(), **more):
        entry = Entry(next(self._numbers), driver, name, list(labels), **more)
        self.entries[entry.id] = entry
        return entry

    def find(self, **wanted):
        return [each for each in list(self.entries.values()) if wanted.items() <= vars(each).items()]

    def remove(self, **wanted):
        return [self.entries.pop(each.id, None) for each in self.find(**wanted)]


def refusal(status, message):
    return web.reply(status, {"message": message})


def page(request, listed, size="per_page"):
    length = min(int(request.query.get(size, [20])[0]), 100)
    return listed[(int(request.query.get("page", [1])[0]) - 1) * length :][:length]
