"""After a write, a read that still shows what was there before is never taken for the outcome."""

import pytest

from resources.parallelcluster import remote
from tests.acceptance.parallelcluster.support import IMAGE_YAML, cluster_yaml, fleet_status, status, values
from tests.sandbox import web


def stale(gateway, write, path, earlier, reads=(0, 2)):
    """After the write, these reads of `path`, counted from 0, get the `earlier` response."""
    gateway.rules.clear()
    gateway.requests.clear()
    count = iter(range(10_000))

    def respond(request):
        return earlier if gateway.seen(write) and next(count) in reads else gateway.real(request)

    gateway.on(rf"GET /v3{path}(\?|$)", respond)


def test_a_clusters_update_create_and_delete(host, service, gateway, name, monkeypatch):
    cluster, path = host.manage("muster_cluster"), f"/clusters/{name}"

    def config(nodes):
        return values(name, cluster_yaml(service.subnet, nodes), plan_check="off")

    cluster.apply(config(10))
    first = service.call("GET", path)
    stale(gateway, "PUT", path, first)
    service.steer(name, "fail")
    assert "is UPDATE_FAILED" in cluster.apply(config(20), fails=True).error("stack_failed")
    assert "MaxCount: 10" in cluster["cluster_configuration"]

    stale(gateway, "PUT", path, service.call("GET", path))
    cluster.apply(config(20))
    assert cluster["cluster_status"] == status(service, name) == "UPDATE_COMPLETE"

    with monkeypatch.context() as patch:
        patch.setattr(remote, "STALE_SECONDS", 2)
        stale(gateway, "PUT", path, service.call("GET", path), range(10_000))
        assert cluster.apply(config(30), fails=True).error("update_not_visible")

    stale(gateway, "POST", path, first)
    cluster.apply(config(30), replace=True)
    assert cluster["cloudformation_stack_arn"] != first.json["cloudformationStackArn"]

    service.steer(name, "fail")
    assert "is DELETE_FAILED" in cluster.destroy(fails=True).error("stack_failed")
    stale(gateway, "DELETE", path, service.call("GET", path), (0, 1))
    cluster.destroy()
    assert status(service, name) is None


def test_a_rebuild_is_not_taken_for_the_image_that_it_replaces(host, service, gateway, name):
    image, path = host.manage("muster_image"), f"/images/custom/{name}"
    image.apply(config := {"image_id": name, "image_configuration": IMAGE_YAML})
    earlier = service.call("GET", path).json | {"creationTime": "2020-01-01T00:00:00.000Z"}
    stale(gateway, r"POST(?!.*dryrun)", path, web.reply(200, earlier))
    image.apply(config, replace=True)
    assert image["ami_id"] == service.call("GET", path).json["ec2AmiInfo"]["amiId"] != earlier["ec2AmiInfo"]["amiId"]


@pytest.mark.parametrize("earlier", ["RUNNING", "PROTECTED"])
def test_a_fleet_that_is_started(host, service, gateway, standing, earlier):
    path = f"/clusters/{standing}/computefleet"
    before = service.call("GET", path).json | {"status": earlier}
    host.invoke("muster_stop_compute_fleet", {"cluster_name": standing})
    stale(gateway, "PATCH", path, web.reply(200, before), (0, 1))
    host.invoke("muster_start_compute_fleet", {"cluster_name": standing})
    assert len(gateway.seen("GET .*computefleet")) > 2 and fleet_status(service, standing) == "RUNNING"
