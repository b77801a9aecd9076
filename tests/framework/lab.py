"""A provider that exists only to prove the framework. Its service is a folder of JSON files."""

import json
from decimal import Decimal
from pathlib import Path
from typing import Literal

from tfplugin import (
    DataSource,
    Dynamic,
    Model,
    NotFoundError,
    Provider,
    ProviderError,
    Resource,
    Timeouts,
    arg,
    between,
    block,
    cli,
    config_validator,
    output,
)


class Settings(Model):
    folder: str = arg("Where the objects are.", default="objects")


class Port(Model):
    number: int = arg("Number.", validator=between(1, 65535))
    protocol: Literal["tcp", "udp"] = arg("Protocol.", default="tcp")
    handle: str = output("Chosen by the service.", use_state_for_unknown=True)


class Disk(Model):
    kind: str = arg("Kind.", default="ssd", requires_replace=True)
    size: int | None = arg("Can only grow.", default=None, requires_replace_if=lambda old, new: (new or 0) < (old or 0))


class Thing(Model):
    """Something of everything."""

    name: str = arg("Name.", requires_replace=True)
    size: int = arg("Size.", default=1, validator=between(0, 100))
    zone: str = arg("Chosen by the service if unset.", computed=True, requires_replace=True)
    mode: Literal["FAST", "SLOW"] | None = arg("Mode.", default=None, null_means="FAST")
    document: str | None = arg("JSON.", default=None, semantic_equals=lambda a, b: json.loads(a) == json.loads(b))
    password: str | None = arg("Secret.", default=None, sensitive=True)
    words: list[str] | None = arg("The service answers [] for null.", default=None)
    groups: set[str] | None = arg("The service sorts these backwards.", default=None)
    labels: dict[str, str] | None = arg("The service answers null for {}.", default=None)
    fail: str | None = arg("Where to fail.", default=None)
    note: str | None = arg("Never sent.", default=None, local=True)
    ports: list[Port] = block("A set.", unordered=True)
    disk: Disk | None = block("A list of one.", as_list=True)
    id: str = output("The name.", use_state_for_unknown=True)
    revision: int = output("Counts writes.")

    @config_validator
    def slow_is_small(self):
        if self.mode == "SLOW" and self.size > 10:
            raise ProviderError("A slow thing is at most 10.", "Lower it.", at="size")


class Things(Resource[Thing, Settings]):
    timeouts = Timeouts(create="1m", delete="1m")
    moves_from = ("lab_nest",)

    def create(self, ctx, new):
        self.maybe_fail(ctx, new, "before")
        new.id = new.name
        self.write(new, 1, new.zone or "zone-a")
        ctx.save(new)
        self.maybe_fail(ctx, new, "after")

    def read(self, ctx, state):
        held = self.find(state.id)
        for name in ("size", "zone", "mode", "document", "words", "groups", "labels", "revision"):
            setattr(state, name, held[name])
        state.name, state.disk = state.id, held["disk"] and Disk(**held["disk"])
        state.ports = [Port(**each, handle=f"h{each['number']}") for each in reversed(held["ports"])]

    def update(self, ctx, old, new):
        self.maybe_fail(ctx, new, "before")
        self.write(new, self.find(old.id)["revision"] + 1, old.zone)

    def delete(self, ctx, old):
        self.find(old.id)
        self.maybe_fail(ctx, old, "delete")
        self.path(old.id).unlink()

    @classmethod
    def move_state(cls, stored, source_type, version):
        stored["name"] = stored["id"]

    def path(self, name):
        return Path(self.api.folder) / f"{name}.json"

    def find(self, name):
        if not self.path(name).exists():
            raise NotFoundError(f"There is no thing {name}.")
        return json.loads(self.path(name).read_text())

    def write(self, new, revision, zone):
        held = {
            "size": new.size,
            "zone": zone,
            "mode": new.mode or "FAST",
            "document": new.document and json.dumps(json.loads(new.document), indent=1, sort_keys=True),
            "words": new.words or [],
            "groups": sorted(new.groups or [], reverse=True),
            "labels": new.labels or None,
            "ports": [{"number": each.number, "protocol": each.protocol} for each in new.ports],
            "disk": new.disk and {"kind": new.disk.kind, "size": new.disk.size},
            "revision": revision,
        }
        Path(self.api.folder).mkdir(exist_ok=True)
        self.path(new.name).write_text(json.dumps(held))

    def maybe_fail(self, ctx, thing, where):
        if thing.fail == where:
            raise ProviderError(f"Failed {where}, with the password {thing.password}.")
        if thing.fail == f"crash {where}":
            raise KeyError("oops")
        if thing.fail == f"hang {where}":
            print("x" * 300_000)
            ctx.wait_for_status("the thing", lambda: ("BUSY", ""), {"READY"}, {"BUSY"})


class Item(Model):
    key: str | None = arg("Key.", default=None)
    weight: float = arg("Weight.", default=0.1)
    serial: str = output("Unstable.")


class Nest(Model):
    """Each way of nesting. It lives only in the state."""

    exact: Decimal | None = arg("Number.", default=None)
    anything: Dynamic | None = arg("Dynamic.", default=None)
    one: Item | None = arg("Single.", default=None)
    listed: list[Item] | None = arg("List.", default=None)
    bagged: list[Item] | None = arg("Set.", default=None, unordered=True)
    keyed: dict[str, Item] | None = arg("Map.", default=None)
    one_block: Item | None = block("Single.")
    group_block: Item = block("Group.")
    list_block: list[Item] = block("List.", max_items=3)
    set_block: list[Item] = block("Set.", unordered=True)
    map_block: dict[str, Item] = block("Map.")
    id: str = output("Constant.", use_state_for_unknown=True)


class Nests(Resource[Nest, Settings]):
    import_id_format = None

    def create(self, ctx, new):
        new.id = "nest"

    def read(self, ctx, state):
        singles = [state.one, state.one_block, state.group_block]
        lists = [*(state.listed or []), *(state.bagged or []), *state.list_block, *state.set_block]
        for item in filter(None, [*singles, *lists, *(state.keyed or {}).values(), *state.map_block.values()]):
            item.serial = f"{item.key}/{item.weight}"

    def update(self, ctx, old, new):
        pass

    def delete(self, ctx, old):
        pass


class Listing(Model):
    prefix: str = arg("Prefix.", default="")
    names: list[str] = output("Names.")


class Listings(DataSource[Listing, Settings]):
    def read(self, ctx, state):
        state.names = sorted(path.stem for path in Path(self.api.folder).glob(f"{state.prefix}*.json"))


LAB = Provider(
    "terraform.local/muster/lab",
    "1.0.0",
    Settings,
    lambda settings: settings,
    {"lab_thing": f"{__name__}:Things", "lab_nest": f"{__name__}:Nests"},
    {"lab_things": f"{__name__}:Listings"},
)


def main():
    cli.main([LAB])
