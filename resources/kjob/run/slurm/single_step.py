"""Proves that a script can run on several nodes without OpenSSH.

Without OpenSSH, every node runs the script up to its one srun, and starts its own tasks. That means what it means in
Slurm only if repeating the commands changes nothing, and every value that reaches the step is the same on each node.
Whatever this module does not know to be so is an obstacle.
"""

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, Literal, NamedTuple

from resources.kjob.run.slurm import known_commands
from resources.kjob.run.slurm.commands import MAX_DEPTH, SUBSTITUTIONS, Command, ParsedScript

if TYPE_CHECKING:
    from tree_sitter import Node

MAX_NODES_VISITED = 50_000

_OWN_VARIABLES = """
$ ! ? _ BASHPID PPID SRANDOM SECONDS EPOCHSECONDS EPOCHREALTIME PIPESTATUS JOB_COMPLETION_INDEX NVIDIA_VISIBLE_DEVICES
SLURM_TASK_PID SLURM_JOB_START_TIME SLURM_JOB_END_TIME
""".split()  # noqa: SIM905
"""The variables that Bash, Kubernetes or the entrypoint may set differently on each node."""

# These are node types of the grammar.
_SIMPLE = ("command", "declaration_command", "unset_command", "variable_assignment", "variable_assignments")
_SEQUENCES = ("program", "compound_statement", "subshell", "negated_command", "do_group")
_CLAUSES = ("elif_clause", "else_clause", "case_item")
_REDIRECTS = ("file_redirect", "herestring_redirect", "heredoc_redirect")
_HEREDOC_PARTS = ("<<", "<<-", "heredoc_start", "heredoc_body", "heredoc_end", "file_redirect")


class Proof(NamedTuple):
    obstacle: str = ""
    """Why the script needs OpenSSH, as a sentence that names the line. Empty if it does not."""
    unexported: tuple[str, ...] = ()
    """Variables that differ between nodes. The proof holds only if the container does not export them."""
    uses_random_in_subshell: bool = False


def prove(script: ParsedScript, pod_variables: Iterable[str] = ()) -> Proof:
    """Check the script. `pod_variables` are those that the template gives a different value in each Pod."""
    if script.root is None or script.unparsed_lines:
        return Proof("muster cannot read all of the script.")
    prover = _Prover(script, {*_OWN_VARIABLES, *pod_variables})
    try:
        return prover.prove(script.root)
    except _ObstacleError as error:
        return Proof(str(error))


class _ObstacleError(Exception):
    pass


class _Scope(NamedTuple):
    """What holds for the commands of one part of the script."""

    uncertain: bool = False
    """Whether they may run on some nodes and not on others."""
    input: Literal["same", "differs", "file"] = "file"
    """Their standard input. A file counts as differing, except for the step, whose tasks may read any file."""
    captured: bool = False
    in_loop: bool = False
    in_subshell: bool = False
    depth: int = 0


