"""The options `write_only_for` and `block(computed=True)`."""

import pytest

from tfplugin import Model, Provider, Resource, arg, block, clone, fill_write_only, output, uses_write_only
from tfplugin.testing import UNKNOWN, Host


class Limits(Model):
    most: int = arg("The limit.", default=10)


class Agent(Model):
    token: str | None = arg("Stored.", default=None, sensitive=True, requires_replace=True)
    token_wo: str | None = arg("Not stored.", default=None, write_only_for="token")
    token_wo_version: int | None = arg("Its version.", default=None, requires_replace=True)
    limits: Limits | None = block("The service may set them by itself.", computed=True, as_list=True)
    id: str = output("Constant.", use_state_for_unknown=True)


class Agents(Resource[Agent, dict]):
    def create(self, ctx, new):
        fill_write_only(complete := clone(new), ctx.config)
        self.api.update(token=complete.token, write_only=uses_write_only(ctx.config, "token"))
        ctx.warn("The token expires soon.", code="expires", at="token")
        new.id = "a"
        self.update(ctx, new, new)

    def read(self, ctx, state):
        state.limits = Limits(most=self.api["most"])

    def update(self, ctx, old, new):
        if new.limits or old.limits:
            self.api["most"] = (new.limits or Limits()).most
        if new.limits:
            self.read(ctx, new)

    def delete(self, ctx, old):
        pass


@pytest.fixture
def service():
    return {"most": 3}


@pytest.fixture
def agent(service):
    types = {"agent": f"{__name__}:Agents"}
    return Host(Provider("muster/agents", "1.0.0", Model, lambda _: service, types, {})).manage("agent")


@pytest.mark.parametrize("name", ["token", "token_wo"])
def test_either_form_reaches_the_service_and_gets_the_diagnostics(agent, service, name):
    assert agent.apply({name: "the-secret"}).warning("expires", at=name)
    assert (service["token"], service["write_only"]) == ("the-secret", name == "token_wo")
    assert (agent["token"], agent["token_wo"]) == ("the-secret" if name == "token" else None, None)


def test_both_forms_are_refused_unless_one_is_blank(agent, service):
    assert agent.plan({"token": "a", "token_wo": "b"}, fails=True).error("conflicting_arguments", at="token_wo")
    assert agent.apply({"token": "a", "token_wo": "\ufeff \r\n"}).warning("expires", at="token")
    assert (service["token"], service["write_only"]) == ("a", False)


@pytest.mark.parametrize(("name", "first", "second"), [("token", "a", "b"), ("token_wo_version", 1, 2)])
def test_only_a_second_value_replaces_the_object(agent, name, first, second):
    agent.apply({})
    assert agent.plan({name: UNKNOWN}).action == agent.apply({name: first}).action == "update"
    assert agent.plan({name: second}).action == "replace"


def test_a_computed_block_is_managed_only_while_it_is_configured(agent, service):
    agent.apply({})
    assert (agent.plan({}).action, agent["limits"], service["most"]) == (None, [], 3)
    agent.apply(limited := {"limits": [{"most": 5}]})
    service["most"] = 7
    assert agent.plan(limited).action == "update"
    agent.apply({})
    assert (agent.plan({}).action, agent["limits"], service["most"]) == (None, [], 10)


@pytest.mark.parametrize(("most", "imported"), [(3, [{"most": 3}]), (10, [])])
def test_an_import_keeps_a_computed_block_unless_it_has_only_defaults(agent, service, most, imported):
    service["most"] = most
    agent.import_("a")
    assert agent["limits"] == imported
