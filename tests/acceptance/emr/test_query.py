"""Identities and queries. The contract test has what holds for every type."""

from tests.acceptance.emr.configs import CLUSTER, RUN, provider_in, run
from tests.harness import hcl


def test_runs_are_found_in_every_virtual_cluster_that_is_not_deleted(tf, emr, cluster_id, manage):
    elsewhere = provider_in("other") | {"id": "second"}
    other = emr.client().create_virtual_cluster(name="other", containerProvider=elsewhere)["id"]
    gone = emr.client().create_virtual_cluster(name="gone", containerProvider=provider_in("gone"))["id"]
    emr.client().delete_virtual_cluster(id=gone)
    tf.apply(run(cluster_id) + run(other, address=f"{RUN}2"), replan=False)
    emr.page_size, host = 1, manage(emr, RUN).host

    def found(address, key, **filters):
        return [each.identity[key] for each in host.query(address.partition(".")[0], filters).results]

    assert sorted(found(RUN, "virtual_cluster_id")) == sorted(found(CLUSTER, "id")) == sorted([cluster_id, other])
    assert found(RUN, "virtual_cluster_id", virtual_cluster_id=other) == [other]
    assert found(CLUSTER, "id", eks_cluster="second") == [other]


def test_an_identity_is_held_to_its_account(tf, emr, cluster_id):
    def wanted(account):
        identity = hcl.literal({"id": cluster_id, "account_id": account, "region": "US-EAST-1"})
        return hcl.block("import", to=CLUSTER, identity=identity)

    refused = tf.plan(wanted("210987654321"), "-generate-config-out=refused.tf", fails=True)
    assert "210987654321" in refused.error("scope_mismatch")
    tf.plan(wanted(emr.account), "-generate-config-out=it.tf")
    assert tf.apply().actions == {CLUSTER: "import"}
    assert tf.instances()[CLUSTER]["identity"] == {"id": cluster_id, "account_id": emr.account, "region": "us-east-1"}
