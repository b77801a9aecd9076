"""One case, from a clean site to the verdict."""

import contextlib
import re
import shutil
import time
from typing import NamedTuple

from tests.faults.injection import CTRL_C, ELSEWHERE, GONE, SAME_NAME, SIGNED_OUT, UNNOTICED, Injection
from tests.harness import Workspace

RECOVERED, NAMED, MISSED, FAILED = "recovered", "named for import", "not reached", "failed"
STOP_SECONDS = 0.3
"""For the CLI's request to stop to reach the provider."""
_APPLYING = re.compile(r'"action":"(create|update|delete|replace)".*"type":"apply_start"')
_IMPORT = re.compile(r'import it with the id "([^"]+)"', re.IGNORECASE)
_LET_GO = "a call has ended after the CLI disconnected"


class Recording(NamedTuple):
    """A step's calls, and what the services have after it."""

    calls: dict
    holdings: object
    history: object


class Slot:
    def __init__(self, stack, sandbox, site, folder, mode):
        self.site = site
        self.tf = Workspace(sandbox, folder, mode=mode, env=site.env() | {"TF_LOG_PROVIDER": "info"})
        self._log = folder / "provider.log"
        stack.callback(self.tf.close)
        self.story = []
        """What the case's commands reported, to explain a failure."""

    def record(self, step):
        empty = self._arrange(step, None)
        injection, result = self._apply_through(step, None, None)
        assert not result.code, result
        assert injection.calls, "no call went through a proxy"
        self.tf.assert_no_changes()
        recording = Recording(injection.calls, self.site.holdings(), self.site.history())
        self._destroy(empty)
        return recording

    def run(self, step, call, fault, clean):
        """Gives RECOVERED, NAMED or MISSED, or raises."""
        empty = self._arrange(step, fault)
        faulted, fired = self._meet(step, call, fault)
        assert not (fault in UNNOTICED and faulted.code), "the faulted apply failed"
        again = self._apply("the next apply")
        if named := fault == GONE and step.name == "create" and _IMPORT.search(again.errors):
            self.tf.import_(next(iter(again.actions)), named[1])
            again = self._apply("the apply after the import")
        assert not again.code, "the clean apply failed"
        if again.actions:  # otherwise its own plan was the empty one
            assert faulted.code or fault in (CTRL_C, SAME_NAME), "the apply succeeded, but the next plan was not empty"
            self.tf.assert_no_changes()
        for found, expected in ((self.site.holdings(), clean.holdings), (self.site.history(), clean.history)):
            assert found == expected, f"the service has {found}, and after a clean run {expected}"
        self._destroy(empty)
        return MISSED if not fired else NAMED if named else RECOVERED

    def is_applying(self):
        return _APPLYING.search(self.tf.printed())

    def interrupt(self):
        self.tf.press_ctrl_c()
        self.tf.sandbox.wait(lambda: "Interrupt received" in self.tf.printed(), seconds=20)
        time.sleep(STOP_SECONDS)

    def kill(self):
        self.tf.kill()
        time.sleep(STOP_SECONDS)

    def _meet(self, step, call, fault):
        """The faulted apply, and whether the fault was reached."""
        if fault == ELSEWHERE:
            return self._from_elsewhere(step), True
        if fault == SAME_NAME:
            return self._beside_another_of_its_name(step), True
        with self._with(self.site.renewing() if fault == SIGNED_OUT else {}):
            injection, faulted = self._apply_through(step, call, fault)
        self.tf.sandbox.wait(lambda: not self.site.signed_out)
        assert not injection.misled, f"the apply believed an outdated read: {injection.misled}"
        return faulted, injection.fired

    def _from_elsewhere(self, step):
        """Where calls name the place that the state records, the apply succeeds."""
        self.tf.write(self._hcl(step, step.after) + "\n")
        with self._with(self.site.elsewhere()):
            for options in ((), ("-refresh=false",)):
                result = self._apply("the apply from elsewhere", *options)
                assert not result.code or "scope_mismatch" in result.error_codes, "another error"
        return result

    def _beside_another_of_its_name(self, step):
        tf, (address,) = self.tf, self.tf.addresses()
        state = tf.dir / "terraform.tfstate"
        self.site.remove(address.partition(".")[0], tf.state(address))
        ours = state.read_text()
        state.unlink()
        tf.apply(replan=False)
        theirs = state.read_text()
        state.write_text(ours)
        tf.write(self._hcl(step, step.after) + "\n")
        faulted, ours = self._apply("the apply beside another object of its name", "-refresh=false"), state.read_text()
        assert "identity_mismatch" in faulted.warning_codes, "no warning"
        state.write_text(theirs)
        tf.assert_no_changes(self._hcl(step, step.before))
        tf.destroy()
        state.write_text(ours)
        tf.write(self._hcl(step, step.after) + "\n")
        return faulted

    @contextlib.contextmanager
    def _with(self, variables):
        before, self.tf.env = self.tf.env, self.tf.env | variables
        try:
            yield
        finally:
            self.tf.env = before

    def _arrange(self, step, fault):
        """Reach the state before the step. Gives the holdings with nothing applied."""
        self.story, self.site.step, self.site.fault = [], step.name, fault
        for path in self.tf.dir.glob("terraform.tfstate*"):
            path.unlink()
        shutil.rmtree(self.tf.dir / ".terraform" / "handover", ignore_errors=True)
        self.site.reset()
        self.site.calls.clear()
        if step.scenario.prepare:
            step.scenario.prepare(self.site)
        empty = self.site.holdings()
        if before := self._hcl(step, step.before):
            self.tf.apply(before, replan=False)
        if step.before and step.scenario.meanwhile:
            step.scenario.meanwhile(self.site)
        return empty

    def _hcl(self, step, configuration):
        return "\n".join(p(self.site) if callable(p) else p for p in (step.scenario.base, configuration)).strip()

    def _apply_through(self, step, call, fault):
        self.tf.write(self._hcl(step, step.after) + "\n")
        injection, ended = Injection(self.site, call, fault, self), self._let_go()
        self.site.intercept = injection.answer
        try:
            result = self._apply("the faulted apply")
            if fault == GONE and injection.fired:
                self.tf.sandbox.wait(lambda: self._let_go() > ended)
            return injection, result
        finally:
            self.site.intercept = None
            self.story.append(f"its calls: {list(injection.calls)}")

    def _let_go(self):
        return self._log.read_text().count(_LET_GO) if self._log.exists() else 0

    def _apply(self, title, *options):
        result = self.tf.run("apply", "-json", "-auto-approve", *options, fails=None)
        self.story.append(f"{title}: {result!r}".strip())
        return result

    def _destroy(self, empty):
        if self.tf.addresses():
            self.tf.destroy()
        left = self.site.holdings()
        assert left == empty, f"after destroy the service holds {left}, and at first {empty}"
