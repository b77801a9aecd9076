"""Parses, validates and compares the specs and volumes that users write as YAML or JSON."""

import contextlib
import json
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from resources.common.documents import Bare, clean, load_json, load_yaml
from resources.common.kube import quantity
from resources.kjob import defaults
from tfplugin import Path, ProviderError, distinct, show_path


class DocumentType(NamedTuple):
    """The defaults and the validation rules of one type of document, such as a Job's spec."""

    defaults: defaults.Defaults
    rules: Callable[[Any], None]
    keeps_metadata: bool = False

    def check(self, text: str) -> None:
        document = parse(text)
        self.rules(document)
        for path, value in _walk(document):
            _check_text(path, value)
            nested = path[-1] == "metadata" and len(path) > 1 and isinstance(value, dict)
            if nested and value and not self.keeps_metadata:
                raise ProviderError(
                    f"kjob's CRDs would silently drop {show_path(path)}.",
                    "Remove it. Set labels and annotations on this resource, or on a run for its pods.",
                    code="metadata_dropped",
                )

    def same(self, first: str, second: str) -> bool:
        return self._canonical(parse(first)) == self._canonical(parse(second))

    def flatten(self, live: Any, stored: str | None) -> str:
        """Return the stored text if it is equivalent to the live document, or else the live one in the same format."""
        if stored is not None and self._canonical(live) == self._canonical(parse(stored)):
            return stored
        document = defaults.without(self.defaults, live)
        if stored is not None and _is_json(stored):
            return json.dumps(document, separators=(",", ":"), ensure_ascii=False)

        import yaml

        return yaml.safe_dump(document, allow_unicode=True)

    def _canonical(self, document: Any) -> str:
        plain = _normalize(document, (), lambda text: quantity.show(quantity.parse(text)))
        return json.dumps(defaults.without(self.defaults, plain), sort_keys=True)


def parse(text: str) -> Any:
    return normalize_for_api(_load_braced(text) if _is_json(text) else load_yaml(text, bare=True))


def normalize_for_api(document: Any) -> Any:
    """Return the document as the server takes it: no nulls, and quantities as text."""
    return _normalize(document, (), _validate_quantity)


def job_rules(spec: Any) -> None:
    _check_top_level(spec, "Job")
    pod = _check_pod(spec, ("template", "spec"))
    if (policy := pod.get("restartPolicy")) not in ("Never", "OnFailure"):
        cause = "is missing" if policy is None else f"is {str(policy)[:80]!r}"
        raise ProviderError(
            f"template.spec.restartPolicy {cause}.",
            "A Job needs Never or OnFailure, with exactly that spelling.",
            code="invalid_restart_policy",
        )
    for key in ("parallelism", "completions", "backoffLimit", "activeDeadlineSeconds", "ttlSecondsAfterFinished"):
        if type(count := spec.get(key, 0)) is not int or count < 0:
            raise ProviderError(
                f"{key} is not a count.", "Use a whole number of at least 0, without quotes.", code="invalid_count"
            )


def pod_rules(spec: Any) -> None:
    _check_top_level(spec, "Pod")
    _check_pod(spec, ())


def ray_cluster_rules(spec: Any) -> None:
    _check_top_level(spec, "RayCluster")
    _check_ray_cluster(spec, ())


def ray_job_rules(spec: Any) -> None:
    _check_top_level(spec, "RayJob")
    if "rayClusterSpec" in spec:
        _check_ray_cluster(spec, ("rayClusterSpec",))
    if "submitterPodTemplate" in spec:
        _check_pod(spec, ("submitterPodTemplate", "spec"))


def volume_rules(volumes: Any) -> None:
    if not isinstance(volumes, list) or not volumes:
        raise ProviderError(
            "It is not a list of one or more volumes.", "Write what a Pod has under `volumes`.", code="wrong_type"
        )
    distinct(_require_strings(volumes, (), "name"), "volume name")


def _check_top_level(spec: Any, kind: str) -> None:
    if not isinstance(spec, dict):
        cause = "It is empty." if spec is None else "It is not a mapping of keys to values."
        raise ProviderError(
            cause, f"Give the text of a {kind}'s spec. To read a file, use file(PATH).", code="wrong_type"
        )
    manifest_keys = (
        "apiVersion",
        "kind",
        "spec",
        *(() if kind == "RayJob" else ("metadata",)),
    )  # a RayJob's spec has a `metadata` field
    if outer := next((key for key in manifest_keys if key in spec), None):
        raise ProviderError(
            f"It has the key {outer}, as a whole manifest does.",
            f"Give only what a {kind} has under `spec`.",
            code="whole_manifest",
        )


