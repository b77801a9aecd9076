"""Specs and volumes written as YAML or JSON: reading them, checking them and comparing them by meaning."""

import contextlib
import json
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from resources.common.documents import Bare, clean, load_json, load_yaml
from resources.common.kube import quantity
from resources.kjob import defaults
from tfplugin import Path, ProviderError, distinct, show_path


class Dialect(NamedTuple):
    """One sort of document."""

    defaults: defaults.Defaults
    rules: Callable[[Any], None]
    keeps_metadata: bool = False

    def check(self, text: str) -> None:
        document = parse(text)
        self.rules(document)
        for path, value in _fields(document):
            _check_text(path, value)
            nested = path[-1] == "metadata" and len(path) > 1 and isinstance(value, dict)
            if nested and value and not self.keeps_metadata:
                raise ProviderError(
                    f"kjob's CRDs would silently drop {show_path(path)}.",
                    "Remove it. Set labels and annotations on this resource, or on a run for its pods.",
                )

    def same(self, first: str, second: str) -> bool:
        return self._meaning(parse(first)) == self._meaning(parse(second))

    def text(self, live: Any, stored: str | None) -> str:
        """The stored text if it means what the cluster holds. Else that, in the same language."""
        if stored is not None and self._meaning(live) == self._meaning(parse(stored)):
            return stored
        document = defaults.without(self.defaults, live)
        if stored is not None and _is_json(stored):
            return json.dumps(document, separators=(",", ":"), ensure_ascii=False)

        import yaml

        return yaml.safe_dump(document, allow_unicode=True)

    def _meaning(self, document: Any) -> str:
        plain = _plain(document, (), lambda text: quantity.show(quantity.parse(text)))
        return json.dumps(defaults.without(self.defaults, plain), sort_keys=True)


def parse(text: str) -> Any:
    return as_sent(_load_braced(text) if _is_json(text) else load_yaml(text, bare=True))


def as_sent(document: Any) -> Any:
    """The document as the server takes it: no nulls, and quantities as text."""
    return _plain(document, (), _checked)


def job_rules(spec: Any) -> None:
    _top(spec, "Job")
    pod = _pod(spec, ("template", "spec"))
    if (policy := pod.get("restartPolicy")) not in ("Never", "OnFailure"):
        cause = "is missing" if policy is None else f"is {str(policy)[:80]!r}"
        raise ProviderError(f"template.spec.restartPolicy {cause}.", "A Job needs Never or OnFailure, spelt just so.")
    for key in ("parallelism", "completions", "backoffLimit", "activeDeadlineSeconds", "ttlSecondsAfterFinished"):
        if type(count := spec.get(key, 0)) is not int or count < 0:
            raise ProviderError(f"{key} is not a count.", "Use a whole number of at least 0, without quotes.")


def pod_rules(spec: Any) -> None:
    _top(spec, "Pod")
    _pod(spec, ())


def ray_cluster_rules(spec: Any) -> None:
    _top(spec, "RayCluster")
    _ray_cluster(spec, ())


def ray_job_rules(spec: Any) -> None:
    _top(spec, "RayJob")
    if "rayClusterSpec" in spec:
        _ray_cluster(spec, ("rayClusterSpec",))
    if "submitterPodTemplate" in spec:
        _pod(spec, ("submitterPodTemplate", "spec"))


def volume_rules(volumes: Any) -> None:
    if not isinstance(volumes, list) or not volumes:
        raise ProviderError("It is not a list of one or more volumes.", "Write what a Pod has under `volumes`.")
    distinct(_names(volumes, (), "name"), "volume name")


def _top(spec: Any, kind: str) -> None:
    if not isinstance(spec, dict):
        cause = "It is empty." if spec is None else "It is not a mapping of keys to values."
        raise ProviderError(cause, f"Give the text of a {kind}'s spec. To read a file, use file(PATH).")
    foreign = ("apiVersion", "kind", "spec", *(() if kind == "RayJob" else ("metadata",)))  # Ray's is for the job
    if outer := next((key for key in foreign if key in spec), None):
        raise ProviderError(
            f"It has the key {outer}, as a whole manifest does.", f"Give only what a {kind} has under `spec`."
        )


