"""Replacing aws-tf/aws-parallelcluster, and moving from it to muster.

recorded/ holds the schema of its release 1.1.0, and the resources of a state that it wrote against the same server.
"""

import functools
import json
import re
from pathlib import Path

import pytest

from tests.acceptance.parallelcluster.support import IMAGE_YAML, cluster_yaml
from tests.harness import compatible
from tests.harness.hcl import block, quote

RECORDED = Path(__file__).with_name("recorded")
GO_SCHEMA = json.loads((RECORDED / "go_schema.json").read_text())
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


def test_a_state_that_the_go_provider_wrote_plans_no_change(workspace, sandbox, service):
    """Its objects are made again by the API alone, and their new ids put in the state."""
    text = re.sub(r"subnet-\w+", service.subnet, (RECORDED / "go_state.json").read_text())
    state, config = json.loads(text), ""
    for resource in state["resources"]:
        (attributes,) = (each["attributes"] for each in resource["instances"])
        schema = GO_SCHEMA["resource_schemas"][resource["type"]]["block"]["attributes"]
        given = {key: attributes[key] for key, it in schema.items() if it.get("required") or it.get("optional")}
        config += block(
            f'resource "{resource["type"]}" "{resource["name"]}"', **{k: quote(v) for k, v in given.items()}
        )
        if "status_request" in attributes:
            service.call(
                "PATCH", f"/clusters/{attributes['id']}/computefleet", {"status": attributes["status_request"]}
            )
            continue
        kind, path, key = (
            ("image", "/images/custom", "Id") if "ami_id" in attributes else ("cluster", "/clusters", "Name")
        )
        body = {f"{kind}{key}": attributes["id"], f"{kind}Configuration": attributes[f"{kind}_configuration"]}
        attributes["cloudformation_stack_arn"] = service.call("POST", path, body).json[kind]["cloudformationStackArn"]
        found = sandbox.wait(functools.partial(at_rest, service, f"{path}/{attributes['id']}"))
        attributes |= {"ami_id": found["ec2AmiInfo"]["amiId"]} if kind == "image" else {}

    tf = workspace(service, mode="source", providers=[OLD])
    tf.write(json.dumps(state), "terraform.tfstate")
    assert not tf.assert_no_changes(config).warnings
    tf.destroy()
    assert {
        service.call("GET", path).status for path in ("/clusters/go-a", "/clusters/go-b", "/images/custom/go-img")
    } == {404}


def at_rest(service, path):
    found = service.call("GET", path).json
    return "IN_PROGRESS" not in json.dumps(found) and found
