"""Names that the provider makes up from a prefix, so that a replacement can be made before the old object goes."""

import re
import time
from typing import Any

from tfplugin import Context, Plan, known


def generate(ctx: Context[Any], prefix: str) -> str:
    return prefix + time.strftime("%Y%m%d%H%M%S", time.gmtime()) + ctx.idempotency_token[:12]


def is_generated(name: str, prefix: str) -> bool:
    return bool(re.fullmatch(rf"{re.escape(prefix)}\d{{14}}[0-9a-f]{{12}}", name))


def plan_prefix(plan: Plan[Any], field: str, name: str) -> None:
    """An import cannot learn the prefix. So one that the stored `name` has, or none, replaces nothing."""
    if known(plan.new, field):
        plan.requires_replace(field, not name.startswith(getattr(plan.new, field) or ""))
