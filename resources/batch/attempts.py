"""The `retry_strategy` and `timeout` blocks. A job definition sets them, and a job may override them."""

from typing import Literal

from tfplugin import Model, arg, between, block, length, matches


class ExitRule(Model):
    action: Literal["RETRY", "EXIT"] = arg("What to do if every pattern of the rule matches.")
    on_exit_code: str | None = arg(
        "A pattern for the exit code. Each pattern may end in `*`.",
        default=None,
        validator=matches(r"\d{0,511}[\d*]?", "digits, which a * may follow"),
    )
    on_reason: str | None = arg("A pattern for the container's reason.", default=None, validator=length(0, 512))
    on_status_reason: str | None = arg("A pattern for the job's status reason.", default=None, validator=length(0, 512))


class Retries(Model):
    attempts: int | None = arg("How many times to try a job. Default: 1.", default=None, validator=between(1, 10))
    evaluate_on_exit: list[ExitRule] = block(
        "Rules for whether to retry. The first that matches decides; if none does, the job is retried.", max_items=5
    )


class AttemptTimeout(Model):
    attempt_duration_seconds: int | None = arg(
        "After how many seconds Batch terminates an attempt.", default=None, validator=between(60)
    )
