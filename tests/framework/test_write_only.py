"""A write-only argument reaches a handler through the configuration alone, and never goes back to the host."""

import pytest

from tfplugin import Model, Provider, ProviderError, Resource, arg, block, output
from tfplugin.calls.session import Session
from tfplugin.schema.lint import lint
from tfplugin.schema.model import empty
from tfplugin.schema.shape import shape_of
from tfplugin.testing import UNKNOWN, Host
from tfplugin.wire.schema import schema_message

CODE, OTHER = "the-first-code", "the-second-code"


class Settings(Model):
    pass


class Safe(Model):
    size: int = arg("Changes in place. Below 0 the create fails.", default=1)
    code_wo: str | None = arg("The secret.", default=None, write_only=True)
    code_wo_version: int | None = arg("Its version.", default=None)
    id: str = output("Constant.", use_state_for_unknown=True)


class Safes(Resource[Safe, list]):
    """Careless: it copies the secret into the state, and into an error. Its service is a list of what it saw."""

    def create(self, ctx, new):
        self.api.append(("create", new.code_wo, ctx.config.code_wo))
        new.id = "safe"
        if new.size < 0:
            new.code_wo = ctx.config.code_wo
            ctx.save(new)
            raise ProviderError(f"{ctx.config.code_wo} opens nothing.")

    def read(self, ctx, state):
        state.code_wo = CODE

    def update(self, ctx, old, new):
        self.api.append(("update", new.code_wo, ctx.config.code_wo))

    def delete(self, ctx, old):
        self.api.append(("delete", old.code_wo))


def provider(seen):
    return Provider("terraform.local/muster/bank", "1.0.0", Settings, lambda _: seen, {"safe": f"{__name__}:Safes"}, {})


@pytest.fixture
def seen():
    return []


@pytest.fixture
def safe(seen):
    return Host(provider(seen)).manage("safe")


@pytest.mark.parametrize("planned", [UNKNOWN, OTHER, None])
def test_a_handler_gets_the_value_of_the_apply_and_the_host_gets_none(safe, seen, planned):
    outcome = safe.apply({"code_wo": CODE}, planned_as={"code_wo": planned})
    assert outcome.values["code_wo"] is None and safe["code_wo"] is None
    safe.destroy()
    assert seen == [("create", None, CODE), ("delete", None)]


def test_only_the_version_plans_a_change(safe, seen):
    safe.apply({"code_wo": CODE, "code_wo_version": 1})
    assert [safe.plan({"code_wo": it, "code_wo_version": 1}).action for it in (OTHER, UNKNOWN, None)] == [None] * 3
    assert safe.apply({"code_wo": OTHER, "code_wo_version": 2}).action == "update"
    assert seen[-1] == ("update", None, OTHER)


def test_it_is_taken_out_of_a_failure_a_read_an_import_and_a_stored_state(safe):
    assert "(sensitive) opens nothing" in safe.apply({"code_wo": CODE, "size": -1}, fails=True).errors
    assert safe.tainted and safe["code_wo"] is None
    for step in (safe.refresh, lambda: safe.import_("safe"), lambda: safe.open({"id": "safe", "code_wo": CODE})):
        step()
        assert safe["code_wo"] is None


@pytest.mark.parametrize(
    ("value", "early", "in_the_plan"),
    [(None, False, False), ("", True, True), (CODE, True, True), (UNKNOWN, False, True)],
)
def test_a_host_that_would_store_it_is_refused(value, early, in_the_plan):
    session, config = Session(provider([])), empty(shape_of(Safe)) | {"code_wo": value}
    assert bool(session.validate("safe", config, supports_write_only=False)) == early
    session.configure({})
    found = session.validate("safe", config, supports_write_only=False)
    assert [(each.code, each.summary.split()[0], each.path) for each in found] == [
        ("write_only_unsupported", "code_wo", ())
    ] * in_the_plan
    assert session.validate("safe", config, supports_write_only=True) == []


def test_it_is_optional_and_sensitive():
    (code,) = [each for each in schema_message(shape_of(Safe)).block.attributes if each.write_only]
    assert (code.name, code.optional, code.computed, code.sensitive) == ("code_wo", True, False, True)


def test_lint_finds_one_that_cannot_work():
    class Wrong(Model):
        alone_wo: str | None = arg("No version.", default=None, write_only=True)
        forcing_wo: str | None = arg(
            "Would replace in every plan.", default=None, write_only=True, requires_replace=True
        )
        forcing_wo_version: int | None = arg("Its version.", default=None)
        inner: Safe | None = block("Holds one.")

    assert lint(Safe) == []
    assert sorted(line.partition(":")[0] for line in lint(Wrong)) == [
        "Wrong.alone_wo",
        "Wrong.forcing_wo",
        "Wrong.inner",
    ]
