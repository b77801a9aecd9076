"""What the Azure and GCP fakes share: long-running operations, tokens, permissions and injected faults."""

import collections
import secrets
import threading
import time

from tests.sandbox.ci import Ci
from tests.sandbox.ledger import Ledger
from tests.sandbox.web import Server

BOOTED = "[    0.000000] Linux version 6.8.0\r\n"
CALLER = "caller"
OPERATION_SECONDS = 0.05


class Refusal(Exception):
    def __init__(self, status, code, message):
        self.status, self.code, self.message = status, code, message


class Pending:
    """An operation. It takes effect a moment after it starts, whether or not anyone asks about it."""

    def __init__(self, call, effect):
        self.call, self.effect, self.name = call, effect, f"operation-{secrets.token_hex(8)}"
        self.due, self.done, self.failure = time.monotonic() + OPERATION_SECONDS, False, None


class FakeCloud:
    """A subclass gives `route`, `refuse` and `holds`, and names each call through `perform`.

    A test may set, until `reset`:
    - `permissions`: principal -> the permissions that it has. CALLER has all unless it is listed.
    - `faults`: call -> what happens to its next requests: a Refusal, or "lost" for an answer that never comes.
    - `stalled`: calls whose operations do not end.
    - `full`: zones without capacity.
    - `guest(user_data)`: boots a machine, and returns its console.
    - `token_seconds`: how long a new token is said to last.
    """

    def __init__(self, sandbox):
        self.lock = threading.RLock()
        self.tokens, self.ci, self._ledger = {}, sandbox.get(Ci), sandbox.get(Ledger)
        self.reset()
        self.url = sandbox.enter_context(Server(self.handle)).url

    def reset(self):
        """Forget every object, fault and count."""
        with self.lock:
            self.calls, self.operations, self.objects = collections.Counter(), {}, {}
            self.permissions, self.faults, self.stalled, self.full = {}, {}, set(), set()
            self.guest, self.consoles, self.token_seconds = self.ci.boot, {}, 3599

    def boot(self, name, user_data):
        self.consoles[name] = BOOTED + self.guest(user_data)

    def handle(self, request):
        with self.lock:
            self.advance()
            try:
                return self.route(request)
            except Refusal as refusal:
                return self.refuse(refusal)

    def advance(self):
        with self.lock:
            for operation in list(self.operations.values()):
                if not operation.done and operation.call not in self.stalled and time.monotonic() >= operation.due:
                    operation.done = True
                    try:
                        operation.effect()
                    except Refusal as refusal:
                        operation.failure = refusal

    def settled(self):
        """Whether every operation has ended."""
        with self.lock:
            self.advance()
            return all(operation.done for operation in self.operations.values())

    def begin(self, call, effect):
        operation = Pending(call, effect)
        self.operations[operation.name] = operation
        return operation

    def perform(self, call, answer):
        self.calls[call] += 1
        fault = self.faults[call].pop(0) if self.faults.get(call) else None
        if isinstance(fault, Refusal):
            raise fault
        response = answer()
        return None if fault == "lost" else response

    def issue(self, principal):
        token = f"sandbox-token-{secrets.token_hex(12)}"
        self.tokens[token] = principal
        return {"access_token": token, "expires_in": self.token_seconds, "token_type": "Bearer"}

    def principal(self, request):
        return self.tokens.get((request.headers.get("Authorization") or "").removeprefix("Bearer "))

    def note(self, principal, needed):
        if principal == CALLER:
            self._ledger.note(*needed)

    def lacks(self, principal, needed):
        """The first of the permissions that the principal does not have."""
        self.note(principal, needed)
        granted = self.permissions.get(principal, needed if principal == CALLER else ())
        return next((each for each in needed if each not in granted), None)
