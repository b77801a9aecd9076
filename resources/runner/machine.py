"""The `machine` resource: a VM or a Kubernetes Job that runs the user's script."""

import base64

from resources.common.compute import boot
from resources.common.compute.clouds import BootData
from resources.runner.handler import MachineResourceBase
from resources.runner.model import MachineModel, if_known
from resources.runner.planning import Launch
from tfplugin import Context, Operation, Timeouts, arg, output

DEFAULT_SCRIPT = "#!/bin/bash"
_IDENTITY_DOC = (
    "The cloud identity that the machine's programs run as: an instance profile on AWS, managed identities on Azure, "
    "or a service account on GCP and Kubernetes."
)


def _same_script(stored: str, other: str) -> bool:
    """Compare two scripts, ignoring line endings. The Go provider stored the script in base64."""
    spellings = (other, base64.b64encode(other.encode()).decode())
    return stored in spellings or stored.replace("\r\n", "\n") == other.replace("\r\n", "\n")


class PlainMachineModel(MachineModel, docs={"instance_permission_set": _IDENTITY_DOC}):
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


class MachineResource(MachineResourceBase[PlainMachineModel]):
    """A plain machine needs no registration, and is ready as soon as its cloud reports it as running."""

    timeouts = Timeouts(create="20m", delete="20m")
    moves_from = ("iterative_machine", "muster_machine")
    is_runner = False

    def create(self, ctx: Context[PlainMachineModel], new: PlainMachineModel) -> None:
        launch = self.resolve(ctx, new)
        self.validate_launch(ctx, launch)
        new.ssh_name = None
        with self.track_create(ctx, new, launch) as tracker:
            self.launch_machine(ctx, new, launch, _render_boot(launch), tracker)
            self.set_running(new, self.waiter(ctx, new, launch).until_running())

    def estimate_boot(self, ctx: Operation, launch: Launch[PlainMachineModel]) -> BootData:
        return _render_boot(launch)


def _render_boot(launch: Launch[PlainMachineModel]) -> BootData:
    script = if_known(launch.arguments, "startup_script") or DEFAULT_SCRIPT
    return boot.for_user_data(script, launch.cloud, launch.spec, launch.credentials)
