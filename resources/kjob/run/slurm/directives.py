"""Reads the #SBATCH directives of a script, as sbatch does."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from resources.common.documents import clean
from resources.kjob.run.slurm import characters, options
from tfplugin import ProviderError, suggest

MAX_DIRECTIVE = 4096
MAX_DIRECTIVES = 1000

_PIECE = re.compile(r"""\\(?P<escaped>.?)|"(?P<double>(?:[^"\\]|\\.)*)"|'(?P<single>(?:[^'\\]|\\.)*\\?)'|(?P<bare>.)""")
_OTHER_SYNTAX = re.compile(r"(#PBS)\s(?:.*\s)?-[dltwJ]|(#BSUB)\s(?:.*\s)?-[nMWx]|(#BB|#DW)\s")
_RESOURCE_WORDS = (
    "gpu|gres|tres|mem|cpu|core|task|node|#slurm|excl|disk|scratch|image|container|volume|uenv|environment"
)
_MAY_BE_EMPTY = ("constraint", "export", "gres", "job-name", "partition")


class LineError(ProviderError):
    """An error that points at a line of the script."""

    def __init__(self, line: int, cause: str, hint: str, *, code: str) -> None:
        super().__init__(f"Line {line}: {cause}", hint, code=code, at="script")
        self.line = line


class Directive(NamedTuple):
    value: str
    line: int


class Header(NamedTuple):
    """The comment lines at the top of a script, where sbatch looks for directives."""

    directives: dict[str, Directive]
    """The directives by the option's long name. If an option is repeated, the last one wins."""
    unknown: dict[str, int]
    """The line of each option that sbatch does not have. These are collected only with `ignore_unknown_flags`."""
    ignored_lines: list[str]
    """An explanation for each line that looks like a directive, but that sbatch would ignore too."""
    lookalike_errors: dict[int, ProviderError]
    """The error for each line that has a look-alike character."""
    other_syntax: dict[int, str]
    """The prefix, such as `#PBS`, of each line that requests resources in another syntax that sbatch reads."""


def read(text: str, ignore_unknown: bool) -> Header:
    """Return the script's directives. A directive starts in the first column and comes before the first command."""
    lines = clean(text).split("\n")
    header, in_header, count = Header({}, {}, [], characters.find_lookalikes(lines), {}), True, 0
    for number, line in enumerate(lines, 1):
        bare = line.strip()
        in_header = in_header and bare[:1] in ("", "#")
        if in_header and re.match(r"#SLURM\s+-", line):
            header.unknown["#SLURM"] = number
        if in_header and (other := _OTHER_SYNTAX.match(line[:MAX_DIRECTIVE])):
            header.other_syntax[number] = other[other.lastindex or 0]
        if bare[:7].upper() != "#SBATCH" or bare[7:8] not in ("", " ", "\t", "-"):
            continue
        if (count := count + 1) > MAX_DIRECTIVES:
            raise LineError(
                number,
                "there are too many directives.",
                f"The limit is {MAX_DIRECTIVES:,}.",
                code="too_many_directives",
            )
        if not in_header:
            header.ignored_lines.append(f"Line {number} comes after the first command.")
        elif not line.startswith("#SBATCH"):
            header.ignored_lines.append(f"Line {number} does not start with #SBATCH in capitals, in the first column.")
        else:
            try:
                _read_line(header, line.removeprefix("#SBATCH"), number, ignore_unknown)
            except ProviderError as error:
                raise header.lookalike_errors.get(number, error) from None
    return header


def _read_line(header: Header, line: str, number: int, ignore_unknown: bool) -> None:
    if len(line) > MAX_DIRECTIVE:
        raise LineError(
            number,
            "the directive is too long.",
            f"The limit is {MAX_DIRECTIVE:,} characters.",
            code="directive_too_long",
        )
    words = list(_split_words(line, number))
    while words:
        word = words.pop(0)
        if word.lower() in ("hetjob", "packjob"):
            raise LineError(
                number,
                "heterogeneous jobs are not supported.",
                "Make each component a separate run.",
                code="heterogeneous_job",
            )
        if not word.startswith("-") or not word.strip("-"):
            raise LineError(
                number,
                f"{word[:80]!r} is not an option.",
                "Put a value that has spaces in quotes.",
                code="invalid_directive",
            )
        if word.startswith("--"):
            given, attached, value = word.partition("=")
        else:
            given, attached, value = word[:2], word[2:], word[2:].removeprefix("=")
        if len(found := options.matching(given, options.SBATCH)) != 1:
            if not ignore_unknown:
                raise unknown_directive_error(given[:80], number)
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
            raise LineError(
                number,
                f"{given} has no value.",
                f"Write --{name}=VALUE, with no space around the =.",
                code="invalid_directive",
            )
        header.directives[name] = Directive(value, number)


def _split_words(line: str, number: int) -> Iterator[str]:
    """Split a directive into words.

    Unlike the shell, sbatch treats a backslash as an escape in both kinds of quotes, and `#` as a comment inside a
    word.
    """
    word: str | None = None
    for piece in _PIECE.finditer(line):
        kind, text = piece.lastgroup, piece[piece.lastgroup or 0]
        if kind == "bare" and text in "'\"":
            raise LineError(number, "a quote is not closed.", "Add the closing quote.", code="invalid_directive")
        if kind == "bare" and text == "#":
            break
        if kind == "bare" and text.isspace():
            yield from () if word is None else (word,)
            word = None
        elif kind != "escaped" or text:
            word = (word or "") + (re.sub(r"\\(.)", r"\1", text) if kind in ("single", "double") else text)
    yield from () if word is None else (word,)


def unknown_directive_error(given: str, number: int) -> ProviderError:
    if given == "#SLURM":
        return LineError(
            number, "#SLURM is an old name for #SBATCH.", "Write #SBATCH instead.", code="unknown_directive"
        )
    if found := [f"--{each.name}" for each in options.matching(given, options.SBATCH)]:
        return LineError(
            number, f"{given} could be {' or '.join(found[:6])}.", "Write it in full.", code="ambiguous_directive"
        )
    if given == "--image":
        return LineError(
            number,
            "Shifter's --image cannot start a container inside a Pod.",
            "Put the image in the template.",
            code="container_unsupported",
        )
    hint = suggest(given, (f"--{name}" for name in options.SBATCH))
    alternative = "" if asks_for_resources(given) else ", or set ignore_unknown_flags = true"
    return LineError(
        number,
        f"unknown directive {given}.",
        f"{hint} Correct or remove it{alternative}.".strip(),
        code="unknown_directive",
    )


def asks_for_resources(unknown_word: str) -> bool:
    """Return whether the name of an unknown option suggests that it requests resources or a container."""
    return bool(re.search(_RESOURCE_WORDS, unknown_word.lower()))
