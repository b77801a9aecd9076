"""The attributes and the statuses that all runs have."""

from typing import Literal, NamedTuple

from tfplugin import ImportableModel, arg, fields, output

Phase = Literal["live", "ready", "stopping", "succeeded", "failed"]
ENDED = ("succeeded", "failed")


class RunStatus(NamedTuple):
    """`live` is queued or running. `ready` is running, and ends the wait. `stopping` is being cancelled already.

    A cancelled run has `failed`.
    """

    phase: Phase
    reason: str = ""
    """One line on why it failed, or what it is waiting for."""
    detail: str = ""
    """More about a failure, such as the end of the log."""


class Run(ImportableModel):
    """The base of a run's model. A subclass lists what changes `in_place`; any other change starts a new run.

    Do not rename a subclass: its name is the key of its notes on disk (see interrupted_runs.py).
    """

    wait: bool = arg(
        "Wait until the run has finished, and fail the apply if the run fails. Changing this does not start a run.",
        default=True,
        local=True,
    )
    triggers: dict[str, str] | None = arg(
        "Values of your choice, which are not passed to the run. Change one to start a new run.",
        default=None,
        unreadable=True,
    )
    skip_duplicate_check: bool = arg(
        "Start the run without searching for one that an interrupted apply started with the same inputs. That search "
        "needs more permissions; without it, the work can be done twice. Changing this does not start a run.",
        default=False,
        local=True,
    )
    id: str = output("The run's id.", use_state_for_unknown=True)
    request_id: str | None = output(
        "A unique value that identifies the request which started the run. Null for an imported run.",
        use_state_for_unknown=True,
    )
    interrupted: bool | None = output(
        "True if the apply that started the run ended before its result was known.", use_state_for_unknown=True
    )


def inputs(run: Run) -> list[str]:
    """Return the arguments whose change starts a new run."""
    return [name for name, each in fields(run).items() if each.field.requires_replace]


def outputs(run: Run) -> list[str]:
    return [name for name, each in fields(run).items() if each.is_output or name == "id"]
