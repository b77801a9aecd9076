"""Asserting on an exception by its code and attribute."""

import contextlib

import pytest

from tfplugin import ProviderError, show_path


@contextlib.contextmanager
def raises(code, at=None):
    """As `pytest.raises`, for a ProviderError that has this code and, if given, points at this attribute."""
    with pytest.raises(ProviderError) as caught:
        yield caught
    assert caught.value.code == code, caught.value
    assert at is None or show_path(caught.value.path) == at, caught.value.path
