"""Checks that the local queue and the priority class of a new run exist."""

from resources.clients.kube import LOCAL_QUEUE, PRIORITY_CLASS, Kind, KindNotSupportedError, Kube
from resources.kjob.run.model import KjobRun
from tfplugin import ApiError, ProviderError

MAX_CHOICES = 20


def choose_local_queue(kube: Kube, run: KjobRun, names: list[str]) -> str:
    """Return the first of these local queues that exists."""
    if run.skip_localqueue_validation:
        return names[0]
    alternative = "name another" if run.localqueue else "name another in localqueue, which overrides a partition"
    return _first_existing(kube, LOCAL_QUEUE, run.namespace, names[:MAX_CHOICES], "localqueue", alternative)


def check_priority(kube: Kube, run: KjobRun) -> None:
    if run.priority and not run.skip_priority_validation:
        _first_existing(kube, PRIORITY_CLASS, None, [run.priority], "priority", "name another")


def _first_existing(
    kube: Kube, kind: Kind, namespace: str | None, names: list[str], flag: str, alternative: str
) -> str:
    skip = f"set skip_{flag}_validation = true."
    try:
        found = next((name for name in names if kube.find(kind, namespace, name)), None)
    except KindNotSupportedError:
        cause = f"Cannot use the {kind.name} {names[0]}: Kueue is not installed."
        raise ProviderError(cause, f"Install it, or {skip}", code="kueue_not_installed", at=flag) from None
    except ApiError as error:
        if error.status != 403:
            raise
        raise ProviderError(
            error.summary, f"To launch without this check, {skip}", code="queue_check_denied", at=flag
        ) from None
    if found is None:
        cause = f"There is no {kind.label(namespace, ' or '.join(names))}."
        raise ProviderError(cause, f"Create it, {alternative}, or {skip}", code="missing_kueue_object", at=flag)
    return found
