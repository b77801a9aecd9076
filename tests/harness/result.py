"""What one command of the CLI reported."""

import json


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

    def _text(self, severity):
        return "\n".join(f"{d['summary']}\n{d['detail']}" for d in self.diagnostics if d["severity"] == severity)

    def __repr__(self):
        return f"exit {self.code}, actions {self.actions}\n{self.errors}\n{self.warnings}"
