"""Validators for Kubernetes' names, labels and annotations."""

import re

from tfplugin import Key, ProviderError

MAX_ANNOTATION_BYTES = 256 << 10

_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_SUBDOMAIN = rf"{_LABEL}(\.{_LABEL})*"
_WORD = r"[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?"
_WORD_FORM = "up to 63 letters, digits, '-', '_' and '.', with a letter or digit at each end"


def dns_label(value: str) -> None:
    if len(value) > 63 or not re.fullmatch(_LABEL, value):
        hint = "Use up to 63 lower-case letters, digits and '-', with a letter or digit at each end."
        raise ProviderError(f"{value[:80]!r} is not a valid name.", hint, code="invalid_name")


def dns_subdomain(value: str) -> None:
    if len(value) > 253 or not re.fullmatch(_SUBDOMAIN, value):
        hint = "Use up to 253 lower-case letters, digits, '-' and '.', with a letter or digit at each end."
        raise ProviderError(f"{value[:80]!r} is not a valid name.", hint, code="invalid_name")


def is_label_value(value: str) -> bool:
    return not value or bool(re.fullmatch(_WORD, value, re.ASCII))


def label_value(value: str) -> None:
    if not is_label_value(value):
        raise ProviderError(f"{value[:80]!r} is not a valid label value.", f"Use {_WORD_FORM}.", code="invalid_label")


def qualified_name(key: str) -> None:
    prefix, slash, name = key.rpartition("/")
    if not re.fullmatch(_WORD, name, re.ASCII) or len(prefix) > 253 or (slash and not re.fullmatch(_SUBDOMAIN, prefix)):
        hint = f"Use {_WORD_FORM}, after an optional prefix such as example.com/."
        raise ProviderError(f"{key[:80]!r} is not a valid key.", hint, code="invalid_key")


def valid_labels(labels: dict[str, str]) -> None:
    for key, value in labels.items():
        try:
            qualified_name(key)
            label_value(value)
        except ProviderError as error:
            raise ProviderError(error.summary, error.detail, code=error.code, at=(Key(key),)) from None


def valid_annotations(annotations: dict[str, str]) -> None:
    for key in annotations:
        qualified_name(key.lower())
    size = sum(len(f"{key}{value}".encode()) for key, value in annotations.items())
    if size > MAX_ANNOTATION_BYTES:
        limit = f"The limit is {MAX_ANNOTATION_BYTES:,}."
        raise ProviderError(f"They have {size:,} bytes.", limit, code="annotations_too_large")
