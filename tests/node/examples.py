"""The examples for Kubernetes, and where each is tested. One that is not listed is applied in the sandbox's shell."""

import re

from tests.harness.shell import EXAMPLES

OWN_TESTS = dict.fromkeys(("kjob-profile", "kjob-runs", "kjob-slurm", "kueue-torchrun", "pulumi"), "test_examples.py")
OWN_TESTS["runner-kubernetes"] = "test_machines*.py"
_PRINTED = {"reference/actions/kjob_start_run": "warming the cache", "reference/resources/kjob_run": "evaluating"}
_FOR_KUBERNETES = re.compile(r'muster[_:.](kjob|kueue)|cloud\W+(kubernetes|k8s)"', re.IGNORECASE)
_SOURCES = [each for pattern in ("main.tf", "Pulumi.yaml", "*.py") for each in EXAMPLES.rglob(pattern)]
_NAMES = sorted({str(it.parent.relative_to(EXAMPLES)) for it in _SOURCES if _FOR_KUBERNETES.search(it.read_text())})
IN_THE_SHELL = {name: _PRINTED.get(name) for name in _NAMES if name not in OWN_TESTS}
"""Name -> the log of the Pod that it starts, if it starts one."""
