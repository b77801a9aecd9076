"""Reading the #SBATCH directives of a script, as sbatch does."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from resources.common.documents import clean
from resources.kjob.run.slurm import characters, options
from tfplugin import ProviderError, suggest

MAX_BYTES = 512 * 1024
"""Half of what a ConfigMap holds. The generated scripts share it."""
MAX_DIRECTIVE = 4096
MAX_DIRECTIVES = 1000

_PIECE = re.compile(r"""\\(?P<escaped>.?)|"(?P<double>(?:[^"\\]|\\.)*)"|'(?P<single>(?:[^'\\]|\\.)*\\?)'|(?P<bare>.)""")
_FOREIGN = re.compile(r"(#PBS)\s(?:.*\s)?-[ltJ]|(#BSUB)\s(?:.*\s)?-[nMWx]|(#BB|#DW)\s")
_RESOURCES = "gpu|gres|tres|mem|cpu|core|task|node|#slurm|excl|disk|scratch|image|container|volume|uenv|environment"
_MAY_BE_EMPTY = ("constraint", "export", "gres", "job-name", "partition")


class Directive(NamedTuple):
    value: str
    line: int


class Header(NamedTuple):
    directives: dict[str, Directive]
    """By the option's long name. The last one wins."""
    unknown: dict[str, int]
    """The line of each word that is no option of sbatch, if those were to be ignored."""
    passed_over: list[str]
    """A sentence for each line that looks like a directive, but is none to sbatch either."""
    garbled: dict[int, ProviderError]
    """By line: a character that only looks like a plain one."""
    foreign: dict[int, str]
    """By line: `#PBS` or the like, where that asks for resources. sbatch reads those too."""


def check_text(text: str) -> None:
    if (size := len(text.encode())) > MAX_BYTES:
        raise ProviderError(f"It has {size:,} bytes.", f"The limit is {MAX_BYTES:,}. Keep data on a volume.")
    if "\0" in text:
        raise ProviderError("It holds a NUL character.", "Save the script as UTF-8.")
    if not (body := clean(text).strip()):
        raise ProviderError("It is empty.", "Give the script's text. To read a file, use file(PATH).")
    if "\r" in body and "\n" not in body:
        raise ProviderError("Its lines end in a bare carriage return.", "Save the script with LF or CRLF line ends.")
    if re.fullmatch(r"[\w./-]+\.(sbatch|slurm)|[\w-]+\.sh", body):
        raise ProviderError("It is a file's name, not a script.", f'Use file("{body[:200]}").')


def read(text: str, ignore_unknown: bool) -> Header:
    """A directive starts in the first column and comes before the first command."""
    lines = clean(text).split("\n")
    header, in_header, count = Header({}, {}, [], characters.problems(lines), {}), True, 0
    for number, line in enumerate(lines, 1):
        bare = line.strip()
        in_header = in_header and bare[:1] in ("", "#")
        if in_header and re.match(r"#SLURM\s+-", line):
            header.unknown["#SLURM"] = number
        if in_header and (other := _FOREIGN.match(line[:MAX_DIRECTIVE])):
            header.foreign[number] = other[other.lastindex or 0]
        if bare[:7].upper() != "#SBATCH" or bare[7:8] not in ("", " ", "\t", "-"):
            continue
        if (count := count + 1) > MAX_DIRECTIVES:
            raise at_line(number, "there are too many directives.", f"The limit is {MAX_DIRECTIVES:,}.")
        if not in_header:
            header.passed_over.append(f"Line {number} comes after the first command.")
        elif not line.startswith("#SBATCH"):
            header.passed_over.append(f"Line {number} does not start with #SBATCH in capitals, in the first column.")
        else:
            try:
                _read_line(header, line.removeprefix("#SBATCH"), number, ignore_unknown)
            except ProviderError as problem:
                raise header.garbled.get(number, problem) from None
    return header


def at_line(number: int, cause: str, hint: str) -> ProviderError:
    return ProviderError(f"Line {number}: {cause}", hint, at="script")


def _read_line(header: Header, line: str, number: int, ignore_unknown: bool) -> None:
    if len(line) > MAX_DIRECTIVE:
        raise at_line(number, "the directive is too long.", f"The limit is {MAX_DIRECTIVE:,} characters.")
    words = list(_words(line, number))
    while words:
        word = words.pop(0)
        if word.lower() in ("hetjob", "packjob"):
            raise at_line(number, "every node of a run is alike.", "Make each part a run of its own.")
        if not word.startswith("-") or not word.strip("-"):
            raise at_line(number, f"{word[:80]!r} is not an option.", "Put a value that has spaces in quotes.")
        if word.startswith("--"):
            given, attached, value = word.partition("=")
        else:
            given, attached, value = word[:2], word[2:], word[2:].removeprefix("=")
        if len(found := options.matching(given, options.SBATCH)) != 1:
            if not ignore_unknown:
                raise unknown(given[:80], number)
            header.unknown[given[:80]] = number
            while words and not words[0].startswith("-"):
                del words[0]
            continue
        name = options.SYNONYMS.get(found[0].name, found[0].name)
        if not found[0].value and attached and not word.startswith("--"):
            words.insert(0, f"-{attached}")
        elif found[0].value == "=" and not attached and words and not words[0].startswith("--"):
            value = words.pop(0)
        if (
            not value
            and found[0].value == "="
            and name in options.HONOURED
            and not (attached and name in _MAY_BE_EMPTY)
        ):
            raise at_line(number, f"{given} has no value.", f"Write --{name}=VALUE, with no space around the =.")
        header.directives[name] = Directive(value, number)


def _words(line: str, number: int) -> Iterator[str]:
    """Unlike the shell, sbatch takes a backslash for an escape in any quotes, and `#` for a comment within a word."""
    word: str | None = None
    for piece in _PIECE.finditer(line):
        kind, text = piece.lastgroup, piece[piece.lastgroup or 0]
        if kind == "bare" and text in "'\"":
            raise at_line(number, "a quotation is not closed.", "Correct the line.")
        if kind == "bare" and text == "#":
            break
        if kind == "bare" and text.isspace():
            yield from () if word is None else (word,)
            word = None
        elif kind != "escaped" or text:
            word = (word or "") + (re.sub(r"\\(.)", r"\1", text) if kind in ("single", "double") else text)
    yield from () if word is None else (word,)


def unknown(given: str, number: int) -> ProviderError:
    if given == "#SLURM":
        return at_line(number, "#SLURM is an old name for #SBATCH.", "Write that.")
    if found := [f"--{each.name}" for each in options.matching(given, options.SBATCH)]:
        return at_line(number, f"{given} could be {' or '.join(found[:6])}.", "Write it in full.")
    if given == "--image":
        return at_line(number, "Shifter's --image cannot start a container here.", "Put the image in the template.")
    hint = suggest(given, (f"--{name}" for name in options.SBATCH))
    way = "" if asks_for_resources(given) else ", or set ignore_unknown_flags = true"
    return at_line(number, f"unknown directive {given}.", f"{hint} Correct or remove it{way}.".strip())


def asks_for_resources(unknown_word: str) -> bool:
    """To judge by its name."""
    return bool(re.search(_RESOURCES, unknown_word.lower()))