def _ray_cluster(spec: Any, path: Path) -> None:
    _pod(spec, (*path, "headGroupSpec", "template", "spec"))
    if "workerGroupSpecs" in _at(spec, path, dict):
        names = _names(spec, (*path, "workerGroupSpecs"), "groupName")
        distinct(names, "groupName")
        for index in range(len(names)):
            _pod(spec, (*path, "workerGroupSpecs", index, "template", "spec"))


def _pod(document: Any, path: Path) -> Any:
    pod, names = _at(document, path, dict), []
    for key in ("containers", "initContainers"):
        if key == "containers" or key in pod:
            names += _names(document, (*path, key), "name")
            _names(document, (*path, key), "image")
    if not pod["containers"]:
        raise ProviderError(f"{show_path((*path, 'containers'))} is empty.", "Add a container.")
    distinct(names, "container name")
    if "volumes" in pod:
        distinct(_names(document, (*path, "volumes"), "name"), "volume name")
    return pod


def _names(document: Any, path: Path, key: str) -> list[str]:
    return [_at(document, (*path, index, key), str) for index in range(len(_at(document, path, list)))]


def _at(document: Any, path: Path, kind: type) -> Any:
    """The value at a path, which must be there and be of this kind."""
    value = document
    if path:
        holder = _at(document, path[:-1], dict if isinstance(path[-1], str) else list)
        if isinstance(holder, dict) and holder.get(path[-1], "") == "":
            raise ProviderError(f"{show_path(path)} is missing.", "Add it.")
        value = holder[path[-1]]
    if not isinstance(value, kind):
        form = {"dict": "a mapping", "list": "a list", "str": "text"}[kind.__name__]
        raise ProviderError(f"{show_path(path)} is not {form}.", f"Give {form}.")
    return value


def _fields(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    for step, item in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        yield (*path, step), item
        yield from _fields(item, (*path, step))


def _check_text(path: Path, value: Any) -> None:
    """Where YAML's bare numbers and booleans most often slip in."""
    argument = path[-2:-1] in (("command",), ("args",)) and isinstance(path[-1], int)
    variable = path[-3:-2] == ("env",) and path[-1] == "value"
    if (argument or variable or path[-2:-1] in (("nodeSelector",), ("rayStartParams",))) and not isinstance(value, str):
        raise ProviderError(f"{show_path(path)} is not text.", "Put it in quotes.")


def _is_json(text: str) -> bool:
    return clean(text).lstrip().startswith(("{", "["))


def _load_braced(text: str) -> Any:
    """JSON is read without loading the YAML library. But YAML has braces too."""
    try:
        return load_json(text, bare=True)
    except ProviderError:
        with contextlib.suppress(ProviderError):
            return load_yaml(text, bare=True)
        raise


def _checked(text: str) -> str:
    quantity.parse(text)
    return text.strip()


def _is_quantity(path: Path) -> bool:
    return (
        path[-3:-1] in (("resources", "limits"), ("resources", "requests"))
        or path[-2:-1] == ("overhead",)
        or path[-2:] in (("emptyDir", "sizeLimit"), ("resourceFieldRef", "divisor"))
    )


def _plain(value: Any, path: Path, spell: Callable[[str], str]) -> Any:
    if isinstance(value, Bare):
        value = value.text.replace("_", "") if _is_quantity(path) else value.value
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if _is_quantity(path):
        try:
            return spell(str(value))
        except ProviderError as problem:
            raise ProviderError(f"{show_path(path)}: {problem.summary}", problem.detail) from None
    if isinstance(value, dict):
        return {str(k): _plain(item, (*path, str(k)), spell) for k, item in value.items() if item is not None}
    if isinstance(value, list):
        return [_plain(item, (*path, index), spell) for index, item in enumerate(value) if item is not None]
    if not (value is None or isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value))):
        raise ProviderError(f"{show_path(path) or 'It'} is not a value that JSON has.", "Put it in quotes.")
    return value
