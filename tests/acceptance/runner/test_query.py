"""Finding a region's machines. The contract test has what holds for every type."""
# ruff: noqa: F811

from resources.catalog import MUSTER
from tests.acceptance.runner.strays import on, site  # noqa: F401
from tfplugin.testing import Host

MACHINE, RUNNER = "muster_machine", "muster_cml_runner"


def query(site, kind, **filters):
    return Host(MUSTER).query(kind, {"cloud": site.cloud.upper(), "region": site.region} | filters, whole=True)


def titles(outcome):
    return sorted(each.title for each in outcome.results)


def test_each_is_listed_under_its_own_type_and_plans_no_change(site):
    runner, stray, plain, go = site.runner(), site.stray(), site.machine(name="Data Base"), site.go_machine()
    site.add_foreign("cml-lookalike-1x7k2m9q-4eucdbpy")
    runners, machines = query(site, RUNNER), query(site, MACHINE)
    assert (titles(runners), titles(machines)) == ([runner], sorted([plain, go]))
    assert f"The Go provider made {go}" in machines.warnings and not runners.warnings
    for kind, outcome in ((RUNNER, runners), (MACHINE, machines)):
        for each in outcome.results:
            (imported := Host(MUSTER).manage(kind)).import_(each.identity)
            assert imported.identity == each.identity and imported.plan(imported.generated()).action is None
    assert titles(query(site, RUNNER, status="stopped")) == [stray] * (site.cloud != "kubernetes")
    assert titles(query(site, MACHINE, name="data base")) == [plain]


@on("gcp")
def test_a_copy_is_left_out_with_a_warning(site):
    site.clone(original := site.machine(), "cml-copy")
    outcome = query(site, MACHINE)
    assert titles(outcome) == [original] and "cml-copy is left out of the list" in outcome.warnings


@on("gcp")
def test_the_first_value_of_an_unread_argument_is_recorded_and_the_plan_says_so(site):
    (imported := Host(MUSTER).manage(MACHINE)).import_({"id": site.go_machine(), "cloud": "gcp"})
    config = imported.generated()
    assert imported.apply(config).action is None
    outcome = imported.apply(config | {"instance_type": "l"})
    assert outcome.action == "update" and "could not read instance_type" in outcome.warnings
    assert imported.plan(config | {"instance_type": "l", "spot": True}).action == "replace"
    assert "no cloud" in imported.import_({"id": imported["id"], "region": site.region}, fails=True).errors
