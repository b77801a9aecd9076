"""Parses YAML and JSON arguments within size limits, and compares them by meaning."""

import functools
import json
import re
from typing import Any, NamedTuple

from tfplugin import ProviderError

MAX_CHARACTERS = 1 << 20
MAX_DEPTH = 64
MAX_VALUES = 200_000
"""Counted with every YAML alias expanded."""

_MISTAKES = {
    r"\s*```": "is a Markdown fence. Remove it.",
    r" *\t": "is indented with a tab. Use spaces.",
    r"\s*(-|[^:#]*:)?\xa0": "has a no-break space, as text copied from a web page does. Type a plain space.",
}
"""Mistakes that look right in an editor, and for which YAML's own message names no cause."""


class Bare(NamedTuple):
    """An unquoted number or boolean, with its text. Where a service wants a string, `3.10` must not become 3.1."""

    value: bool | int | float
    text: str


_BARE: dict[str, Any] = {"parse_int": lambda it: Bare(int(it), it), "parse_float": lambda it: Bare(float(it), it)}


def clean(text: str) -> str:
    """Return the text without a byte-order mark, and with Unix line ends."""
    return text.removeprefix("\ufeff").replace("\r\n", "\n")


def load_json(text: str, *, bare: bool = False) -> Any:
    """Parse JSON. With `bare`, each number is a Bare."""
    text = _sized(text)
    depth = 0
    for token in re.finditer(r'"(?:[^"\\]|\\.)*+"?|([][{}])', text, re.DOTALL):
        if token[1] and (depth := depth + (1 if token[1] in "[{" else -1)) > MAX_DEPTH:
            raise _too_deep()
    try:
        return json.loads(text, object_pairs_hook=_distinct, parse_constant=_no_constant, **(_BARE if bare else {}))
    except json.JSONDecodeError as error:
        cause = f"{error.msg} (line {error.lineno}, column {error.colno})"
    except ValueError as error:
        cause = str(error)
    raise ProviderError(f"It is not JSON: {cause}.", "Correct it, or use jsonencode().", code="invalid_json")


def load_yaml(text: str, *, bare: bool = False) -> Any:
    """Parse YAML or JSON. Dates stay strings. With `bare`, keys do too, and each number and boolean is a Bare.

    Errors never quote the document, which may contain secrets.
    """
    import yaml

    text, hint = _sized(text), "Correct it, or use yamlencode()."
    try:
        _check_limits(text)
        return yaml.load(text, _loader(bare))
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        cause = f"{error.problem} (line {mark.line + 1}, column {mark.column + 1})" if mark else str(error.problem)
        hint = (mark and _explain_mistake(text, mark.line)) or hint
    except (yaml.YAMLError, ValueError, LookupError, AttributeError) as error:  # the last three: a bad `!!int x`
        cause = getattr(error, "reason", "a value does not fit its type")
    raise ProviderError(f"It is not YAML or JSON: {cause}.", hint, code="invalid_yaml")


def load_mapping(text: str, *, bare: bool = False) -> dict[str, Any]:
    """Parse a YAML or JSON document whose top level must be a mapping."""
    document = load_yaml(text, bare=bare)
    if not isinstance(document, dict):
        cause = "It is empty." if document is None else "It is not a mapping of keys to values."
        raise ProviderError(cause, "Give the document's text. To read a file, use file(PATH).", code="not_a_mapping")
    return document


def same_yaml(stored: str, other: str) -> bool:
    """Return whether two documents are equal apart from comments, layout and the order of keys."""
    return bool(_typed(load_yaml(stored)) == _typed(load_yaml(other)))


def _typed(value: Any) -> Any:
    """Tag each scalar with whether it is a boolean, since in Python True equals 1."""
    if isinstance(value, dict):
        return {key: _typed(item) for key, item in value.items()}
    return [_typed(item) for item in value] if isinstance(value, list) else (isinstance(value, bool), value)


def _sized(text: str) -> str:
    if len(text) > MAX_CHARACTERS:
        limit = f"The limit is {MAX_CHARACTERS:,}."
        raise ProviderError(f"It has {len(text):,} characters.", limit, code="document_too_large")
    return clean(text)


def _explain_mistake(text: str, index: int) -> str | None:
    """Return the likely cause of an error in this line, or in the one before: the parser may notice it late."""
    near = list(enumerate(text.split("\n")[: index + 1], 1))[-2:]
    found = (
        f"Line {n} {explanation}"
        for n, line in near[::-1]
        for pattern, explanation in _MISTAKES.items()
        if re.match(pattern, line[:200])
    )
    return next(found, None)


def _too_deep() -> ProviderError:
    return ProviderError("It is nested too deeply.", f"The limit is {MAX_DEPTH} levels.", code="document_too_deep")


def _distinct(pairs: list[tuple[Any, Any]]) -> dict[Any, Any]:
    found: dict[Any, Any] = {}
    for key, value in pairs:
        if key in found:
            summary = f"The key {str(key)[:80]!r} appears twice in one mapping."
            raise ProviderError(summary, "Remove one of them.", code="duplicate_key")
        found[key] = value
    return found


def _no_constant(name: str) -> None:
    raise ValueError(f"{name} is not a JSON value")


def _check_limits(text: str) -> None:
    """Check the limits on the parser's events, before any object is built or any alias is expanded."""
    import yaml

    anchors: dict[str | None, tuple[int, int]] = {}  # how many values, how many levels
    opened: list[tuple[str | None, int, int]] = []  # anchor, the count and the deepest level before it
    count = deepest = 0
    for event in yaml.parse(text, yaml.CSafeLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, count, deepest))
            anchors[event.anchor] = (MAX_VALUES + 1, 0)  # an alias inside its own anchor never ends
            count, deepest = count + 1, len(opened)
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before, outer = opened.pop()
            anchors[anchor] = (count - before, deepest - len(opened))
            deepest = max(deepest, outer)
        elif isinstance(event, yaml.ScalarEvent):
            anchors[event.anchor] = (1 + len(event.value) // 64, 0)  # a long text weighs more
            count += anchors[event.anchor][0]
        elif isinstance(event, yaml.AliasEvent):
            values, levels = anchors.get(event.anchor, (1, 0))
            count, deepest = count + values, max(deepest, len(opened) + levels)
        if deepest > MAX_DEPTH:
            raise _too_deep()
        if count > MAX_VALUES:
            limit = f"The limit is {MAX_VALUES:,}, with aliases expanded."
            raise ProviderError("It has too many values.", limit, code="too_many_values")


@functools.cache
def _loader(bare: bool) -> Any:
    import yaml

    class Loader(yaml.CSafeLoader):
        def construct_mapping(self, node: Any, deep: bool = False) -> Any:
            if isinstance(node, yaml.MappingNode):
                _distinct([(key.value, None) for key, _ in node.value if isinstance(key, yaml.ScalarNode)])
                if bare:
                    self.flatten_mapping(node)
                    node.value = [(as_text(key), item) for key, item in node.value]
            return super().construct_mapping(node, deep)

    def as_text(key: Any) -> Any:
        return yaml.ScalarNode("tag:yaml.org,2002:str", key.value) if isinstance(key, yaml.ScalarNode) else key

    def with_text(construct: Any) -> Any:
        return lambda loader, node: Bare(construct(loader, node), node.value)

    loader: Any = Loader
    loader.add_constructor("tag:yaml.org,2002:timestamp", Loader.construct_yaml_str)
    for kind in ("bool", "int", "float") if bare else ():
        loader.add_constructor(f"tag:yaml.org,2002:{kind}", with_text(getattr(Loader, f"construct_yaml_{kind}")))
    return loader
