"""Fixtures for every test. One that needs the sandbox runs only under TF_ACC=1."""

import os
import uuid

import hypothesis
import pytest

from tests.sandbox import Sandbox, loopback
from tests.sandbox.ledger import Ledger
from tfplugin.base.mode import Mode

pytest.register_assert_rewrite("tests.harness")

from tests.harness import Workspace, rights  # noqa: E402
from tests.short_waits import shorten_waits  # noqa: E402

os.environ.update(loopback.SAFE, AWS_ENDPOINT_URL=f"http://{loopback.HOST}:1")
loopback.guard()
shorten_waits(0.05, serves_many=True)
hypothesis.settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(hypothesis.HealthCheck)
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session")
def sandbox():
    if os.environ.get("TF_ACC") != "1":
        pytest.skip("set TF_ACC=1, as `make test` does")
    with Sandbox() as started:
        yield started


@pytest.fixture(autouse=True)
def within_the_documented_rights(request):
    """A call of the provider's fails its test until docs/guides/permissions.md gives the right that it takes."""
    if "sandbox" not in request.fixturenames:
        yield
        return
    taken = request.getfixturevalue("sandbox").get(Ledger).reader()
    yield
    lacking = rights.lacking(taken(), families := rights.families_of(request.node))
    assert not lacking, f"{rights.PAGE.name} does not give {lacking} under any of {families}"


@pytest.fixture(autouse=True)
def data_folder(monkeypatch, tmp_path_factory):
    """Where a provider in the test's process leaves its notes. Only a note makes the folder."""
    monkeypatch.setenv("TF_DATA_DIR", str(tmp_path_factory.getbasetemp() / f"data-{uuid.uuid4().hex}"))


@pytest.fixture
def workspace(sandbox, tmp_path):
    """Makes Workspaces: `workspace(service, ..., cli="tofu", mode="binary", providers=[...], env={...})`."""
    made = []

    def make(*services, **options):
        made.append(Workspace(sandbox, tmp_path / f"w{len(made)}", *services, **options))
        return made[-1]

    yield make
    for each in made:
        each.close()


@pytest.fixture
def time_scale(monkeypatch):
    """`time_scale(0.5)` scales the periods of grace in this process: up for a test that must stay within one."""
    return lambda scale: monkeypatch.setattr(Mode, "time_scale", scale)


@pytest.fixture(params=["terraform", "tofu"])
def cli(request):
    return request.param
