import re

from tests.acceptance.parallelcluster.support import CLUSTER, FLEET, cluster, cluster_yaml, fleet
from tests.sandbox import web


def test_the_fleet_waits_shows_drift_and_imports(tf, service, gateway, standing):
    later = 'resource "terraform_data" "later" { input = "stop_requested" }\n'
    tf.apply(later + fleet(standing, "${terraform_data.later.output}"))
    assert tf.state(FLEET)["status"] == "STOPPED"
    service.call("PATCH", f"/clusters/{standing}/computefleet", {"status": "START_REQUESTED"})
    assert tf.apply().actions == {FLEET: "update"}
    tf.apply(
        fleet(standing, "START_REQUESTED") + f'data "muster_compute_fleet_status" "d" {{\ncluster_name = {FLEET}.id\n}}'
    )
    assert tf.state(FLEET)["status"] == tf.state("data.muster_compute_fleet_status.d")["status"] == "RUNNING"

    tf.forget(FLEET)
    tf.import_(FLEET, standing)
    assert tf.state(FLEET)["cluster_name"] == standing
    tf.plan(fleet("another", "START_REQUESTED"))
    assert tf.planned(FLEET)["after"]["id"] == "another"

    gateway.on("GET", lambda _: None, times=2)
    tf.assert_no_changes(fleet(standing, "START_REQUESTED"))
    gateway.on("GET", lambda _: web.reply(200, {"status": "PROTECTED"}), times=1)
    assert tf.plan().actions == {FLEET: "update"}
    gateway.on("GET .*fleet", lambda request: gateway.real(request._replace(target="/v3/clusters/gone/computefleet")))
    assert tf.plan().actions == {FLEET: "create"}


def test_a_refused_fleet_request_leaves_nothing(tf, standing):
    assert "can only be set to `START_REQUESTED`" in tf.apply(fleet(standing, "ENABLED"), fails=True).error(
        "request_refused"
    )
    assert "does not exist" in tf.apply(fleet("missing", "START_REQUESTED"), fails=True).error("not_found")
    assert not tf.addresses()


def test_only_the_services_own_404_removes_a_cluster(tf, service, gateway, standing):
    tf.write(cluster(standing, cluster_yaml(service.subnet), check="warn"))
    tf.import_(CLUSTER, standing)
    gateway.on("GET", lambda request: gateway.real(request._replace(target="/wrong")), times=1)
    assert tf.plan(fails=True).error("wrong_endpoint")
    gateway.edit("GET", lambda found: found | {"clusterConfiguration": {"url": "NOT_AVAILABLE"}})
    assert tf.assert_no_changes().warning("configuration_unreadable")


def test_the_cluster_lookup(tf, service, gateway, standing):
    def read(filters="null"):
        tf.apply(f'data "muster_cluster" "d" {{\ncluster_name = "{standing}"\nfilters = {filters}\n}}', replan=False)
        return tf.state("data.muster_cluster.d")

    found = read('[{ Name = "private-dns-name", Values = "ip-10-0-0-1" }]')
    assert found["cluster"]["clusterConfiguration"] == cluster_yaml(service.subnet)
    assert re.fullmatch(r"[\d-]{10} [\d:]{8} \+0000 UTC", found["cluster"]["headNode"]["launchTime"])
    assert (found["cluster"]["loginNodes"], found["cluster"]["failures"]) == (None, None)
    assert {"key": "parallelcluster:cluster-name", "value": standing} in found["cluster"]["tags"]
    assert ["uploadSequenceToken" in stream for stream in found["log_streams"]] == [False]
    assert found["stack_events"][0]["resourceStatus"] == "CREATE_COMPLETE"
    assert read('[{ private-dns-name = "ip-10-9-9-9" }]')["log_streams"] == []

    extra = {"clusterStatus": "HIBERNATING", "novelty": {"a": 1}}
    gateway.edit(f"GET /v3/clusters/{standing}$", lambda found: found | extra)
    for pools in ({"status": "active", "healthyNodes": 2}, [{"poolName": "p", "healthyNodes": 2, "novelty": 1}]):
        extra["loginNodes"] = pools
        found = read()["cluster"]
        assert [(pool["healthyNodes"], pool["address"]) for pool in found["loginNodes"]] == [(2, None)]
        assert found["clusterStatus"] == "HIBERNATING"


def test_lists_follow_tokens_and_sort(tf, gateway, standing):
    def paged(request):
        token = request.query.get("nextToken", ["first"])[0]
        if token == "a+b/c=":
            return gateway.real(request._replace(target=request.target.partition("&nextToken")[0]))
        first = {"clusters": [{"clusterName": "aaa"}, {"clusterName": "zzz"}], "nextToken": "empty"}
        return web.reply(200, first if token == "first" else {"clusters": [], "nextToken": "a+b/c="})

    gateway.on(r"GET /v3/clusters\?", paged)
    tf.apply("""
        data "muster_list_clusters" "d" { cluster_status = ["CREATE_COMPLETE", "update_failed"] }
        data "muster_list_official_images" "d" { architecture = "x86_64" }
    """)
    names = [each["clusterName"] for each in tf.state("data.muster_list_clusters.d")["clusters"]]
    assert (names[0], standing in names, names[-1]) == ("zzz", True, "aaa")
    official = tf.state("data.muster_list_official_images.d")["official_images"]
    assert [each["os"] for each in official] == ["ubuntu2204", "alinux2023"]


def test_a_long_list_of_log_streams(tf, gateway, standing):
    def page(request):
        start = int(request.query.get("nextToken", [0])[0])
        streams = [{"logStreamName": f"node-{n}"} for n in range(start, start + 50)]
        return web.reply(200, {"logStreams": streams} | ({"nextToken": str(start + 50)} if start < 950 else {}))

    gateway.on("GET .*/logstreams", page)
    for limit, listed, calls in (("null", 1000, 20), (0, 0, 0), (100, 100, 2)):
        gateway.requests.clear()
        lookup = f'data "muster_cluster" "d" {{\n cluster_name = "{standing}"\n max_log_streams = {limit}\n}}'
        assert ("many_log_streams" in tf.apply(lookup, replan=False).warning_codes) == (limit == "null")
        assert len(tf.state("data.muster_cluster.d")["log_streams"]) == listed
        assert len(gateway.seen("GET .*/logstreams")) == calls
