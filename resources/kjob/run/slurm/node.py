"""What a script gets that asks for a whole node, or for all of a node's memory. Pure."""

import math
import re
from fractions import Fraction

from resources.kjob.run.flags import Flags
from resources.kjob.run.slurm.allocation import Allocation
from resources.kjob.run.values import DEFAULT_GPU, GPU, Amount, amount
from tfplugin import ProviderError

Sizes = dict[str, Amount]

_USES_GPUS = r"(?m)^[^#\n]*?(\btorchrun|\bdeepspeed|\bnvidia-smi|\bNCCL_|\bCUDA_|\bSLURM_GPUS|--nv\b)"
_DESCRIBE = (
    "Set node_resources to what one node can give a Pod, as in "
    '{ cpu = "94", memory = "1000Gi", "nvidia.com/gpu" = "8" }. Or replace the option by what the job needs.'
)


def from_argument(flags: Flags, asked: Allocation) -> Sizes:
    """The requests that take the node of `node_resources`. Empty if the script asks for no such thing."""
    node = {name: amount(text) for name, text in (flags.node_resources or {}).items()}
    return _take(node, asked, "node_resources has") if node and asked.whole else {}


def from_template(node: Sizes, flags: Flags, asked: Allocation) -> Sizes:
    """The same, if the template's requests can be a node's. Most templates hold only a small default."""
    if not asked.whole:
        return {}
    source = f"the template of the profile {flags.profile} requests"
    if "cpu" in node and node["cpu"].value <= 1:
        raise _unknown(asked, f"{source} only {node['cpu']} CPU, which is not a whole node")
    taken = _take(node, asked, source)
    has_gpus = any(node[name].value for name in gpu_names(node))
    if asked.exclusive and not has_gpus and (sign := re.search(_USES_GPUS, flags.script or "")):
        raise _unknown(asked, f"{source} no GPU, although the script uses {sign[1]}")
    return taken


def gpu_names(sizes: Sizes) -> list[str]:
    return [name for name in sizes if name.endswith(f"/{GPU}")]


def mebibytes(number: int) -> Amount:
    return Amount(Fraction(number << 20), binary=True)


def _take(node: Sizes, asked: Allocation, source: str) -> Sizes:
    """As in Slurm, --exclusive takes every CPU and device, but only the memory that the script names, if it does."""
    for name in ("cpu",) * asked.exclusive + ("memory",) * bool(asked.all_memory):
        if name not in node or not node[name].value:
            raise _unknown(asked, f"{source} no {name}")
    if not asked.exclusive:
        return {"memory": node["memory"]}
    gpus, cpus = gpu_names(node), math.ceil(node["cpu"].value)
    has = dict.fromkeys(asked.devices, Amount(Fraction(0))) | node | {"cpu": Amount(Fraction(cpus))}
    has[GPU] = has.get(next(iter(gpus), DEFAULT_GPU), Amount(Fraction(0)))
    needs = {"cpu": Amount(asked.cpus)} | {name: Amount(Fraction(size)) for name, size in asked.devices.items()}
    memory = asked.memory_for(cpus, sum(int(node[name].value) for name in gpus))
    named = {"memory": mebibytes(memory)} if memory else {}
    scratch = {"ephemeral-storage": mebibytes(asked.scratch)} if asked.scratch else {}
    for name, size in (needs | named | scratch).items():
        if name in has and has[name].value < size.value:
            there = node.get(name, has[name])
            raise _unknown(asked, f"the script needs {name} = {size} on each node, while {source} {there}")
    return node | named


def _unknown(asked: Allocation, cause: str) -> ProviderError:
    wish = "a whole node" if asked.exclusive else "all of a node's memory"
    return asked.blame(asked.whole, f"It asks for {wish}, but {cause}.", _DESCRIBE)
