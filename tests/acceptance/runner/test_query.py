"""Finding a region's machines. The contract test has what holds for every type."""
# ruff: noqa: F811

import json

from resources.catalog import MUSTER
from resources.common.compute.clouds import machine_tags
from tests.acceptance.runner.strays import on, site  # noqa: F401
from tests.sandbox import web
from tfplugin.testing import Host

MACHINE, RUNNER = "muster_machine", "muster_cml_runner"


def query(site, kind, **filters):
    return Host(MUSTER).query(kind, {"cloud": site.cloud.upper(), "region": site.region} | filters, whole=True)


def titles(outcome):
    return sorted(each.display_name for each in outcome.results)


def test_each_is_listed_under_its_own_type_and_plans_no_change(site):
    runner, stray, plain, go = site.runner(), site.stray(), site.machine(name="Data Base"), site.go_machine()
    site.add_foreign("cml-lookalike-1x7k2m9q-4eucdbpy")
    runners, machines = query(site, RUNNER), query(site, MACHINE)
    assert (titles(runners), titles(machines)) == ([runner], sorted([plain, go]))
    assert go in machines.warning("arguments_not_recorded") and not runners.warnings
    for kind, outcome in ((RUNNER, runners), (MACHINE, machines)):
        for each in outcome.results:
            (imported := Host(MUSTER).manage(kind)).import_(each.identity)
            assert imported.identity == each.identity
            assert imported.apply(imported.generated()).action == ("update" if kind == RUNNER else None)  # for `repo`
    assert titles(query(site, RUNNER, status="stopped")) == [stray] * (site.cloud != "kubernetes")
    assert titles(query(site, MACHINE, name="data base")) == [plain]


@on("gcp")
def test_a_copied_or_edited_record_is_left_out_with_a_warning(site):
    site.clone(original := site.machine(), "cml-copy")
    odd = json.dumps({"cloud": "gcp", "metadata": "team=ml", "name": 1, "region": []})
    site.mark(edited := site.machine(), site.record, odd)
    outcome = query(site, MACHINE)
    assert titles(outcome) == [original]
    assert all(name in outcome.warning("untrusted_record") for name in ("cml-copy", edited))


@on("gcp")
def test_neither_a_query_nor_an_import_sends_the_token_to_a_ci_service(site):
    runner = site.runner(repo=site.ci.github)
    with web.Server(lambda request: asked.append(request) or web.Response(404)) as theirs:
        asked, held = [], json.loads(site.fake.metadata(runner)[site.record])
        site.mark(runner, machine_tags.CHECKSUM, None)
        site.mark(runner, site.record, json.dumps(held | {"driver": "gitlab", "repo": f"{theirs.url}/other/team"}))
        (found,) = query(site, RUNNER).results
        assert found.state["repo"].startswith(theirs.url) and not asked
        Host(MUSTER).manage(RUNNER).import_(found.identity)
        assert not asked


@on("gcp")
def test_the_first_value_of_an_unread_argument_is_recorded_and_the_plan_says_so(site):
    (imported := Host(MUSTER).manage(MACHINE)).import_({"id": site.go_machine(), "cloud": "gcp"})
    config = imported.generated()
    assert imported.apply(config).action is None
    config |= {"manual_removal": True, "region": site.region}
    assert not imported.apply(config).warnings and "startup_script" in imported["unread_arguments"]
    outcome = imported.apply(config | {"instance_type": "l"})
    warning = outcome.warning("unread_argument_recorded")
    assert " startup_script" in warning.rpartition("replaces the machine:")[2]
    assert outcome.action == "update" and "could not read instance_type" in warning
    assert imported.plan(config | {"instance_type": "l", "spot": True}).action == "replace"
    assert imported.import_({"id": imported["id"], "region": site.region}, fails=True).error("invalid_identity")
