"""Standing in for aws-tf/aws-parallelcluster, and moving from it to muster."""

import json
from pathlib import Path

import pytest

from tests.acceptance.parallelcluster.support import IMAGE_YAML, cluster_yaml
from tests.harness import compatible
from tests.harness.hcl import quote

GO_SCHEMA = json.loads((Path(__file__).parent / "recorded" / "go_schema.json").read_text())
OLD = "aws-parallelcluster"


@pytest.mark.parametrize(("name", "rename"), [(OLD, ("", "")), ("muster", (f"{OLD}_", "muster_"))])
def test_the_schema_has_no_gap(workspace, name, rename):
    (ours,) = workspace(mode="source", providers=[name]).schemas()["provider_schemas"].values()
    assert compatible.gaps(GO_SCHEMA, ours, rename=rename) == []


def test_the_go_providers_state_opens_and_moves(workspace, service, standing, name, cli):
    assert service.call("POST", "/images/custom", {"imageId": name, "imageConfiguration": IMAGE_YAML}).status == 202
    service.call("PATCH", f"/clusters/{standing}/computefleet", {"status": "START_REQUESTED"})
    text = cluster_yaml(service.subnet)
    arguments = {
        "cluster": {"cluster_name": standing, "cluster_configuration": text},
        "compute_fleet_status": {"cluster_name": standing, "status_request": "START_REQUESTED"},
        "image": {"image_id": name, "image_configuration": IMAGE_YAML},
    }
    stored = {
        "cluster": {"id": standing, "region": "us-east-1"},
        "compute_fleet_status": {"id": standing, "cluster_name": None},  # as its import leaves it
        "image": {"id": name, "region": "us-east-1", "cloudformation_stack_status": "CREATE_IN_PROGRESS"},
    }

    def entry(kind):
        nulls = dict.fromkeys(GO_SCHEMA["resource_schemas"][f"{OLD}_{kind}"]["block"]["attributes"])
        instance = {"schema_version": 0, "attributes": nulls | arguments[kind] | stored[kind]}
        source = f'provider["registry.{"terraform.io" if cli == "terraform" else "opentofu.org"}/aws-tf/{OLD}"]'
        return {"mode": "managed", "type": f"{OLD}_{kind}", "name": "x", "provider": source, "instances": [instance]}

    def config(prefix):
        bodies = {kind: "\n".join(f"{k} = {quote(v)}" for k, v in given.items()) for kind, given in arguments.items()}
        return "".join(f'resource "{prefix}_{kind}" "x" {{\n{body}\n}}\n' for kind, body in bodies.items())

    tf = workspace(service, cli=cli, mode="source", providers=[OLD, "muster"])
    tf.write(json.dumps({"version": 4, "serial": 1, "resources": list(map(entry, arguments))}), "terraform.tfstate")
    tf.assert_no_changes(config(OLD))
    moves = "".join(f"moved {{\n from = {OLD}_{kind}.x\n to = muster_{kind}.x\n}}\n" for kind in arguments)
    assert tf.apply(config("muster") + moves).actions == {f"muster_{kind}.x": "move" for kind in arguments}
