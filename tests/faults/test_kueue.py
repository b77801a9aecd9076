from tests.faults import Scenario
from tests.harness import hcl
from tests.harness.sites.kubernetes import Queues


def life(kind, content):
    """`content(word)` gives the arguments; the update changes the word, and the label's key."""

    def configuration(word):
        def text(site):
            place = {"namespace": site.name} if kind == "local_queue" else {}
            arguments = {"name": site.name, "labels": {word: "1"}, **place, **content(word)}
            return hcl.resource(f"muster_kueue_{kind}.it", **hcl.literals(arguments))

        return text

    return Scenario(kind, *map(configuration, "ab"), named=True)


QUEUES = [
    life("cluster_queue", lambda word: {"cohort_name": word, "namespace_selector": {}, "wait": False}),
    life("cohort", lambda word: {"parent_name": word}),
    life("local_queue", lambda word: {"cluster_queue": "all", "wait": False}),
    life("resource_flavor", lambda word: {"node_labels": {"gpu": word}}),
    life("workload_priority_class", lambda word: {"value": ord(word)}),
]


def test_queues(matrix):
    matrix(Queues, QUEUES)
