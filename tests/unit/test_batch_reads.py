"""The sharing of describe calls, against a stand-in for the service that a test can hold up."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from resources.clients.aws import batch
from tfplugin import ApiError, NotFoundError, Operation


class Queues:
    def __init__(self, count):
        self.names, self.asked, self.listed = [f"q{i}" for i in range(count)], [], 0
        self.open = threading.Event()
        self.open.set()
        self.readers = batch.BatchReadCache(None)
        self.region, self.ctx = "us-east-1", Operation(threading.Event(), 600)

    def pages(self, operation, key, **asked):
        return self.once(operation, **asked)[key]

    def once(self, operation, jobQueues=None, nextToken=0):
        if jobQueues is None:
            self.listed += 1
            end = nextToken + 100
            return self._answer(self.names[nextToken:end]) | ({"nextToken": end} if end < len(self.names) else {})
        self.asked.append(jobQueues)
        self.open.wait()
        if "bad!" in jobQueues:
            raise ApiError("bad name", api_code="ClientException", status=400)
        return self._answer([name for name in jobQueues if name in self.names])

    def read(self, name):
        return self.readers.find(self, batch.QUEUE, name)["jobQueueName"]

    def read_together(self, names):
        """The first is held up until the others wait behind it."""
        self.open.clear()
        with ThreadPoolExecutor(len(names)) as pool:
            reads = [pool.submit(self.read, names[0])]
            while not self.asked:
                self.open.wait(0.001)
            reads += [pool.submit(self.read, name) for name in names[1:]]
            (reader,) = self.readers._readers.values()
            while len(reader._next.keys) < len(names) - 1:
                self.open.wait(0.001)
            self.open.set()
        return reads

    def _answer(self, names):
        return {"jobQueues": [{"jobQueueName": name, "jobQueueArn": f"arn:{name}"} for name in names]}


def test_a_few_reads_list_nothing():
    service = Queues(500)
    assert [service.read(name) for name in ("q1", "q1", "q400")] == ["q1", "q1", "q400"]
    assert (service.asked, service.listed) == ([["q1"], ["q1"], ["q400"]], 0)


def test_reads_that_arrive_during_a_call_share_the_next():
    service = Queues(5)
    assert [read.result() for read in service.read_together(service.names)] == service.names
    assert service.asked == [["q0"], ["q1", "q2", "q3", "q4"]]


def test_a_refused_name_fails_only_its_own_read():
    _, good, bad = Queues(2).read_together(["q0", "q1", "bad!"])
    assert (good.result(), type(bad.exception())) == ("q1", ApiError)


def test_a_large_refresh_reads_ahead_but_not_a_whole_large_account():
    service = Queues(10_000)
    assert [service.read(name) for name in service.names[:100]] == service.names[:100]
    assert len(service.asked) + service.listed <= 12
    for name in service.names[-100:]:
        service.read(name)
    assert service.listed == batch.MAX_PAGES


def test_what_was_read_ahead_is_used_once_and_not_for_long(monkeypatch):
    service = Queues(50)
    for name in service.names[:20]:
        service.read(name)
    service.names = []
    with pytest.raises(NotFoundError):
        service.read("q19")
    later = batch.time.monotonic() + batch.LISTING_SECONDS
    monkeypatch.setattr(batch.time, "monotonic", lambda: later)
    with pytest.raises(NotFoundError):
        service.read("q30")
