"""What every run has."""

from typing import Literal, NamedTuple

from tfplugin import ImportableModel, arg, fields, output

Phase = Literal["live", "ready", "stopping", "succeeded", "failed"]
ENDED = ("succeeded", "failed")


class RunStatus(NamedTuple):
    """`ready` is live, but ends the wait. `stopping` needs no cancelling. A cancelled run has `failed`."""

    phase: Phase
    reason: str = ""
    """Why it failed, or what it waits for: one line."""
    detail: str = ""
    """More about a failure, such as the end of the log."""


class Run(ImportableModel):
    """A subclass names what changes `in_place`. A change of any other argument starts a new run."""

    wait: bool = arg(
        "Wait until the run has ended, and fail the apply if the run fails. Changing this starts nothing.",
        default=True,
        local=True,
    )
    triggers: dict[str, str] | None = arg(
        "Values of your choice, which the run does not get. Change one to start a new run.",
        default=None,
        unreadable=True,
    )
    skip_duplicate_check: bool = arg(
        "Start the run without searching for one that an interrupted apply started with the same inputs. That search "
        "needs more permissions; without it, the work can be done twice. Changing this starts nothing.",
        default=False,
        local=True,
    )
    id: str = output("The run's id.", use_state_for_unknown=True)
    request_id: str | None = output(
        "A unique value that marks the request which started the run. Null for an imported run.",
        use_state_for_unknown=True,
    )
    interrupted: bool | None = output(
        "True if the apply that started the run ended without learning its outcome.", use_state_for_unknown=True
    )


def inputs(run: Run) -> list[str]:
    return [name for name, each in fields(run).items() if each.field.requires_replace]


def outputs(run: Run) -> list[str]:
    return [name for name, each in fields(run).items() if each.is_output or name == "id"]
