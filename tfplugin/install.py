"""Placing providers in a filesystem mirror."""

from tfplugin.tools.mirror import install

__all__ = ["install"]
