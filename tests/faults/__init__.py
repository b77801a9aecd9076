"""Every fault at every API call of create, update and delete.

A family's test file passes a `Site` of tests/harness/sites (made once for each slot) and its `Scenario`s
to the `matrix` fixture. A case is named SCENARIO/STEP/CALL/FAULT.

MUSTER_FAULTS=all       every case, and not the seeded sample
MUSTER_FAULTS_SEED=7    another sample
MUSTER_FAULTS_ONLY=a/b  only the cases whose parts match these patterns, as in `queue/create//lost|hang`
MUSTER_FAULTS_SLOTS=4   at most this many cases at once
MUSTER_FAULTS_SOURCE=1  the provider from source, and not the built binary

With `pytest -s`, each case is printed as it ends.
"""

from tests.faults.injection import SAME_NAME
from tests.faults.scenario import Scenario

__all__ = ["SAME_NAME", "Scenario"]
