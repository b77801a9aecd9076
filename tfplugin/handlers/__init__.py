"""The base classes that handlers subclass, and the `ctx` that each of their methods receives."""
