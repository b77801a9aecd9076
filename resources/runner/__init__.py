"""The resources `cml_runner` and `machine`. Handlers are named as text, so importing this package loads none."""

RESOURCES: dict[str, str] = {
    "cml_runner": "resources.runner.cml_runner:CmlRunnerResource",
    "machine": "resources.runner.machine:MachineResource",
}
DATA_SOURCES: dict[str, str] = {}
