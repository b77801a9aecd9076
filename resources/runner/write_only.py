"""Secrets that have a write-only form: `NAME_wo`, with `NAME_wo_version` to plan its change."""

import contextlib
from collections.abc import Iterator
from typing import Any

from resources.runner.model import Shared, if_known, trimmed
from tfplugin import Operation, Plan, ProviderError, fields, known


def secrets(model: Shared) -> list[str]:
    """By their ordinary names."""
    return [name.removesuffix("_wo") for name, each in fields(model).items() if each.field.write_only]


def is_given(config: Shared, name: str) -> bool:
    """In its write-only form. A blank value is none, and an unknown one is taken for one."""
    return not known(config, f"{name}_wo") or bool(trimmed(getattr(config, f"{name}_wo")))


def fill(model: Shared, config: Shared) -> None:
    """Put each write-only value in its ordinary argument, in a model that is never stored."""
    for name in secrets(model):
        if value := trimmed(if_known(config, f"{name}_wo")):
            setattr(model, name, value)


def spare_first_values(plan: Plan[Any]) -> None:
    """A secret or a version that the state lacks replaces nothing, even while it is unknown."""
    for secret in secrets(plan.new):
        for name in (secret, f"{secret}_wo_version"):
            if getattr(plan.old, name) is None:
                plan.requires_replace(name, False)


@contextlib.contextmanager
def pointing(ctx: Operation, config: Shared) -> Iterator[None]:
    """Errors and warnings about a secret point at the form in which it was given."""
    moved: dict[Any, tuple[str]] = {(name,): (f"{name}_wo",) for name in secrets(config) if is_given(config, name)}
    try:
        yield
    except ProviderError as problem:
        problem.path = moved.get(problem.path, problem.path)
        raise
    finally:
        ctx.diagnostics[:] = [each._replace(path=moved.get(each.path, each.path)) for each in ctx.diagnostics]
