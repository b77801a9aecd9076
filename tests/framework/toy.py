"""A provider whose service is a dict, for the framework's edge cases. Tests tell the service how to misbehave."""

import itertools

from tfplugin import (
    DataSource,
    IdentitySchema,
    ImportableModel,
    ListResult,
    Model,
    NotFoundError,
    Provider,
    ProviderError,
    Resource,
    Scope,
    Timeouts,
    arg,
    block,
    output,
)
from tfplugin.testing import Host


class Service:
    """`before[CALL]` and `after[CALL]` list what happens around the next calls: an exception, or a function."""

    def __init__(self):
        self.accounts, self.account = {"home": {}, "other": {}}, "home"
        self.calls, self.before, self.after, self._serial = [], {}, {}, itertools.count(1)
        self.meddle, self.seen = lambda new: None, None
        """What a create does last to its model, and the configuration that the last update got."""
        self.pages = None
        """The names that a listing gives, if not those of the boxes."""
        self.ended = []
        """Each box whose end a plan has reviewed, and whether that was for a replacement."""

    @property
    def boxes(self):
        return self.accounts[self.account]

    def call(self, name, work=lambda: None):
        self.calls.append(name)
        self._happen(self.before.get(name))
        result = work()
        self._happen(self.after.get(name))
        return result

    def make(self, name, size=1, token=None):
        if name in self.boxes:
            raise ProviderError(f"{name} exists.")
        self.boxes[name] = {"uid": f"u{next(self._serial)}", "size": size, "token": token}
        return self.boxes[name]

    def get(self, name):
        if name not in self.boxes:
            raise NotFoundError(f"There is no box {name}.")
        return self.boxes[name]

    def _happen(self, events):
        if event := events and events.pop(0):
            if isinstance(event, BaseException):
                raise event
            event()


class Settings(Model):
    account: str = arg("Read by every call.", default="home")


class Slot(Model):
    kind: str = arg("Needs a new box.", default="plain", requires_replace=True)
    weight: int = arg("Changes in place.", default=1)


class Image(Model):
    image_type: str = arg("Tells one from another.")
    image_id: str = arg("Chosen by the service if unset.", computed=True)


class Box(ImportableModel):
    name: str = arg("The name.", computed=True, requires_replace=True)
    title: str = arg("The older spelling.", computed=True, alias_of="name")
    size: int = arg("The size.", default=1)
    seed: str | None = arg("The service does not show it.", default=None, requires_replace=True, unreadable=True)
    colour: str | None = arg("Going.", default=None, local=True)
    words: list[str] | None = arg(
        "Any case.", default=None, semantic_equals=lambda a, b: str(a).lower() == str(b).lower()
    )
    slots: list[Slot] = block("A set.", unordered=True, max_items=2)
    images: list[Image] = block("A list.", key="image_type")
    id: str = arg("The name.", computed=True, settable=False)
    uid: str | None = output("The service's id.", use_state_for_unknown=True)
    account: str | None = output("Where it is.", use_state_for_unknown=True)
    remark: str | None = output("Whatever a test puts there.")
    key: str | None = output("A secret that the service makes.", sensitive=True, use_state_for_unknown=True)


class BoxResource(Resource[Box, tuple]):
    timeouts = Timeouts(create="1m")
    identity, list_config = IdentitySchema("id"), Model

    def __init__(self, api):
        super().__init__(api)
        self._settings, self._service = api

    @property
    def service(self):
        assert self._settings.account
        return self._service

    def stored_scope(self, state):
        return Scope("account", state.account)

    def current_scope(self, ctx, state):
        return self.service.call("whoami", lambda: self.service.account)

    def unique_ids(self, state):
        return (state.uid,)

    def validate_plan(self, ctx, plan):
        if plan.old and plan.replace_attributes:
            plan.private["was"] = plan.old.uid
        elif "was" in plan.private:
            ctx.warn(f"This replaces {plan.private['was']}.", code="replaces")

    def is_replacement_for(self, stored, new):
        return stored.name == new.name

    def validate_destroy(self, ctx, old):
        self._service.ended.append((old.uid, ctx.replacing))

    def create(self, ctx, new):
        service = self.service
        new.id, new.account = new.name, service.account

        def find():
            found = service.call("get", lambda: service.get(new.name))
            return found if found["token"] == ctx.idempotency_token else None

        def send():
            return service.call("make", lambda: service.make(new.name, new.size, ctx.idempotency_token))

        new.uid = ctx.send_once(new, send=send, find=find, unique=True)["uid"]
        new.key = f"the-key-of-{new.uid}"
        for image in new.images:
            image.image_id = image.image_id or f"default-{image.image_type}"
        ctx.save(new)
        service.call("finish", lambda: service.meddle(new))

    def read(self, ctx, state):
        found = self._own(ctx, state)
        state.name, state.size, state.uid, state.account = state.id, found["size"], found["uid"], self.service.account

    def update(self, ctx, old, new):
        self._own(ctx, old)["size"] = old.size = new.size
        ctx.save(old)
        self.service.seen = ctx.config
        self.service.call("update")

    def delete(self, ctx, old):
        self._own(ctx, old)
        old.remark = f"emptied for {ctx.private.get('was')}"
        ctx.save(old)
        self.service.call("delete", lambda: self.service.boxes.pop(old.id))

    def rollback(self, ctx, made, old):
        self.delete(ctx, made)
        return True

    def list_resources(self, ctx, where):
        """Each page has one box."""
        for name in self.service.pages or list(self.service.boxes):
            yield self.service.call("page", lambda name=name: ListResult({"id": name}, name))

    def _own(self, ctx, state):
        service = self.service
        found = ctx.retry(lambda: service.call("get", lambda: service.get(state.id)))
        self.verify_ownership(state, ids=(found["uid"],))
        if not (state.uid or ctx.importing):
            ctx.verify_pending_request(state.id, lambda request: request.token == found["token"])
        return found


class BoxData(Model):
    id: str = arg("The name.")
    size: int = output("The size.")


class BoxDataSource(DataSource[BoxData, tuple]):
    def read(self, ctx, state):
        service = self.api[1]
        state.size = service.call("get", lambda: service.get(state.id))["size"]


def provider(service):
    types = {"toy_box": f"{__name__}:BoxResource"}, {"toy_box": f"{__name__}:BoxDataSource"}
    return Provider("muster/toy", "1.0.0", Settings, lambda settings: (settings, service), *types)


def box(service, **settings):
    return Host(provider(service), **settings).manage("toy_box")