def _check_ray_cluster(spec: Any, path: Path) -> None:
    _check_pod(spec, (*path, "headGroupSpec", "template", "spec"))
    if "workerGroupSpecs" in _require(spec, path, dict):
        names = _require_strings(spec, (*path, "workerGroupSpecs"), "groupName")
        distinct(names, "groupName")
        for index in range(len(names)):
            _check_pod(spec, (*path, "workerGroupSpecs", index, "template", "spec"))


def _check_pod(document: Any, path: Path) -> Any:
    pod, names = _require(document, path, dict), []
    for key in ("containers", "initContainers"):
        if key == "containers" or key in pod:
            names += _require_strings(document, (*path, key), "name")
            _require_strings(document, (*path, key), "image")
    if not pod["containers"]:
        raise ProviderError(f"{show_path((*path, 'containers'))} is empty.", "Add a container.", code="missing_field")
    distinct(names, "container name")
    if "volumes" in pod:
        distinct(_require_strings(document, (*path, "volumes"), "name"), "volume name")
    return pod


def _require_strings(document: Any, path: Path, key: str) -> list[str]:
    return [_require(document, (*path, index, key), str) for index in range(len(_require(document, path, list)))]


def _require(document: Any, path: Path, kind: type) -> Any:
    """Return the value at a path. Raise an error if it is missing or has another type."""
    value = document
    if path:
        parent = _require(document, path[:-1], dict if isinstance(path[-1], str) else list)
        if isinstance(parent, dict) and parent.get(path[-1], "") == "":
            raise ProviderError(f"{show_path(path)} is missing.", "Add it.", code="missing_field")
        value = parent[path[-1]]
    if not isinstance(value, kind):
        form = {"dict": "a mapping", "list": "a list", "str": "text"}[kind.__name__]
        raise ProviderError(f"{show_path(path)} is not {form}.", f"Give {form}.", code="wrong_type")
    return value


def _walk(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    for step, item in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        yield (*path, step), item
        yield from _walk(item, (*path, step))


def _check_text(path: Path, value: Any) -> None:
    """Refuse an unquoted number or boolean in the string fields where that mistake is most common."""
    argument = path[-2:-1] in (("command",), ("args",)) and isinstance(path[-1], int)
    variable = path[-3:-2] == ("env",) and path[-1] == "value"
    if (argument or variable or path[-2:-1] in (("nodeSelector",), ("rayStartParams",))) and not isinstance(value, str):
        raise ProviderError(f"{show_path(path)} is not text.", "Put it in quotes.", code="unquoted_value")


def _is_json(text: str) -> bool:
    return clean(text).lstrip().startswith(("{", "["))


def _load_braced(text: str) -> Any:
    """Parse text that starts with a bracket: as JSON, which needs no YAML library, or else as YAML's flow style."""
    try:
        return load_json(text, bare=True)
    except ProviderError:
        with contextlib.suppress(ProviderError):
            return load_yaml(text, bare=True)
        raise


def _validate_quantity(text: str) -> str:
    quantity.parse(text)
    return text.strip()


def _is_quantity(path: Path) -> bool:
    return (
        path[-3:-1] in (("resources", "limits"), ("resources", "requests"))
        or path[-2:-1] == ("overhead",)
        or path[-2:] in (("emptyDir", "sizeLimit"), ("resourceFieldRef", "divisor"))
    )


def _normalize(value: Any, path: Path, format_quantity: Callable[[str], str]) -> Any:
    """Return the value as plain JSON data without nulls, with each quantity formatted by `format_quantity`."""
    if isinstance(value, Bare):
        value = value.text.replace("_", "") if _is_quantity(path) else value.value
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if _is_quantity(path):
        try:
            return format_quantity(str(value))
        except ProviderError as error:
            raise ProviderError(f"{show_path(path)}: {error.summary}", error.detail, code=error.code) from None
    if isinstance(value, dict):
        return {
            str(k): _normalize(item, (*path, str(k)), format_quantity) for k, item in value.items() if item is not None
        }
    if isinstance(value, list):
        return [
            _normalize(item, (*path, index), format_quantity) for index, item in enumerate(value) if item is not None
        ]
    if not (value is None or isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value))):
        raise ProviderError(
            f"{show_path(path) or 'It'} is not a value that JSON has.", "Put it in quotes.", code="unquoted_value"
        )
    return value
