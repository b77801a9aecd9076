"""Reads a new machine's arguments from environment variables, for those that the CML CLI has no flags for."""

from collections.abc import Mapping
from typing import Any

from resources.clients import variables
from resources.runner.model import MachineModel
from tfplugin import ProviderError, fields, known

ANY_MACHINE = {"manual_removal": "MUSTER_MANUAL_REMOVAL"}
RUNNER = ANY_MACHINE | {
    "agent": "MUSTER_RUNNER_AGENT",
    "agent_sha256": "MUSTER_RUNNER_AGENT_SHA256",
    "cml_sha256": "MUSTER_RUNNER_CML_SHA256",
    "run_untagged": "MUSTER_RUNNER_RUN_UNTAGGED",
    "max_lifetime": "MUSTER_RUNNER_MAX_LIFETIME",
    "forward_credentials": "MUSTER_RUNNER_FORWARD_CREDENTIALS",
}


def fill(model: MachineModel, config: MachineModel, names: Mapping[str, str]) -> None:
    """Give each argument that the configuration leaves unset the value of its variable, if that has one."""
    for name, variable in names.items():
        if variables.value(variable) and known(config, name) and getattr(config, name) is None:
            setattr(model, name, _value(model, name, variable))


def _value(model: MachineModel, name: str, variable: str) -> Any:
    field, text = fields(model)[name].field, variables.value(variable).lower()
    try:
        if isinstance(field.default, bool):
            return variables.flag(variable)
        if name == "agent" and text not in ("native", "cml"):
            raise ProviderError("It is neither native nor cml.", code="invalid_variable")
        if field.validator:
            field.validator(text)
    except ProviderError as error:
        summary = f"The variable {variable} is not a valid {name}: {error.summary}"
        raise ProviderError(
            summary, error.detail or "Correct it, or unset it.", code="invalid_variable", at=name
        ) from None
    return text
