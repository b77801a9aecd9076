"""What spares a provider that runs from source most of its waiting."""

import functools

from tfplugin import testing


def hurry(patience, *, serves_many):
    """A process that serves many commands parses each of botocore's models once."""
    testing.hurry(patience)
    if serves_many:
        from botocore.loaders import JSONFileLoader

        JSONFileLoader.load_file = staticmethod(functools.cache(JSONFileLoader().load_file))
