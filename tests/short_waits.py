"""What spares a provider that runs from source most of its waiting."""

import functools

from tfplugin import testing


def shorten_waits(time_scale, *, serves_many):
    """A process that serves many commands parses each of botocore's models once."""
    testing.shorten_waits(time_scale)
    if serves_many:
        from botocore.loaders import JSONFileLoader

        JSONFileLoader.load_file = staticmethod(functools.cache(JSONFileLoader().load_file))
