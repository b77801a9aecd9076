"""What `make sandbox NODES=real` adds for the user: their images, a shared folder, and the way to registries."""

import sys

from tests.sandbox.ci import Ci
from tests.sandbox.nodes import archives, host
from tests.sandbox.nodes.cluster import RealNodes

EXAMPLES = "examples"
"""In place of a file: the local substitutes for the examples' images."""
CLAIMS = ("shared", "datasets")


class _WithRegistries(RealNodes):
    registries, substitutes = True, False


class _WithExamples(_WithRegistries):
    substitutes = True


def start(sandbox, images, shared):
    files = [each for each in images if each != EXAMPLES]
    try:
        names = [name for each in files for name in archives.read(each)]
    except (OSError, ValueError) as error:
        sys.exit(f"IMAGES: {error}")
    cluster = sandbox.get(_WithExamples if EXAMPLES in images else _WithRegistries)
    for each in files:
        cluster.load(each)
    for claim in CLAIMS:
        cluster.volume("default", claim, shared)
    cluster.expose(sandbox.get(Ci).url)
    cluster.skip_the_front()
    notes = [f"The nodes are real. In the Pods of the profile `shared`, /shared is {shared}", *host.limitations()]
    print(*(f"# {each}" for each in notes + [f"Image: {name}" for name in names]), sep="\n", flush=True)
    return cluster
