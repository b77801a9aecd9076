"""Parses the values of kjob's flags and sbatch's options. Every parser raises only ProviderError."""

import math
import re
from decimal import Decimal
from fractions import Fraction
from typing import NamedTuple

from resources.common.documents import clean
from resources.common.kube import quantity
from tfplugin import ProviderError

MAX_PODS = 10_000
"""The most elements of an array, or nodes of a job."""
MAX_INT32 = 2**31 - 1
MAX_INDEX = 4_000_000
MAX_TASKS_PER_NODE = 10_000
MAX_SCRIPT_BYTES = 512 * 1024
"""Half of what a ConfigMap holds. The generated scripts need room in it too."""
GPU, DEFAULT_GPU = "gpu", "nvidia.com/gpu"

Devices = dict[tuple[str, str], int]
"""Counts, by `GPU` or a Kubernetes resource, and by type if one is named."""

_NUMBER = "([0-9]{1,9})"
_DEVICE = r"(?:gres[:/])?([\w.-]{1,253}(?:/[\w.-]{1,63})?)(?::(?!\d+$)([\w.+-]{1,63}))?(?:[:=](\d{1,9}))?"
_SIGNALS = ("HUP", "INT", "QUIT", "ABRT", "KILL", "ALRM", "TERM", "USR1", "USR2", "URG", "CONT", "XCPU")


class Array(NamedTuple):
    indexes: list[int]
    step: int
    limit: int | None


class Signal(NamedTuple):
    name: str
    seconds: int
    """How long before the time limit the signal is sent."""
    to_script: bool


class Quantity(NamedTuple):
    """Cores or bytes. As text, it is the quantity that the API server would store."""

    value: Fraction
    binary: bool = False

    def __str__(self) -> str:
        return quantity.show(Decimal(f"{math.ceil(self.value * 10**9)}e-9"), binary=self.binary)


def amount(text: str) -> Quantity:
    """Parse a Kubernetes quantity."""
    if not 0 <= (value := quantity.parse(text)) < 2**63:
        raise ProviderError(
            f"{text[:80]!r} is out of range.", "Use zero or more, and less than 8Ei.", code="quantity_out_of_range"
        )
    return Quantity(Fraction(value), quantity.is_binary(text))


def cpus(text: str) -> Quantity:
    if not (found := amount(text)).value:
        raise ProviderError(
            "A task needs more than 0 CPUs.", 'Use a number above zero, such as "4" or "500m".', code="zero_cpus"
        )
    return found


def mebibytes(text: str) -> int:
    """Parse a size into MiB. Slurm's units are binary, and a bare number is MiB."""
    found = re.fullmatch(r"([0-9]{1,15}(?:\.[0-9]{1,9})?) ?(?:([KMGTP])I?B?)?", text.strip().upper())
    if not found:
        raise ProviderError(
            f"{text[:80]!r} is not a size.",
            'Write a size such as "4G", or a number of MiB such as "4000".',
            code="invalid_size",
        )
    return math.ceil(Fraction(found[1]) * (1 << 10 * "KMGTP".index(found[2] or "M")) / 1024)


def gpus(text: str) -> Devices:
    """Parse `[TYPE:]COUNT`, or a Kubernetes resource and a count."""
    items = (each.strip() for each in text.split(","))
    return gres(",".join(each if re.match(r"gpu:|[^:]*/", each) else f"gpu:{each}" for each in items))


def gres(text: str) -> Devices:
    """Parse the value of --gres."""
    found: Devices = {}
    for item in (each.strip() for each in text.split(",")):
        if not (part := re.fullmatch(_DEVICE, item, re.ASCII)):
            hint = f'Write a count, perhaps after a type or a Kubernetes resource: "a100:2", "{DEFAULT_GPU}:2".'
            raise ProviderError(f"{item[:80]!r} is not a number of devices.", hint, code="invalid_gres")
        name, kind, number = part.groups()
        if name.lower() not in ("gpu", "none") and "/" not in name:
            hint = 'Name the Kubernetes resource, in the directive or in the argument gres: "gpu:1,example.com/fpga:1".'
            raise ProviderError(
                f"{name[:80]!r} is a site-specific Slurm resource, which Kubernetes does not have.",
                hint,
                code="site_specific_gres",
            )
        if name.lower() != "none":
            found[name if "/" in name else GPU, kind or ""] = int(number or 1)
    return {key: number for key, number in found.items() if number}


def signal(text: str) -> Signal:
    found = re.fullmatch(r"(?:([BR]{1,2}):)?(?:SIG)?([A-Z0-9]{1,5})(?:@([0-9]{1,5}))?", text.strip().upper())
    if not found or not (found[2] in _SIGNALS or (found[2].isdigit() and 0 < int(found[2]) < 65)):
        raise ProviderError(
            f"{text[:80]!r} is not a signal.", 'Write [B:]NAME[@SECONDS], such as "B:USR1@120".', code="invalid_signal"
        )
    return Signal(found[2].lstrip("0"), int(found[3] or 60), "B" in (found[1] or ""))


def count(text: str) -> int:
    if not re.fullmatch(_NUMBER, text.strip()) or not int(text.strip()):
        raise ProviderError(f"{text[:80]!r} is not a count.", "Use a whole number of at least 1.", code="invalid_count")
    return int(text.strip())


def node_range(text: str) -> tuple[int, int]:
    """Return the least and the greatest count of a range or a list, such as `2-4`, `1,2,4` or `2-8:2`."""
    counts = []
    for item in text.split(","):
        span, has_step, step = item.partition(":")
        low, *high = map(count, span.split("-", 1))
        if high and high[0] < low:
            hint = "Put the smaller number first."
            raise ProviderError(f"The range {item[:80]!r} runs backwards.", hint, code="invalid_range")
        counts += [low, range(low, max([low, *high]) + 1, count(step) if has_step else 1)[-1]]
    return min(counts), max(counts)


