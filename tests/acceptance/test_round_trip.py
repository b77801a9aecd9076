"""Whatever a rich configuration has made is imported with no change: by a query, and by OpenTofu from import ids."""

import pytest

from resources.catalog import MUSTER
from tests.acceptance.batch.test_migration import PLATFORM
from tests.acceptance.batch.test_platform import NETWORK
from tests.acceptance.emr.configs import ROLE, provider_in
from tests.harness import hcl
from tests.sandbox.emr import Emr
from tfplugin.handlers.provider import resolve


@pytest.fixture
def round_trip(workspace):
    def check(made, service, settings="", **filters):
        stored = {address: made.instances()[address] for address in made.addresses()}
        stored = {address: each for address, each in stored.items() if "identity" in each}
        queried, by_id = workspace(service), workspace(service, cli="tofu")
        for kind in {address.partition(".")[0] for address in stored}:
            takes = resolve(MUSTER.resources[kind]).list_config.__fields__
            given = {name: value for name, value in filters.items() if name in takes}
            queried.write(hcl.query(kind, given), f"{kind}.tfquery.hcl")
        queried.write(settings)
        queried.run("query", "-json", "-generate-config-out=found.tf")
        assert set(queried.apply().actions.values()) == {"import"}
        found = [each["identity"] for each in queried.instances().values()]
        assert stored and all(each["identity"] in found for each in stored.values())

        ids = {address.partition("[")[0]: each["attributes"] for address, each in stored.items()}
        blocks = (hcl.block("import", to=to, id=hcl.quote(it.get("arn") or it["id"])) for to, it in ids.items())
        by_id.plan(settings + "".join(blocks), "-generate-config-out=found.tf")
        assert by_id.apply().actions == dict.fromkeys(ids, "import")

    return check


def test_batch(workspace, batch, round_trip):
    (made := workspace(batch)).apply(PLATFORM, replan=False)
    round_trip(made, batch, hcl.default_tags('{ owner = "platform" }'))


def test_batch_jobs(workspace, batch, round_trip):
    for name in ("batch-queue", "batch-job"):
        (made := workspace(batch, env=NETWORK)).use_example(name)
        made.apply(replan=False)
    round_trip(made, batch)


@pytest.mark.parametrize("example", ["emr-spark-job", "emr-job-template"])
def test_emr(sandbox, workspace, round_trip, example):
    emr = Emr(sandbox)
    given = emr.client().create_virtual_cluster(name="given", containerProvider=provider_in("given"))["id"]
    variables = {"eks_cluster": "analytics", "virtual_cluster_id": given, "execution_role_arn": ROLE}
    (made := workspace(emr, env={f"TF_VAR_{name}": it for name, it in variables.items()})).use_example(example)
    made.apply(replan=False)
    round_trip(made, emr)


@pytest.mark.parametrize("example", ["kjob-profile", "kueue-torchrun"])
def test_kubernetes(workspace, cluster, round_trip, example):
    namespace = cluster.namespace("round-trip")
    (made := workspace(cluster, env={"TF_VAR_namespace": namespace})).use_example(example)
    made.apply(replan=False)
    try:
        round_trip(made, cluster, namespace=namespace)
    finally:
        made.destroy()
