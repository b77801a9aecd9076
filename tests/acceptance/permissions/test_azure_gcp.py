"""The page's lists for Azure and Google Cloud are enough, and hold nothing that is not used."""

from tests.acceptance.permissions.trial import Trial, live, query
from tests.acceptance.runner.azure_gcp import IDENTITY
from tests.harness import rights
from tests.sandbox import ci, gcp
from tests.sandbox.fakecloud import CALLER

GO_MACHINE = "cml-go-1x7k2m9q-4eucdbpy"


class Fake(Trial):
    def confine(self, it, granted):
        it.site.fake.permissions[CALLER] = granted
        return {}

    def use_what_both_have(self):
        """The first list for a plain machine and both for a runner, then a query and the log of a failed start."""
        machine, runner = self.samples
        for sample, granted in ((machine, self.section.lists[0]), (runner, self.section.needed)):
            labels = {"compute.instances.setLabels"} & self.section.optional  # for the sample's metadata
            with self.subject(sample, granted | labels) as it:
                assert not live(it)
        with self.subject(runner) as it:
            query(it)
        with self.subject(runner) as it:
            it.site.fake.guest = lambda _: ci.failed("disk full")
            assert "disk full" in it.ours.apply(it.config(), fails=True).errors


def test_azure(sandbox):
    trial = Fake(sandbox, rights.RUNNERS["azure"])
    trial.use_what_both_have()
    machine, runner = trial.samples
    with trial.subject(machine, trial.section.lists[0]) as it:
        it.ours.apply(it.config())
        assert not it.ours.apply(it.config() | {"azure_subnet_id": it.site.fake.add_subnet()}).warnings
    with trial.subject(runner) as it:
        it.site.fake.permissions[IDENTITY] = {"Microsoft.Storage/*"}
        assert not it.ours.apply(it.config() | {"instance_permission_set": IDENTITY, "instance_type": "m+a10"}).warnings
        theirs = it.site.fake.add_foreign(it.ours["id"], "Storage/storageAccounts/data")
        assert it.ours.destroy().warning("resource_group_kept")
        assert (it.site.fake.holds()[1:], it.site.fake.roles.assigned) == ([theirs], {})
        misspelt = it.ours.host.query(runner.type, {"cloud": "azure", "region": "eastsu"}, fails=True)
        assert misspelt.error("invalid_region")
    trial.assert_used(trial.section.callable)


def test_gcp(sandbox):
    trial = Fake(sandbox, rights.RUNNERS["gcp"])
    trial.use_what_both_have()
    machine, _ = trial.samples
    with trial.subject(machine) as it:
        it.ours.apply(it.config() | {"image": f"{gcp.PROJECT}/large-v1", "instance_type": "m+t4"})
        it.site.fake.objects[subnet := "projects/sandbox-project/regions/us-west1/subnetworks/own"] = {"name": "own"}
        assert not it.ours.apply(it.config() | {"gcp_subnet_id": subnet}).warnings
        del it.site.fake.objects[subnet]
    with trial.subject(machine) as it:
        it.site.fake.add_go_machine(GO_MACHINE, "europe-west4-a")
        it.ours.import_(f"gcp/{GO_MACHINE}")
    assert it.site.fake.holds() == []
    trial.assert_used(trial.section.callable)
