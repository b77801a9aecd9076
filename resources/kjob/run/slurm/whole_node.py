"""Computes the resource requests of a script that asks for a whole node (--exclusive) or all its memory (--mem=0)."""

import math
import re
from fractions import Fraction

from resources.kjob.run.flags import Flags
from resources.kjob.run.slurm.allocation import Allocation
from resources.kjob.run.values import DEFAULT_GPU, GPU, Quantity, amount
from tfplugin import ProviderError

Quantities = dict[str, Quantity]

_USES_GPUS = r"(?m)^[^#\n]*?(\btorchrun|\bdeepspeed|\bnvidia-smi|\bNCCL_|\bCUDA_|\bSLURM_GPUS|--nv\b)"
_HINT = (
    "Set node_resources to what one node can give a Pod, as in "
    '{ cpu = "94", memory = "1000Gi", "nvidia.com/gpu" = "8" }. Or replace the option by what the job needs.'
)


def from_argument(flags: Flags, allocation: Allocation) -> Quantities:
    """Return the requests for the node that `node_resources` describes. Empty if the script needs no whole node."""
    node = {name: amount(text) for name, text in (flags.node_resources or {}).items()}
    return _take_from_node(node, allocation, "node_resources has") if node and allocation.whole_node_option else {}


def from_template(node: Quantities, flags: Flags, allocation: Allocation) -> Quantities:
    """Return the requests for the node that the template describes. Refuse a template that has only a small default."""
    if not allocation.whole_node_option:
        return {}
    source = f"the template of the profile {flags.profile} requests"
    if "cpu" in node and node["cpu"].value <= 1:
        raise _whole_node_error(allocation, f"{source} only {node['cpu']} CPU, which is not a whole node")
    taken = _take_from_node(node, allocation, source)
    has_gpus = any(node[name].value for name in gpu_names(node))
    if allocation.exclusive and not has_gpus and (gpu_use := re.search(_USES_GPUS, flags.script or "")):
        raise _whole_node_error(allocation, f"{source} no GPU, although the script uses {gpu_use[1]}")
    return taken


def gpu_names(sizes: Quantities) -> list[str]:
    return [name for name in sizes if name.endswith(f"/{GPU}")]


def mebibytes(number: int) -> Quantity:
    return Quantity(Fraction(number << 20), binary=True)


def _take_from_node(node: Quantities, allocation: Allocation, source: str) -> Quantities:
    """Return what the job takes of the node.

    As in Slurm, --exclusive takes every CPU and device. It takes all memory only if the script sets no size.
    """
    for name in (("cpu",) if allocation.exclusive else ()) + (("memory",) if allocation.all_memory else ()):
        if name not in node or not node[name].value:
            raise _whole_node_error(allocation, f"{source} no {name}")
    if not allocation.exclusive:
        return {"memory": node["memory"]}
    gpus, cpus = gpu_names(node), math.ceil(node["cpu"].value)
    capacity = dict.fromkeys(allocation.devices, Quantity(Fraction(0))) | node | {"cpu": Quantity(Fraction(cpus))}
    capacity[GPU] = capacity.get(next(iter(gpus), DEFAULT_GPU), Quantity(Fraction(0)))
    needs = {"cpu": Quantity(allocation.cpus)} | {
        name: Quantity(Fraction(size)) for name, size in allocation.devices.items()
    }
    memory = allocation.memory_for(cpus, sum(int(node[name].value) for name in gpus))
    named = {"memory": mebibytes(memory)} if memory else {}
    scratch = {"ephemeral-storage": mebibytes(allocation.scratch)} if allocation.scratch else {}
    for name, size in (needs | named | scratch).items():
        if name in capacity and capacity[name].value < size.value:
            available = node.get(name, capacity[name])
            raise _whole_node_error(
                allocation, f"the script needs {name} = {size} on each node, while {source} {available}"
            )
    return node | named


def _whole_node_error(allocation: Allocation, cause: str) -> ProviderError:
    request = "a whole node" if allocation.exclusive else "all of a node's memory"
    return allocation.option_error(
        allocation.whole_node_option, f"It asks for {request}, but {cause}.", _HINT, code="whole_node_unavailable"
    )
