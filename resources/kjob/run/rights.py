"""The permissions without which a wait for a run might never end."""

import math

from resources.clients.kube import POD, WORKLOAD, Kind, Kube, NoSuchKind, Object
from resources.kjob.run import status
from resources.kjob.run.build import QUEUE_LABEL
from resources.kjob.run.model import KjobRun
from tfplugin import ApiError, Context, ProviderError


def require(ctx: Context[KjobRun], kube: Kube, run: KjobRun, root: Object) -> None:
    """Before a run starts: refuse a wait with no time limit that could not see the run get stuck."""
    if not run.wait or ctx.verb in ctx.configured_timeouts:
        return
    queued = QUEUE_LABEL in root["metadata"]["labels"] or status.is_held(root)
    for kind in (POD, WORKLOAD) if queued else (POD,):
        try:
            kube.list(kind, run.namespace, limit=1)
        except NoSuchKind:
            pass
        except ApiError as error:
            if error.status != 403:
                raise
            cause = f"The run was not started, because it could not be watched: {error.api_message}"
            raise ProviderError(cause, advice(ctx, "list", kind)) from None


def is_unlimited(ctx: Context[KjobRun]) -> bool:
    """Whether a wait with no time limit is under way."""
    return math.isinf(ctx.remaining)


def advice(ctx: Context[KjobRun], verb: str, kind: Kind) -> str:
    group = kind.api_version.rpartition("/")[0]
    return (
        f"Without the permission `{verb}` on {kind.plural}{group and '.'}{group}, a run that can never start would be "
        f"waited for without end. Grant it, limit the wait with `{ctx.verb}` in `timeouts`, or set wait = false."
    )
