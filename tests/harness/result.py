"""What one command of the CLI reported."""

import json
import re


def _code(diagnostic):
    """None for the CLI's own diagnostics."""
    return next(reversed(re.findall(r"(?m)^Code: (\w+)$", diagnostic["detail"])), None)


def _points_at(diagnostic, path):
    """The CLI does not report a path, only the line of the configuration that it leads to."""
    name = re.findall(r"[a-z_]\w*", re.sub(r"\[.*?\]", "", path))[-1]
    line = diagnostic.get("snippet", {}).get("code", "")
    return diagnostic["summary"].startswith(f"Invalid {path}:") or re.search(rf'\b{name}"?\s*[=:{{]', line)


class Result:
    def __init__(self, code, stdout, stderr):
        self.code, self.stdout, self.stderr = code, stdout, stderr
        self.events = [json.loads(it) for it in stdout.splitlines() if it.startswith('{"@') and it.endswith("}")]
        self.diagnostics = [event["diagnostic"] for event in self.events if event["type"] == "diagnostic"]
        if stdout.startswith('{\n  "format_version"'):  # validate prints one document
            self.diagnostics = json.loads(stdout).get("diagnostics", [])

    @property
    def errors(self):
        """Every error's summary and detail, as one text."""
        return self._text("error") or (self.stderr if self.code else "")

    @property
    def warnings(self):
        return self._text("warning")

    @property
    def error_codes(self):
        return [_code(each) for each in self._with_severity("error")]

    @property
    def warning_codes(self):
        return [_code(each) for each in self._with_severity("warning")]

    def error(self, code, at=None):
        """Assert that there is an error with this code, at this attribute if one is given. Return its text."""
        return self._require("error", code, at)

    def warning(self, code, at=None):
        return self._require("warning", code, at)

    @property
    def actions(self):
        """Address -> create, update, replace, delete, move or import. Empty when the plan is."""
        found = self._changes("planned_change")
        return {address: action for address, action in found.items() if action not in ("noop", "read")}

    @property
    def snippets(self):
        """The line of the configuration at which each diagnostic points."""
        return [each["snippet"]["code"].strip() for each in self.diagnostics if "snippet" in each]

    @property
    def found(self):
        """What a query listed: each with `address`, `display_name` and `identity`."""
        return [event["list_resource_found"] for event in self.events if event["type"] == "list_resource_found"]

    @property
    def progress(self):
        """What actions have said."""
        return [event["hook"]["message"] for event in self.events if event["type"] == "action_progress"]

    @property
    def drift(self):
        return self._changes("resource_drift")

    def _changes(self, kind):
        changes = [event["change"] for event in self.events if event["type"] == kind]
        return {change["resource"]["addr"]: change["action"] for change in changes}

    def _with_severity(self, severity):
        """A command that has no -json, such as import, prints its diagnostics as text."""
        if self.diagnostics:
            return [each for each in self.diagnostics if each["severity"] == severity]
        printed = re.findall(r"(?ms)^(Error|Warning): (.*?)$(.*?)(?=^Error: |^Warning: |\Z)", self.stdout + self.stderr)
        return [{"summary": summary, "detail": detail} for kind, summary, detail in printed if kind.lower() == severity]

    def _require(self, severity, code, at):
        matching = [it for it in self._with_severity(severity) if _code(it) == code and (not at or _points_at(it, at))]
        assert matching, f"expected the {severity} {code} at {at}, got: {self}"
        return "\n".join(f"{each['summary']}\n{each['detail']}" for each in matching)

    def _text(self, severity):
        return "\n".join(f"{d['summary']}\n{d['detail']}" for d in self.diagnostics if d["severity"] == severity)

    def __repr__(self):
        return f"exit {self.code}, actions {self.actions}\n{self.errors}\n{self.warnings}"
