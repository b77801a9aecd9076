"""cluster_defaults, for a module that passes on none of muster's arguments, as aws-tf's official one does."""

from tests.acceptance.parallelcluster.support import cluster_yaml, fleet_status, status

MODULE = """
terraform {
  required_providers {
    pcluster = { source = "aws-tf/aws-parallelcluster" }
  }
}
variable "clusters" { type = any }
resource "aws-parallelcluster_cluster" "each" {
  provider                 = pcluster
  for_each                 = var.clusters
  cluster_name             = each.key
  cluster_configuration    = yamlencode(each.value.yaml)
  region                   = lookup(each.value, "region", null)
  rollback_on_failure      = null
  suppress_validators      = ["ALL"]
  validation_failure_level = null
}
"""
APPS = '[{ Name = "apps", MountDir = "/apps", StorageType = "Efs" }]'


def test_only_a_written_false_overrides_the_default_protection(host, service, standing):
    config = {"cluster_name": standing, "cluster_configuration": cluster_yaml(service.subnet)}
    host.settings["cluster_defaults"] = {"deletion_protection": True}
    for own, ignored in (({}, ["deletion_protection"]), ({"deletion_protection": False}, [])):
        (cluster := host.manage("muster_cluster")).import_(standing)
        cluster.apply(config | own, ignore=ignored)
        assert cluster.plan(config | own, ignore=ignored).action is None
        assert ("deletion_protection" in cluster.plan(None, fails=None).error_codes) == (not own)


def test_each_errors_advice_can_be_followed(workspace, service, name):
    tf = workspace(service, providers=["aws-parallelcluster"])
    (tf.dir / "clusters").mkdir()
    tf.write(MODULE, "clusters/main.tf")

    def config(defaults, storage=APPS):
        cluster = f"""{name} = {{ yaml = {{
            Image = {{ Os = "alinux2023" }}
            HeadNode = {{ InstanceType = "t3.medium", Networking = {{ SubnetId = "{service.subnet}" }} }}
            Scheduling = {{ Scheduler = "slurm", SlurmQueues = [{{
                Name = "q", Networking = {{ SubnetIds = ["{service.subnet}"] }}
                ComputeResources = [{{ Name = "c", InstanceType = "c5.large" }}]
            }}] }}
            SharedStorage = {storage}
        }} }}"""
        return f"""
            provider "aws-parallelcluster" {{
              cluster_defaults {{
                {defaults}
              }}
            }}
            module "m" {{
              source   = "./clusters"
              clusters = {{
                {cluster if storage else ""}
              }}
            }}
        """

    tf.write(config(""))
    tf.run("get")
    tf.apply(replan=False)
    protect, allow = "deletion_protection = true", f'allow_storage_deletion = ["{name}/apps"]'
    tf.assert_no_changes(config(protect))
    assert tf.plan(config(protect, None), fails=True).error("deletion_protection")
    assert f'add "{name}/apps" to allow_storage_deletion' in tf.plan(config("", "[]"), fails=True).error(
        "storage_deletion"
    )
    message = tf.plan(config(f'{allow}\nplan_check = "error"', "[]"), fails=True).error("fleet_must_be_stopped")
    assert "stop_fleet_for_update = true on the cluster or in the provider's cluster_defaults" in message
    tf.apply(config(f"{allow}\nstop_fleet_for_update = true", "[]"))
    assert (status(service, name), fleet_status(service, name)) == ("UPDATE_COMPLETE", "RUNNING")
    tf.apply(config("", None), replan=False)
    assert status(service, name) is None
