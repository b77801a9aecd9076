"""Wraps runc in a user namespace that has only root: every container runs as root, and nothing names another id."""

import itertools
import json
import os
import sys


def as_root(path):
    """The file describes a container, or only a process to start in one."""
    with open(path) as file:
        config = json.load(file)
    config.get("process", config)["user"] = {"uid": 0, "gid": 0}
    for mount in config.get("mounts", ()):
        mount["options"] = [each for each in mount.get("options", ()) if not each.startswith("gid=")]
    with open(path, "w") as file:
        json.dump(config, file)


if __name__ == "__main__":
    command = sys.argv[1:]
    for option, value in itertools.pairwise(command):
        if option in ("--bundle", "--process"):
            as_root(os.path.join(value, "config.json") if option == "--bundle" else value)
    os.execvp(command[0], command)
