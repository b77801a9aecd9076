"""Renders the script with which an Azure or GCP machine deletes itself."""

import os
import shlex


def render_teardown(cloud: str, **variables: str) -> str:
    """Return the cloud's teardown.sh without its comments, after assignments of the variables that it reads."""
    with open(os.path.join(os.path.dirname(__file__), cloud, "teardown.sh"), encoding="ascii") as script:
        lines = [line for line in script if not line.lstrip().startswith("#")]
    return "".join(f"{name}={shlex.quote(value)}\n" for name, value in variables.items()) + "".join(lines)
