"""A token goes only where the configuration says, and no job can read one that reaches beyond its runner."""
# ruff: noqa: F811

import json
import subprocess

import pytest

from resources.catalog import MUSTER
from resources.common.compute.clouds import machine_tags
from tests.acceptance.runner.azure_gcp import on_gcp  # noqa: F401
from tests.acceptance.runner.strays import on, site  # noqa: F401
from tests.acceptance.runner.support import RUNNER, resource
from tests.acceptance.runner.test_kubernetes import place  # noqa: F401
from tests.sandbox import ci, loopback, web
from tfplugin.testing import Host


def forge(site, name, **changes):
    held = json.loads(next(site.list_instances(only=name)).identity.record)
    site.mark(name, machine_tags.CHECKSUM, None)
    site.mark(name, site.record, json.dumps(held | changes, separators=(",", ":")))


@pytest.fixture
def theirs():
    """Someone else's server. `asked` has what reached it."""
    with web.Server(lambda request: server.asked.append(request) or web.Response(404)) as server:
        server.asked = []
        yield server


@pytest.mark.parametrize("then", ["apply", "destroy"])
def test_an_import_sends_the_token_only_to_the_configured_repository(workspace, site, theirs, then):
    forge(site, name := site.runner(), repo=f"{theirs.url}/example/model")
    w = workspace(site)
    w.write(resource("muster_cml_runner", cloud=site.cloud, region=site.region, driver="github", repo=site.ci.github))
    w.import_(RUNNER, f"{site.cloud}/{site.region}/{name}")
    result = w.apply() if then == "apply" else w.destroy()
    assert result.actions == {RUNNER: "replace" if then == "apply" else "delete"} and not site.holds(name)
    assert "machine's tags" in result.warning("runner_still_registered") and not theirs.asked


@on("gcp")
@pytest.mark.parametrize("change", [{}, {"labels": "new"}])
def test_once_a_configuration_names_the_same_repository_the_runner_is_unregistered(site, change):
    name, it = site.runner(id="cml-imported"), Host(MUSTER).manage("muster_cml_runner")
    site.ci.calls.clear()
    it.import_(f"gcp/{name}")
    assert not site.ci.calls
    wanted = {"id": name, "cloud": "gcp", "region": site.region, "driver": "github", "repo": f"{site.ci.github}.git"}
    assert it.apply(wanted | change).action == ("replace" if change else "update")
    assert it.plan(wanted | change).action is None and it["runner_id"] == str(site.ci.find()[0].id)
    assert not it.destroy().warnings and not site.ci.statuses()


@on("aws", "azure", "gcp")
def test_a_record_names_neither_another_region_nor_a_repository_without_tls(site):
    forge(site, name := site.runner(), repo="http://ci.invalid/a/b", region="us-east")
    (it := Host(MUSTER).manage("muster_cml_runner")).import_(f"{site.cloud}/{site.region}/{name}")
    assert (it["repo"], it["region"], it["unread_arguments"]) == (None, site.region, ["name", "region", "repo"])


def test_on_aws_the_metadata_service_is_closed_before_a_job_could_read_a_registration_token(manage, ec2):
    def registers(user_data):
        """As the boot script does: the runner comes online only once the service is closed."""
        ec2.ci.boot(user_data)
        ec2.ci.find()[0].status = "offline"
        return ""

    def online_once_closed(request):
        for each in ec2.ci.find() if ec2.closed_metadata else ():
            each.status = "online"

    it, wanted = manage(ec2, RUNNER), {"cloud": "aws", "driver": "github", "repo": ec2.ci.github}
    ec2.guest, ec2.ci.intercept = registers, online_once_closed
    it.apply(wanted)
    assert ec2.closed_metadata == {it["instance_id"]} and "/latest/api/token" in ci.decoded(
        ec2.user_data(it["id"]), "PROBE"
    )
    it.destroy()

    ec2.reset()
    ec2.denied = {"ModifyInstanceMetadataOptions"}
    assert "ec2:ModifyInstanceMetadataOptions" in it.apply(wanted, fails=True).error("cannot_hide_user_data")
    assert (it.state, ec2.ci.statuses()) == (None, {})
    it.apply(wanted | {"single": True})
    assert ec2.launches[it["id"]]["MetadataOptions.HttpPutResponseHopLimit"] == "1"
    it.destroy()


def test_on_gcp_the_startup_script_is_removed_and_the_machine_sees_that(manage, on_gcp, tmp_path):
    def probe(name, script):
        env = loopback.environment(tmp_path) | on_gcp.fake.guest_env(name)
        return subprocess.run(["bash", "-c", ci.decoded(script, "PROBE")], env=env, capture_output=True).returncode

    many, single, by_cml = (manage(on_gcp, RUNNER) for _ in range(3))
    for it, more in ((many, {}), (single, {"single": True}), (by_cml, {"agent": "cml"})):
        it.apply({"cloud": "gcp", "driver": "github", "repo": on_gcp.ci.github} | more)
    assert ["startup-script" in on_gcp.fake.metadata(it["id"]) for it in (many, single, by_cml)] == [False, True, False]
    script = on_gcp.fake.script(many["id"])
    assert (probe(single["id"], script), probe(many["id"], script)) == (0, 22)
    assert machine_tags.RECORD in on_gcp.fake.metadata(many["id"])


def test_in_a_pod_only_the_init_container_has_the_registration_token(workspace, place):
    workspace(place).apply(place.runner(), replan=False)
    pod = place.only("pods")["spec"]
    (init,), (main,) = pod["initContainers"], pod["containers"]
    assert ["MUSTER_CREDENTIAL" in str(each["env"]) for each in (init, main)] == [True, False]
    assert [item["key"] for each in pod["volumes"] for item in each.get("secret", {}).get("items", ())] == ["boot.sh"]
