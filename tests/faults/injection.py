"""The faults, and injecting one at a call."""

import collections
import multiprocessing.connection
import threading
import time

from tests.harness.sites import EXPIRED, PAGE, SERVER_ERROR, THROTTLED

LOST, HANG, CTRL_C, GONE = "lost", "hang", "ctrl-c", "gone"
STALE, A_PAGE, THROTTLING, SIGNED_OUT = "stale", "page", "throttling", "signed-out"
OUTDATED = "outdated"
ELSEWHERE, SAME_NAME = "elsewhere", "same-name"

AT_EVERY_CALL = (THROTTLED, SERVER_ERROR, LOST, HANG, EXPIRED, CTRL_C, GONE, A_PAGE, THROTTLING)
UNNOTICED = (THROTTLED, STALE, OUTDATED, A_PAGE, THROTTLING, SIGNED_OUT)
"""The apply that meets one of these must itself succeed."""
SLOW = (HANG, THROTTLING)

LONGEST_HANG = 300
SECONDS = {STALE: 5, OUTDATED: 5, THROTTLING: 35, SIGNED_OUT: 5}
PAGES = 2


class Injection:
    """One command's calls, and the fault at one of them. With no `call`, it only records.

    A write is labelled by its name and count, a read by its name and the last write before it.
    A fault that lasts does so at the service which it first hit.
    """

    def __init__(self, site, call, fault, cli):
        self.calls, self.fired = {}, False
        """Each call's label, and the faults that apply to it."""
        self._site, self._call, self._fault, self._cli = site, call, fault, cli
        self._lock, self._writes, self._last_write = threading.Lock(), collections.Counter(), ""
        self._hit, self._until, self._pages = None, 0.0, PAGES
        self._latest, self._before_write = {}, {}
        """Each read's last answer: so far, and before the last write."""
        self.misled = set()
        """The reads whose last answer was an outdated one."""

    def answer(self, upstream, request, connection):
        fault = self._choose(upstream, request)
        if fault in (THROTTLED, THROTTLING, SERVER_ERROR, EXPIRED):
            return upstream.refuse(THROTTLED if fault == THROTTLING else fault, request)
        if fault == A_PAGE:
            return PAGE
        if fault == STALE and (absent := upstream.absent(request)):
            return absent
        if fault == OUTDATED and (earlier := self._before_write.get(_read(upstream, request))):
            current = upstream.send(request)
            if not current or current.body != earlier.body:  # the write may not concern this read, as for a listing
                self.misled.add(_read(upstream, request))
            return earlier
        if fault == HANG:
            multiprocessing.connection.wait([connection], LONGEST_HANG)  # readable once the client hangs up
            return None
        if fault == CTRL_C:
            self._cli.interrupt()
        if fault == SIGNED_OUT:
            self._site.sign_out(SECONDS[fault])
        response = upstream.send(request)
        if response and response.status < 500 and upstream.name(request) and upstream.reads(request):
            with self._lock:
                self._latest[_read(upstream, request)] = response
                self.misled.discard(_read(upstream, request))
        if fault == GONE:
            self._cli.kill()
        return None if fault == LOST else response

    def _choose(self, upstream, request):
        with self._lock:
            name = upstream.name(request)
            if name is None or not (self.calls or self._cli.is_applying()):
                return None
            label = self._label(name, reads := upstream.reads(request))
            if label not in self.calls:
                self.calls[label] = self._faults(upstream, request, reads)
            if label == self._call and not self.fired:
                self.fired, self._hit = True, upstream
                self._until = time.monotonic() + SECONDS.get(self._fault, 0)
                return self._fault
            return self._fault if upstream is self._hit and self._lasts() else None

    def _lasts(self):
        self._pages -= 1
        if self._fault == A_PAGE:
            return self._pages > 0
        timed = self._fault in (STALE, OUTDATED, THROTTLING)
        return self._fault == EXPIRED or (timed and time.monotonic() < self._until)

    def _faults(self, upstream, request, reads):
        """A read is stale only about what the command has just made, and outdated only if it came before too."""
        waiting = reads and self._last_write
        young = waiting and self._site.step == "create" and upstream.absent(request)
        repeated = waiting and self._site.step != "create" and _read(upstream, request) in self._before_write
        return (*AT_EVERY_CALL, *[SIGNED_OUT] * bool(waiting), *[STALE] * bool(young), *[OUTDATED] * bool(repeated))

    def _label(self, name, reads):
        if reads:
            return f"{name} after {self._last_write}" if self._last_write else name
        self._writes[name] += 1
        self._before_write = dict(self._latest)
        self._last_write = name if self._writes[name] == 1 else f"{name} #{self._writes[name]}"
        return self._last_write


def _read(upstream, request):
    return upstream.url, request.method, request.target, request.body
