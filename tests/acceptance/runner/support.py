"""Configurations for the tests of runners and machines on AWS."""

import base64

from tests.harness import hcl

RUNNER, MACHINE = "muster_cml_runner.it", "muster_machine.it"


def encoded(text):
    return base64.b64encode(text.encode()).decode()


def resource(kind, label="it", raw="", **arguments):
    return hcl.resource(f"{kind}.{label}", raw, **hcl.literals({"cloud": "aws", **arguments}))


def machine(label="it", **arguments):
    return resource("muster_machine", label, **arguments)


def runner(ec2, label="it", **arguments):
    return resource("muster_cml_runner", label, **{"driver": "github", "repo": ec2.ci.github, **arguments})


def summaries(result, severity="error"):
    """Label -> the summaries for that resource, which are all that CML shows."""
    found = {}
    for each in result.diagnostics:
        if each["severity"] == severity:
            label = each.get("address", ".").partition(".")[2]
            found[label] = found.get(label, "") + each["summary"]
    return found


def codes(result, severity="error"):
    """Label -> the codes of that resource's diagnostics."""
    found = {}
    for each in result.diagnostics:
        if each["severity"] == severity:
            label = each.get("address", ".").partition(".")[2]
            found.setdefault(label, []).append(each["detail"].rpartition("Code: ")[2].strip())
    return found


def assert_reported(result, expected, severity="error"):
    """Assert each label's code, and that its summary has the facts that follow the code."""
    reported, texts = codes(result, severity), summaries(result, severity)
    for label, (code, *facts) in expected.items():
        assert code in reported.get(label, ()) and all(each in texts[label] for each in facts), (label, result)


def tags(instance):
    return {tag["Key"]: tag["Value"] for tag in instance["Tags"]}