class _Prover:
    """Walks the syntax tree. A method that returns a bool says whether its part's output or status may differ."""

    def __init__(self, script: ParsedScript, differing: set[str]) -> None:
        self._script, self._differing = script, differing
        self._assigned: dict[str, Node] = {}
        """The variables that the script gives a differing value, and where."""
        self._exported: set[str] = set()
        self._functions: dict[str, Node] = {}
        self._exports_all = self._random_in_subshell = self._stepped = False
        self._visited = 0

    def prove(self, root: "Node") -> Proof:
        # A loop can carry a value back to an earlier line, so repeat until no further variable differs.
        known = -1
        while known < len(self._differing):
            known, self._stepped = len(self._differing), False
            self._walk(root, _Scope())
        for name, node in self._assigned.items():
            if self._exports_all or name in self._exported:
                raise self._obstacle(node, f"each node would export its own value of {name}")
        return Proof("", tuple(self._assigned), self._random_in_subshell)

    def _obstacle(self, node: "Node", cause: str) -> _ObstacleError:
        return _ObstacleError(f"Line {self._script.line_at(node.start_byte)}: {cause}.")

    def _walk(self, node: "Node", scope: _Scope) -> bool:
        self._visited += 1
        if self._visited > MAX_NODES_VISITED or scope.depth > MAX_DEPTH:
            raise self._obstacle(node, "the script is too long or too deeply nested to check")
        scope = scope._replace(depth=scope.depth + 1, in_subshell=scope.in_subshell or node.type == "subshell")
        if node.type == "test_command" or self._script.source(node).startswith("(("):
            return self._differs(node, scope) or known_commands.tests_a_file(self._script.source(node).split())
        if node.type in _SIMPLE:
            return self._walk_simple(node, [], scope)
        if node.type in _SEQUENCES:
            return self._walk_all(node.children, scope)
        if node.type in ("list", "while_statement"):
            return self._walk_chain(node, scope._replace(in_loop=scope.in_loop or node.type != "list"))
        if node.type in ("if_statement", "case_statement"):
            return self._walk_branches(node, scope)
        if node.type == "pipeline":
            return self._walk_pipeline(node, scope)
        if node.type == "for_statement":
            return self._walk_for(node, scope)
        if node.type == "redirected_statement" and (body := node.child_by_field_name("body")):
            redirects = [each for each in node.children if each != body]
            if body.type in _SIMPLE:
                return self._walk_simple(body, redirects, scope)
            was_stepped = self._stepped
            differs = self._walk(body, self._read_redirects(redirects, scope))
            self._check_writes(redirects, is_step=self._stepped and not was_stepped and body.type == "pipeline")
            return differs
        if node.type == "function_definition" and not scope.uncertain and len(node.named_children) == 2:
            self._functions[self._script.source(node.named_children[0])] = node.named_children[1]
            return False
        raise self._obstacle(node, "muster cannot tell what this would do on each node")

    def _walk_all(self, nodes: list["Node"], scope: _Scope) -> bool:
        differs = False
        for each in nodes:
            if each.type == "&":
                raise self._obstacle(each, "a command runs in the background")
            if each.is_named and each.type != "comment":
                differs |= self._walk(each, scope)
        return differs

    def _walk_chain(self, node: "Node", scope: _Scope) -> bool:
        """Walk commands each of which decides whether the later ones run, as with && or while."""
        differs = False
        for each in node.children:
            differs |= self._walk_all([each], scope._replace(uncertain=scope.uncertain or differs))
        return differs

    def _walk_branches(self, node: "Node", scope: _Scope) -> bool:
        """Walk an `if` or a `case`. Each branch may have a step, since only one of them runs."""
        before = after = self._stepped
        choice_differs = body_differs = False
        clauses = [each for each in node.children if each.type in _CLAUSES]
        for clause in (node, *clauses):
            parts = [each for each in clause.children if each.type not in _CLAUSES]
            types = [each.type for each in parts]
            if ";&" in types or ";;&" in types:
                raise self._obstacle(clause, "one branch of the case continues into the next")
            start = next((index for index, each in enumerate(types) if each in ("then", "in", ")")), 0)
            self._stepped = before
            if node.type == "if_statement":
                choice_differs |= self._walk_all(parts[:start], scope)
            else:
                choice_differs |= any([self._differs(each, scope, globs=False) for each in parts[:start]])  # noqa: C419
            before = self._stepped
            scope = scope._replace(uncertain=scope.uncertain or choice_differs)
            body_differs |= self._walk_all(parts[start:], scope)
            after |= self._stepped
        self._stepped = after
        return choice_differs or body_differs

    def _walk_for(self, node: "Node", scope: _Scope) -> bool:
        variable, *words, body = [each for each in node.named_children if each.type != "comment"]
        if differs := any([self._differs(each, scope) for each in words]) or scope.uncertain:  # noqa: C419
            self._assign(self._script.source(variable), node)
        return self._walk(body, scope._replace(uncertain=differs, in_loop=True)) or differs

    def _walk_pipeline(self, node: "Node", scope: _Scope) -> bool:
        was_stepped, differs, scope = self._stepped, False, scope._replace(in_subshell=True)
        for each in [each for each in node.named_children if each.type != "comment"]:
            if self._stepped and not was_stepped:
                if not known_commands.copies_lines(self._script.source(each)):
                    raise self._obstacle(each, "on each node, this would get only a part of srun's output")
            else:
                differs |= self._walk(each, scope)
                scope = scope._replace(input="differs" if differs else "same")
        return differs

    def _walk_simple(self, node: "Node", redirects: list["Node"], scope: _Scope) -> bool:
        """Walk a command with its arguments, or assignments."""
        parts = [node] if node.type == "variable_assignment" else node.children
        redirects = [*redirects, *(each for each in parts if each.type in _REDIRECTS)]
        parts = [each for each in parts if each.type not in _REDIRECTS]
        command, inner = Command(0, ()), self._read_redirects(redirects, scope)
        command.words = [re.sub("[\"']", "", self._script.source(each)) for each in parts]
        if known_commands.loads_software(command.words):
            return self._require_same(node, scope, any(self._names_differ(each) for each in command.words))
        differing = [self._differs(each, scope) for each in parts]
        argv, program = command.argv, command.program
        is_step = program == "srun" and not known_commands.is_srun_hostname(argv)
        self._check_writes(redirects, is_step=is_step)
        if "eval" in command.words[: len(command.words) - len(argv)]:
            raise self._obstacle(node, "muster cannot tell what eval would run")
        if is_step:
            for index in known_commands.log_arguments(argv):
                differing[index - len(argv)] = False
            return self._walk_step(node, argv, scope, any(differing) or inner.input == "differs")
        if not argv or program in known_commands.DECLARES:
            return self._walk_assignments(node, command, differing, scope)
        if program in self._functions:
            self._require_same(node, scope._replace(uncertain=False), any(differing))
            return self._walk(self._functions[program], inner)
        if program in ("read", "mapfile", "readarray"):
            differs = inner.input != "same" or scope.uncertain or any(differing)
            for name in (*filter(str.isidentifier, argv[1:]), "REPLY", "MAPFILE") if differs else ():
                self._assign(name, node)
            return differs
        if program in known_commands.CHANGES_SHELL and not re.fullmatch("exit -?[1-9]", " ".join(argv)):
            self._exports_all |= program == "set" and any(re.match(r"-\w*a|allexport", each) for each in argv)
            return self._require_same(node, scope, any(differing))
        if program == "mkdir" or (program == "touch" and not self._stepped):
            return self._require_same(node, scope._replace(uncertain=False), any(differing))
        if (same := known_commands.prints_the_same(argv, input_differs=inner.input != "same")) is None:
            when = "without waiting for the other nodes' tasks" if self._stepped else "on every node"
            raise self._obstacle(node, f"{argv[0][:80]} would run {when}")
        return any(differing) or not same

    def _walk_step(self, node: "Node", argv: list[str], scope: _Scope, differs: bool) -> bool:
        if self._stepped or scope.in_loop:
            raise self._obstacle(node, "srun runs more than once")
        if scope.captured:
            raise self._obstacle(node, "the script collects srun's output")
        if known_commands.starts_mpi(argv):
            raise self._obstacle(node, "srun starts an MPI program")
        self._require_same(node, scope, differs)
        self._stepped = True
        return True

    def _walk_assignments(self, node: "Node", command: Command, differing: list[bool], scope: _Scope) -> bool:
        options = "".join(each for each in command.words if each.startswith("-"))
        if "n" in options and command.program != "export":
            raise self._obstacle(node, "one variable stands for another")
        for word, differs in zip(command.words, differing, strict=True):
            # Several assignments on one line arrive as one word.
            names = re.findall(r"(?:^|\s)([A-Za-z_]\w*)(?:\[[^]]{0,200}\])?(?:\+?=|$)", word)
            if not names and "$" in word:
                raise self._obstacle(node, "the name of a variable is computed")
            for name in names if word != command.program else ():
                if (command.program == "export" or "x" in options) and not self._stepped:
                    self._exported.add(name)
                if differs or scope.uncertain:
                    self._assign(name, node)
        return any(differing)

    def _assign(self, name: str, node: "Node") -> None:
        """Record that the variable gets a differing value. After the step, that reaches no task."""
        if not self._stepped:
            self._differing.add(name)
            self._assigned.setdefault(name, node)

    def _require_same(self, node: "Node", scope: _Scope, differs: bool) -> bool:
        if differs and not self._stepped:
            raise self._obstacle(node, "this gets a value that may differ between the nodes")
        if scope.uncertain and not self._stepped:
            raise self._obstacle(node, "this may run on some nodes and not on others")
        return False

    def _read_redirects(self, redirects: list["Node"], scope: _Scope) -> _Scope:
        """Return the scope of the command that has these redirects."""
        for each in redirects:
            text, targets = self._script.source(each), each.children_by_field_name("destination")
            is_heredoc = each.type == "heredoc_redirect"
            if len(targets) > 1 or (is_heredoc and any(part.type not in _HEREDOC_PARTS for part in each.children)):
                raise self._obstacle(each, "muster cannot tell where this command ends")
            is_literal = is_heredoc and bool(re.match(r"<<-?\s*['\"\\]", text))
            differs = not is_literal and self._differs(each, scope, globs=False)
            if text.lstrip("0").startswith("<"):
                reads_file = bool(targets) and targets[0].type != "process_substitution"
                scope = scope._replace(input="differs" if differs else "file" if reads_file else "same")
        return scope

    def _check_writes(self, redirects: list["Node"], *, is_step: bool) -> None:
        """Refuse output to a file, except that a step may append to one."""
        for each in [part for outer in redirects for part in (outer, *outer.children) if part.type == "file_redirect"]:
            text = self._script.source(each)
            if re.fullmatch(r"""(?s)0?<[^>&].*|[\d&]?>>?\s*"?(&[\d-]|/dev/(null|stdout|stderr))"?""", text):
                continue
            if not is_step:
                raise self._obstacle(each, "every node would write this file")
            if not re.match(r"[\d&]?>>", text):
                raise self._obstacle(each, "each node would empty this file, unless you append to it with >>")

    def _differs(self, word: "Node", scope: _Scope, *, globs: bool = True) -> bool:
        """Return whether the word may differ between nodes, and walk the commands that it substitutes."""
        differs, parts, position, pending = False, [], word.start_byte, [word]
        while pending:
            node = pending.pop()
            if node.type in SUBSTITUTIONS:
                inner = scope._replace(captured=True, in_subshell=True)
                is_same = known_commands.counts_gpus(self._script.source(node))
                differs |= not is_same and self._walk_all(node.children, inner)
            elif node.type not in ("raw_string", "comment"):
                pending += reversed(node.children)
                continue
            parts.append(self._script.text[position : node.start_byte])
            position = node.end_byte
        text = re.sub(r"(?s)\\.", "", "".join([*parts, self._script.text[position : word.end_byte]]))
        if re.search(r"\bRANDOM\b", text):
            self._require_same(word, scope, differs=False)  # the nodes must draw equally often
            self._random_in_subshell |= scope.in_subshell
        is_plain = word.type not in ("test_command", "compound_statement", "variable_assignment") or "=(" in text
        unquoted = re.sub(r"""\$\{[^}]{0,200}\}|\$\(\(.{0,200}?\)\)|\$[*?]|"[^"]*\"""", "", text, flags=re.DOTALL)
        differs |= self._names_differ(text) or (globs and is_plain and bool(re.search(r"[*?]|/\S{0,200}\[", unquoted)))
        if (differs or scope.uncertain) and _may_assign(text):
            for name in re.findall(r"[A-Za-z_]\w*", text):  # the expansion assigns to one of these
                self._assign(name, word)
        return differs

    def _names_differ(self, text: str) -> bool:
        """Return whether the text expands a variable that differs. In arithmetic, a name needs no $."""
        pattern = r"(\w+)" if re.search(r"\(\(|\[|\$\{\w+:", text) else r"\$\{?#?(\w+)"
        return not self._differing.isdisjoint(re.findall(pattern, text) + re.findall(r"\$\{?([$!?])", text))


def _may_assign(text: str) -> bool:
    """Return whether expanding the text may assign to a variable, as `${a:=b}` and `((a++))` do."""
    return bool(re.search(r"\$\{\w+:?=", text) or re.search(r"[^=!<>]=[^=]|\+\+|--", text.partition("((")[2]))