def host_count(text: str) -> int:
    """Return the number of hosts in a list such as `gpu[01-04,07],login1`."""
    total = 0
    for host in set(re.findall(r"(?:[^,\s\[]|\[[^\]]*\])+", text)):
        spans = (re.findall(f"{_NUMBER}(?:-{_NUMBER})?", each) for each in re.findall(r"\[([^\]]*)\]", host))
        total += math.prod(sum(abs(int(last or first) - int(first)) + 1 for first, last in each) for each in spans)
    return total


def array(text: str) -> Array:
    form = 'Write indexes and ranges, then perhaps a limit: "0,6,16-32", "1-9:2" or "0-99%4".'
    items, limited, limit = text.strip().removeprefix("[").replace("]", "", 1).partition("%")
    too_many = ProviderError(
        "The array has too many tasks.",
        f"The limit is {MAX_PODS:,}. Give each task more to do.",
        code="array_too_large",
    )
    if items.count(",") >= MAX_PODS:
        raise too_many
    ranges = []
    for item in items.split(","):
        if not (found := re.fullmatch(f"{_NUMBER}(?:-{_NUMBER}(?::{_NUMBER})?)?", item.strip())):
            raise ProviderError(f"{item[:80]!r} is not an array index or range.", form, code="invalid_array")
        first, last, step = int(found[1]), int(found[2] or found[1]), int(found[3] or 1)
        if last < first or not step:
            raise ProviderError(
                f"The range {item.strip()!r} is empty.", "Count upwards, in steps of at least 1.", code="invalid_range"
            )
        ranges.append(range(first, last + 1, step))
    if sum(map(len, ranges)) > MAX_PODS:
        raise too_many
    indexes = sorted({index for each in ranges for index in each})
    if indexes[-1] > MAX_INDEX:
        raise ProviderError(
            f"The array index {indexes[-1]} is too large.", f"The limit is {MAX_INDEX:,}.", code="array_index_too_large"
        )
    at_once = count(limit) if limited and limit.strip() != "0" else None
    return Array(indexes, ranges[0].step if len(ranges) == 1 else 1, at_once)


def time_limit(text: str) -> int:
    """Parse a time limit into seconds. Zero means no limit."""
    if text.strip().upper() in ("-1", "INFINITE", "UNLIMITED"):
        return 0
    days_alone = re.sub(f"^{_NUMBER}-$", r"\1-0", text.strip())
    found = re.fullmatch(f"(?:{_NUMBER}-)?{_NUMBER}(?::{_NUMBER})?(?::{_NUMBER})?", days_alone)
    if not found:
        hint = 'Write M, M:S, H:M:S, D-H, D-H:M or D-H:M:S, such as "90" or "1:30:00"; or UNLIMITED.'
        raise ProviderError(f"{text[:80]!r} is not a time limit.", hint, code="invalid_time_limit")
    units = (86400, 3600, 60, 1) if found[1] or found[4] else (0, 60, 1, 0)
    if (total := sum(int(part or 0) * unit for part, unit in zip(found.groups(), units, strict=True))) > MAX_INT32:
        raise ProviderError(
            f"The time limit {text.strip()!r} is too long.", "Use UNLIMITED.", code="invalid_time_limit"
        )
    return total


def label_name(text: str) -> str:
    """Validate the name of an object that is also used as the value of a label."""
    if len(text) > 63 or not re.fullmatch(r"[a-z0-9]([a-z0-9.-]*[a-z0-9])?", text):
        hint = "Use one name of up to 63 lower-case letters, digits, hyphens and dots."
        raise ProviderError(f"{text[:80]!r} is not a valid Kubernetes name.", hint, code="invalid_name")
    return text


def queues(text: str) -> dict[str, str]:
    """Parse a list of partitions into a map from each local queue's name to its partition's."""
    names = [each.strip() for each in text.split(",") if each.strip()]
    try:
        return {label_name(name.lower().replace("_", "-")): name for name in names}
    except ProviderError as error:
        raise ProviderError(error.summary, "Set localqueue, which overrides it.", code=error.code) from None


def one_line(text: str) -> str:
    if len(text) > 4096 or re.search(r"[\x00-\x1f]", text):
        raise ProviderError(
            "It is too long, or contains a control character.",
            "Use one line of up to 4,096 characters.",
            code="invalid_line",
        )
    return text


def literal(text: str) -> str:
    """Escape a container's argument or variable, in which Kubernetes would expand `$(NAME)` and `$$`."""
    return text.replace("$", "$$")


def check_script(text: str) -> None:
    """Refuse text that cannot be an sbatch script."""
    if (size := len(text.encode())) > MAX_SCRIPT_BYTES:
        hint = f"The limit is {MAX_SCRIPT_BYTES:,}. Keep data on a volume."
        raise ProviderError(f"The script has {size:,} bytes.", hint, code="script_too_large")
    if "\0" in text:
        raise ProviderError("The script contains a NUL character.", "Save it as UTF-8.", code="script_encoding")
    if not (body := clean(text).strip()):
        raise ProviderError(
            "The script is empty.", "Give its text. To read a file, use file(PATH).", code="empty_script"
        )
    if "\r" in body and "\n" not in body:
        cause = "The script's lines end in a bare carriage return."
        raise ProviderError(cause, "Save it with LF or CRLF line ends.", code="script_line_ends")
    if re.fullmatch(r"[\w./-]+\.(sbatch|slurm)|[\w-]+\.sh", body):
        raise ProviderError("This is a file's name, not a script.", f'Use file("{body[:200]}").', code="script_is_path")
