"""Checking that the local queue and the priority class of a new run exist."""

from resources.clients.kube import LOCAL_QUEUE, PRIORITY_CLASS, Kind, Kube, NoSuchKind
from resources.kjob.run.model import KjobRun
from tfplugin import ApiError, ProviderError

MAX_CHOICES = 20


def choose(kube: Kube, run: KjobRun, names: list[str]) -> str:
    if run.skip_localqueue_validation:
        return names[0]
    other = "name another" if run.localqueue else "name another in localqueue, which overrides a partition"
    return _first(kube, LOCAL_QUEUE, run.namespace, names[:MAX_CHOICES], "localqueue", other)


def check_priority(kube: Kube, run: KjobRun) -> None:
    if run.priority and not run.skip_priority_validation:
        _first(kube, PRIORITY_CLASS, None, [run.priority], "priority", "name another")


def _first(kube: Kube, kind: Kind, namespace: str | None, names: list[str], flag: str, other: str) -> str:
    skip = f"set skip_{flag}_validation = true."
    try:
        found = next((name for name in names if kube.find(kind, namespace, name)), None)
    except NoSuchKind:
        cause = f"The cluster has no {kind.name} kind for {names[0]}: Kueue is not installed."
        raise ProviderError(cause, f"Install it, or {skip}", at=flag) from None
    except ApiError as error:
        if error.status != 403:
            raise
        raise ProviderError(error.summary, f"To launch without this check, {skip}", at=flag) from None
    if found is None:
        cause = f"There is no {kind.label(namespace, ' or '.join(names))}."
        raise ProviderError(cause, f"Create it, {other}, or {skip}", at=flag)
    return found
