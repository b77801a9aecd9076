"""Checks a user's JSON or YAML document against botocore's model of an AWS API, and normalizes it."""

from typing import Any

from resources.clients.aws.shapes import api_shape
from resources.common.aws.mapping import Json
from resources.common.documents import Bare
from tfplugin import Key, Path, ProviderError, show_path, suggest


def conform(document: Any, service: str, shape: str, *, at: str | Path | None = None) -> Any:
    """Return a parsed document as the API takes it: keys and enums in the right case, and scalars of the right type.

    Parse the document with `bare`, so that strings are sent as they were typed. Nulls are dropped, and anything that
    the API lacks is an error. This imports botocore, so call it while planning a change, and never from a validator.
    """
    try:
        return _conform(api_shape(service, shape), document, ())
    except ProviderError as error:
        if at is None:
            raise
        name = at if isinstance(at, str) else show_path(at)
        raise ProviderError(f"Invalid {name}: {error.summary}", error.detail, code=error.code, at=at) from None


def _conform(shape: Any, value: Any, path: Path) -> Any:
    kind = shape.type_name
    if isinstance(value, Bare):
        value = value.text if kind == "string" else value.value
    if kind == "structure":
        return _conform_structure(shape, _expect(value, dict, "an object", path), path)
    if kind == "map":
        items = _expect(value, dict, "an object", path).items()
        return {str(k): _conform(shape.value, v, (*path, Key(k))) for k, v in items if v is not None}
    if kind == "list":
        items = enumerate(_expect(value, list, "a list", path))
        return [_conform(shape.member, item, (*path, i)) for i, item in items if item is not None]
    if kind == "string":
        return _conform_text(shape, _expect(value, str | int | float, "text", path), path)
    if kind == "boolean":
        spelled = {"true": True, "false": False}.get(value.lower(), value) if isinstance(value, str) else value
        return _expect(spelled, bool, "true or false", path)
    if kind in ("integer", "long"):
        digits = isinstance(value, str) and len(value) < 20 and value.removeprefix("-").isdecimal()
        whole = int(value) if digits or (isinstance(value, float) and value.is_integer()) else value
        return _expect(None if isinstance(whole, bool) else whole, int, "a whole number", path)
    return _expect(value, int | float, "a number", path) if kind in ("float", "double") else value


def _conform_structure(shape: Any, value: dict[Any, Any], path: Path) -> Json:
    spelled = {name.lower(): name for name in shape.members}
    found: Json = {}
    for key, item in value.items():
        if (name := spelled.get(str(key).lower())) is None:
            hint = suggest(str(key), shape.members) or f"Use one of: {', '.join(sorted(shape.members))}."
            raise ProviderError(f'{_describe(path)} has the unknown key "{str(key)[:80]}".', hint, code="unknown_key")
        if name in found:
            summary = f'{_describe(path)} has the key "{name}" twice, in different letter case.'
            raise ProviderError(summary, "Remove one.", code="duplicate_key")
        if item is not None:
            found[name] = _conform(shape.members[name], item, (*path, name))
    if missing := [name for name in shape.required_members if name not in found]:
        raise ProviderError(f'{_describe(path)} lacks the key "{missing[0]}".', "Add it.", code="missing_key")
    return found


def _conform_text(shape: Any, value: str | float, path: Path) -> str:
    text = str(value).lower() if isinstance(value, bool) else str(value)
    if not shape.enum:
        return text
    for choice in shape.enum:
        if choice.lower() == text.lower():
            return str(choice)
    hint = f"Use one of: {', '.join(shape.enum)}. {suggest(text, shape.enum)}"
    raise ProviderError(f"{_describe(path)} cannot be {text[:80]!r}.", hint.strip(), code="invalid_choice")


def _expect(value: Any, kind: Any, form: str, path: Path) -> Any:
    if not isinstance(value, kind):
        raise ProviderError(f"{_describe(path)} is not {form}.", f"Give {form}.", code="wrong_type")
    return value


def _describe(path: Path) -> str:
    return show_path(path) or "The document"
