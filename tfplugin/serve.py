"""Serving a provider to the CLI that started this process."""

from tfplugin.host.server import serve

__all__ = ["serve"]
