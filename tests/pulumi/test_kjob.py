import json

import pytest
import yaml

from tests.paths import ROOT
from tests.pulumi.project import imported, invoke, resource
from tests.sandbox.kubernetes import Kubernetes
from tests.sandbox.kubernetes.node import Outcome


@pytest.fixture
def cluster(sandbox):
    return sandbox.get(Kubernetes)


def jobs(cluster, namespace):
    return [job["metadata"]["name"] for job in cluster.list("jobs", namespace)]


def test_a_volume_bundle_and_a_profile_from_up_to_destroy(project, cluster):
    p, namespace = project("muster", cluster), cluster.namespace("pulumi")

    def program(path):
        bundle = resource(
            "muster:KjobVolumeBundle",
            namespace=namespace,
            name="data",
            volumes=json.dumps([{"name": "data", "emptyDir": {}}]),
            containerVolumeMounts=[{"name": "data", "mountPath": path}],
            envVars=[{"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": "hub", "key": "token"}}}],
        )
        modes = [{"name": "Job", "template": "batch", "requiredFlags": ["cmd"]}]
        profile = resource("muster:KjobApplicationProfile", namespace=namespace, name="p", supportedModes=modes)
        return {"bundle": bundle, "profile": profile}

    p.up(resources=program("/data"))
    p.up(resources=program("/mnt"))
    held = cluster.get("volumebundles", namespace, "data")
    assert held["spec"]["containerVolumeMounts"] == [{"name": "data", "mountPath": "/mnt"}]

    drift = {"spec": {"containerVolumeMounts": [{"name": "data", "mountPath": "/elsewhere"}]}}
    cluster.must("PATCH", cluster.path("volumebundles", namespace, "data"), drift)
    p.refresh()
    assert p.preview() == {"bundle": ["update"]}

    p.forget("profile")
    p.up(
        resources=program("/mnt") | {"profile": imported(program("/mnt")["profile"], f"{namespace}/p")},
        variables={"found": invoke("muster:getKjobApplicationProfile", namespace=namespace, name="p")},
        outputs={"modes": "${found.supportedModes}"},
    )
    assert [(mode["name"], mode["requiredFlags"]) for mode in p.outputs()["modes"]] == [("Job", ["cmd"])]
    assert cluster.get("volumebundles", namespace, "data")["spec"] == held["spec"]
    p.destroy()
    assert cluster.holdings(namespace) == []


def test_a_cluster_queue_keeps_its_empty_selector(project, cluster):
    p, name = project("muster", cluster), cluster.namespace("pulumi")

    def program(cpus):
        flavors = [{"name": "any", "resources": [{"name": "cpu", "nominalQuota": cpus}]}]
        groups = [{"coveredResources": ["cpu"], "flavors": flavors}]
        arguments = {"name": name, "namespaceSelector": {}, "resourceGroups": groups, "wait": False}
        return {"queue": resource("muster:KueueClusterQueue", **arguments)}

    p.up(resources=program("8"))
    p.up(
        resources=program("16"),
        variables={"found": invoke("muster:getKueueClusterQueue", name=name)},
        outputs={"quotas": "${found.quotas}"},
    )
    p.refresh()
    assert (p.preview(), cluster.get("clusterqueues", None, name)["spec"]["namespaceSelector"]) == ({}, {})
    assert [each["resource"] for each in p.outputs()["quotas"]] == ["cpu"]
    p.destroy()


def test_the_example_runs_once_for_each_trigger(project, cluster):
    p, namespace = project("muster", cluster), cluster.namespace("pulumi")
    example = yaml.safe_load((ROOT / "examples" / "pulumi" / "Pulumi.yaml").read_text())
    p.write(**example | {"name": "test"})
    p.run("config", "set", "namespace", namespace)
    p.up()
    first = p.outputs()["job"]
    assert (p.outputs()["status"], jobs(cluster, namespace)) == ("Succeeded", [first])

    p.run("config", "set", "dataset", "v2")
    p.up()
    assert jobs(cluster, namespace) == [p.outputs()["job"]] != [first]

    cluster.node.steer(namespace, Outcome(exit_code=1, log="out of memory"))
    p.run("config", "set", "dataset", "v3")
    said = p.up(fails=True)
    p.destroy()
    (left,) = jobs(cluster, namespace)
    assert "out of memory" in said and f"delete {namespace}/{left} by hand" in said


def test_a_preview_shows_what_each_pod_will_get(project, cluster):
    p = project("muster", cluster)
    example = yaml.safe_load((ROOT / "examples" / "pulumi" / "Pulumi.yaml").read_text())
    example["resources"]["train"]["properties"]["request"] = {"cpu": "0.75"}
    p.write(**example | {"name": "test", "outputs": {"sizes": "${train.podResources}"}})
    p.run("config", "set", "namespace", cluster.namespace("pulumi"))
    assert "750m" in p.run("preview", "--diff").stdout
