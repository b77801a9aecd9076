"""Checks for the permissions that muster needs to notice that a run can never start."""

import math

from resources.clients.kube import POD, WORKLOAD, Kind, KindNotSupportedError, Kube, Object
from resources.kjob.run import status
from resources.kjob.run.labels import QUEUE_LABEL
from resources.kjob.run.model import KjobRun
from tfplugin import ApiError, Context, ProviderError


def require(ctx: Context[KjobRun], kube: Kube, run: KjobRun, root: Object) -> None:
    """Refuse to start a run if the wait for it has no timeout and could not detect that it is stuck."""
    if not run.wait or ctx.verb in ctx.configured_timeouts:
        return
    queued = QUEUE_LABEL in root["metadata"]["labels"] or status.is_suspended(root)
    for kind in (POD, WORKLOAD) if queued else (POD,):
        try:
            kube.list(kind, run.namespace, limit=1)
        except KindNotSupportedError:
            pass
        except ApiError as error:
            if error.status != 403:
                raise
            cause = f"The run was not started, because it could not be watched: {error.api_message}"
            raise ProviderError(cause, hint(ctx, "list", kind), code="watch_denied") from None


def wait_is_unlimited(ctx: Context[KjobRun]) -> bool:
    """Return whether the current wait has no timeout."""
    return math.isinf(ctx.remaining)


def hint(ctx: Context[KjobRun], verb: str, kind: Kind) -> str:
    group = kind.api_version.rpartition("/")[0]
    return (
        f"Without the permission `{verb}` on {kind.plural}{group and '.'}{group}, muster would wait forever for a run "
        f"that can never start. Grant it, limit the wait with `{ctx.verb}` in `timeouts`, or set wait = false."
    )
