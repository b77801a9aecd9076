"""Choosing the cases, and running them side by side."""

import collections
import contextlib
import os
import queue
import random
import re
import time
import traceback
from concurrent.futures import ThreadPoolExecutor

from tests.faults.injection import ELSEWHERE, OUTDATED, SAME_NAME, SLOW
from tests.faults.slot import FAILED, MISSED, NAMED, RECOVERED, Slot

SAMPLE_SLOTS, SAMPLE_PER_STEP = 4, 3
TRIES = 3
"""A call that depends on timing may not come in every run."""


class Matrix:
    def __init__(self, sandbox, folder, site, scenarios):
        self._sandbox, self._folder, self._site = sandbox, folder, site
        self._whole = os.environ.get("MUSTER_FAULTS") == "all"
        self._only = os.environ.get("MUSTER_FAULTS_ONLY", "").split("/")
        self._random = random.Random(os.environ.get("MUSTER_FAULTS_SEED", "0"))
        self._steps = [step for each in scenarios for step in each.steps if self._wanted(each.name, step.name)]
        if not self._whole:
            self._steps = [step for step in self._steps if not step.scenario.only]
        self._free = queue.LifoQueue()  # a provider starts on first use, so the warm slots go first
        self.counts, self.failures, self.seconds = collections.Counter(), [], 0.0

    def run(self):
        start, site = time.monotonic(), self._site
        slots = min(site.slots, int(os.environ.get("MUSTER_FAULTS_SLOTS", site.slots if self._whole else SAMPLE_SLOTS)))
        mode = "attached" if os.environ.get("MUSTER_FAULTS_SOURCE") else "attached-binary"
        steps = self._steps if self._whole else self._some(self._steps, -(-site.sample // SAMPLE_PER_STEP))
        with contextlib.ExitStack() as stack:
            for n in range(slots if steps else 0):
                self._free.put(Slot(stack, self._sandbox, site(self._sandbox, n), self._folder / f"slot{n}", mode))
            pool = ThreadPoolExecutor(slots)
            stack.callback(pool.shutdown, cancel_futures=True)
            recorded = zip(steps, pool.map(self._record, steps), strict=True)
            cases = [case for step, clean in recorded if clean for case in self._cases(step, clean)]
            if not self._whole:
                cases = self._some([case for case in cases if case[2] not in SLOW], site.sample)
            cases.sort(key=lambda case: case[2] not in SLOW)  # the longest first
            if not cases and not any(self._only):
                self.failures.append(f"{site.family}: there is no case")
            print(f"\n{site.family}: {len(cases)} cases", flush=True)
            self.counts.update(pool.map(self._case, cases))
        self.seconds = time.monotonic() - start

    def summary(self):
        outcomes = ", ".join(f"{self.counts[each]} {each}" for each in (RECOVERED, NAMED, MISSED, FAILED))
        return f"{self._site.family}: {self.counts.total()} cases, {outcomes}, {self.seconds:.0f} s"

    def _some(self, items, count):
        return self._random.sample(items, min(count, len(items)))

    def _wanted(self, *parts):
        return all(re.search(pattern, part) for pattern, part in zip(self._only, parts, strict=False))

    def _cases(self, step, clean):
        every = [(call, fault) for call, faults in clean.calls.items() for fault in faults]
        if step.before:
            every += [("-", ELSEWHERE), *[("-", SAME_NAME)] * step.scenario.named]
        every = [each for each in every if each[1] != OUTDATED or step.scenario.outdated]
        every = [each for each in every if each[1] in (step.scenario.only or each)]
        return [(step, *each, clean) for each in every if self._wanted(step.scenario.name, step.name, *each)]

    def _record(self, step):
        with self._slot(name := f"{step.scenario.name}/{step.name}/clean") as slot:
            clean = slot.record(step)
            print(f"{name}: {clean}", flush=True)
            return clean
        return None

    def _case(self, case):
        step, call, fault, _ = case
        with self._slot(name := f"{step.scenario.name}/{step.name}/{call}/{fault}") as slot:
            start, tries = time.monotonic(), (slot.run(*case) for _ in range(TRIES))
            outcome = next((each for each in tries if each != MISSED), MISSED)
            assert outcome != MISSED or re.search(self._site.timing, call), "the call was not reached"
            print(f"{name}: {outcome} in {time.monotonic() - start:.0f} s", flush=True)
            return outcome
        return FAILED

    @contextlib.contextmanager
    def _slot(self, name):
        """Swallows a failure of the body, after recording it."""
        slot = self._free.get()
        try:
            yield slot
        except Exception as error:
            cause = str(error) if isinstance(error, AssertionError) and str(error) else traceback.format_exc()
            self.failures.append(failure := "\n".join([f"{name}: FAILED: {cause}", *slot.story]))
            print(failure.replace("\n", "\n    "), flush=True)
            slot.tf.close()
        finally:
            self._free.put(slot)
