"""What `pulumi package add` makes of each name."""

import pytest

from resources import catalog
from tfplugin.handlers.handler import handler_shape
from tfplugin.handlers.provider import resolve

KNOWN_INPUTS = """awsSecurityGroup awsSubnetId cloud cmlRunnerId cmlVersion dockerVolumes driver idleTimeout image
instanceGpu instanceHddSize instancePermissionSet instanceType kubernetesNodeSelector labels metadata name region
repo single spot spotPrice sshPrivate startupScript timeouts token"""


def token(package, name):
    return f"{package}:index/{name[0].lower()}{name[1:]}:{name}"


def pascal(kind):
    return kind.partition("_")[2].title().replace("_", "")


@pytest.mark.parametrize("provider", catalog.PROVIDERS, ids=lambda provider: provider.name)
def test_the_package_has_every_type_and_every_attribute(project, provider):
    p = project(provider.name)
    assert (p.dir / "sdks" / provider.name / f"{provider.name}-0.0.0.yaml").exists()
    schema = p.schema()
    assert set(schema["resources"]) == {token(provider.name, pascal(kind)) for kind in provider.resources}
    assert set(schema["functions"]) >= {token(provider.name, f"get{pascal(kind)}") for kind in provider.data_sources}

    for kind, handler in provider.resources.items():
        # Two attributes can fall together when the bridge makes a list's name plural.
        properties = schema["resources"][token(provider.name, pascal(kind))]["properties"]
        attributes = handler_shape(resolve(handler)).attributes
        assert "id" in attributes, f"{kind} would have the Pulumi id `missing ID`"
        assert len(properties) == len(attributes) - attributes["id"].is_output, kind


def test_the_cml_runner_is_the_one_that_pulumi_users_know(project):
    runner = project("iterative").schema()["resources"]["iterative:index/cmlRunner:CmlRunner"]
    assert set(runner["inputProperties"]) >= set(KNOWN_INPUTS.split())
    assert set(runner["properties"]) >= {"instanceIp", "instanceLaunchTime", "sshPublic"}
    assert sorted(runner["requiredInputs"]) == ["driver", "repo"]
    secret = {name for name, each in runner["properties"].items() if each.get("secret")}
    assert secret >= {"token", "sshPrivate", "startupScript"}
