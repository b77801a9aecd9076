"""A plain machine."""

import base64

from resources.runner import boot
from resources.runner.clouds import Backend, Boot, Found, Spec
from resources.runner.handler import Handler
from resources.runner.model import Shared, if_known
from resources.runner.readiness import Watch
from tfplugin import Operation, Timeouts, arg, output

DEFAULT_SCRIPT = "#!/bin/bash"
_IDENTITY_DOC = (
    "The machine's identity: an instance profile, managed identities or a service account. "
    "It is how its programs get access to the cloud."
)


def _same_script(stored: str, other: str) -> bool:
    """The Go provider stored the script in base64."""
    spellings = (other, base64.b64encode(other.encode()).decode())
    return stored in spellings or stored.replace("\r\n", "\n") == other.replace("\r\n", "\n")


class Machine(Shared, docs={"instance_permission_set": _IDENTITY_DOC}):
    """A virtual machine on AWS, Azure or GCP, or a Job on Kubernetes, that runs a script of yours.

    It stays until it is destroyed or reaches its `max_lifetime`.
    """

    startup_script: str = arg(
        "The machine's user data, as plain text.",
        default=DEFAULT_SCRIPT,
        null_means=DEFAULT_SCRIPT,
        sensitive=True,
        requires_replace=True,
        semantic_equals=_same_script,
    )
    ssh_name: str | None = output(
        "Always null. The user is `ubuntu` on the default images.", use_state_for_unknown=True
    )


class MachineResource(Handler[Machine]):
    timeouts = Timeouts(create="20m", delete="20m")
    moves_from = ("iterative_machine", "muster_machine")
    runner = False

    def boot(self, ctx: Operation, new: Machine, cloud: Backend, spec: Spec, keys: dict[str, str]) -> Boot:
        return boot.for_machine(if_known(new, "startup_script") or DEFAULT_SCRIPT, cloud, spec, keys)

    def await_ready(self, ctx: Operation, new: Machine, spec: Spec, watch: Watch) -> Found:
        new.ssh_name = None
        return watch.until_running()
