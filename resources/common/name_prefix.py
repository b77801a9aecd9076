"""Generates a unique name from a `name_prefix`, so that a replacement can be created before the old object is gone."""

import re
import time
from typing import Any

from tfplugin import Context, Plan, known


def generate(ctx: Context[Any], prefix: str) -> str:
    return prefix + time.strftime("%Y%m%d%H%M%S", time.gmtime()) + ctx.idempotency_token[:12]


def is_generated(name: str, prefix: str) -> bool:
    return bool(re.fullmatch(rf"{re.escape(prefix)}\d{{14}}[0-9a-f]{{12}}", name))


def plan_prefix(plan: Plan[Any], field: str, name: str) -> None:
    """Replace the object only if its `name` lacks the configured prefix. An import cannot read the prefix itself."""
    if known(plan.new, field):
        plan.requires_replace(field, not name.startswith(getattr(plan.new, field) or ""))
