"""Seeded sets of directives, and the totals that Slurm and muster make of one."""

import math
import random
import re
import shlex

from resources.kjob.run import values
from tests.slurm.real_slurm import DEFAULT_MIB
from tests.unit.kjob_run.support import make

SIZES = ["500", "4096", "1M", "100m", "3000MB", "2G", "4g", "16GB", "5gb", "2048K", "1500k"]
TIMES = ["5", "90", "0:30", "10:01", "1:30:00", "72:00:01", "2-", "1-12:30", "0-0:0:1", "3-00:00:00", "0", "UNLIMITED"]
GPUS = ["1", "2", "4", "a100:1", "v100:2"]
OPTIONS = {  # its chance, spellings and values
    "nodes": (0.5, ["-N", "--nodes"], ["1", "1", "2", "3", "4", "2-2", "1-4", "2-3"]),
    "ntasks": (0.5, ["-n", "--ntasks"], ["1", "2", "3", "4", "6", "8", "12"]),
    "per node": (0.3, ["--ntasks-per-node", "--tasks-per-node", "--tasks", "--ntasks-per-n"], ["1", "2", "3", "4"]),
    "cpus": (0.5, ["-c", "--cpus-per-task", "--cpus-per-t"], ["1", "2", "6"]),
    "mem": (0.3, ["--mem"], SIZES),
    "per cpu": (0.25, ["--mem-per-cpu", "--mem-per-c"], SIZES),
    "per gpu": (0.08, ["--mem-per-gpu"], SIZES),
    "gres": (0.25, ["--gres"], ["gpu", "gpu:0", "none", "gpu:a100", *(f"gpu:{each}" for each in GPUS)]),
    "gpus": (0.15, ["-G", "--gpus"], [*GPUS, "8"]),
    "gpus per node": (0.1, ["--gpus-per-node"], GPUS),
    "gpus per task": (0.15, ["--gpus-per-task"], GPUS[:2] + GPUS[3:]),
    "tasks per gpu": (0.05, ["--ntasks-per-gpu"], ["1", "2"]),
    "cores": (0.04, ["--cores-per-socket"], ["2", "4"]),
    "tmp": (0.1, ["--tmp"], SIZES),
    "time": (0.7, ["-t", "--time"], TIMES),
    "array": (0.15, ["-a", "--array", "--arr"], ["0-3", "1-9:2", "0,6,16-18", "1-20%4", "7"]),
    "name": (0.4, ["-J", "--job-name", "--job"], ["fit", "'a b'", '"it\'s"', "a#b", "'a#b'", "a\\#b", "-x"]),
    "harmless": (0.5, ["--mail-type", "--comment"], ["END"]),
}
CLASHES = {
    "gpus": {"per node"},
    "gpus per node": {"gres"},
    "gpus per task": {"gres", "gpus per node"},
    "tasks per gpu": {"ntasks"},
}
"""Slurm holds such jobs, and could never run many of them."""
SWITCHES = ["--requeue", "--no-requeue", "--exclusive", "--nice", "-sQ", "--get-user-env", "--mail-user="]
NODE = {"cpu": "256", "nvidia.com/gpu": "128"}
"""The totals of a held job leave out the rest of a node that it takes with --exclusive."""


def script(seed):
    dice, words, chosen = random.Random(seed), [], set()
    for option, (chance, spellings, choices) in OPTIONS.items():
        if chosen & CLASHES.get(option, set()):
            continue
        for _ in range((dice.random() < chance) + (dice.random() < chance / 20)):  # the last one wins
            name = dice.choice(spellings)
            chosen.add(option)
            words.append(
                name + dice.choice(["=", "=", " "] if name.startswith("--") else ["", " "]) + dice.choice(choices)
            )
    words += dice.sample(SWITCHES, dice.randrange(2))
    dice.shuffle(words)
    ends = ["\n#SBATCH "] * 6 + [" ", "\n#SBATCH\t", "  # --mem=9G\n\n#SBATCH ", "\n##SBATCH -n 99\n#SBATCH "]
    return "#!/bin/bash\n#SBATCH " + "".join(word + dice.choice(ends) for word in words) + "\ntrue\n#SBATCH -c 99\n"


def slurms(slurm, text):
    """None if sbatch refuses the script. Where no node count is given, a held job has only an estimate."""
    if isinstance(job := slurm.hold(text), str):
        return None
    totals = dict(each.split("=") for each in job["TRES"].split(","))
    each_node = job.get("MinMemoryNode")
    memory = each_node or job.get("MinMemoryCPU")

    def gpus(key):
        return [int(each[-1]) if each[-1].isdigit() else 1 for each in (it.split(":") for it in job[key].split(","))]

    return {
        "name": job["JobName"],
        "tasks": int(job["NumTasks"]),
        "cpus": int(totals["cpu"]),
        "cpus per task": int(job["CPUs/Task"]),
        "nodes": int(job["NumNodes"].partition("-")[0]),
        "estimate": (not re.fullmatch(r"(\d+)-\1", job["NumNodes"]) and job["NumNodes"] != "1") or "TresPerJob" in job,
        "memory": [int(job["MemPerTres"].split(":")[-1]), "gpu"]
        if "MemPerTres" in job
        else [values.mebibytes(memory), "node" if each_node else "cpu"],
        "gpus": {key[7:].lower(): gpus(key) for key in ("TresPerJob", "TresPerNode", "TresPerTask") if key in job},
        "scratch": values.mebibytes(job["MinTmpDiskNode"]),
        "seconds": values.time_limit(job["TimeLimit"]),
        "array": job.get("ArrayTaskId"),
        "exclusive": job["OverSubscribe"] == "NO",
    }


def compare(text, theirs):
    """Our Job against Slurm's totals. Every Pod is as large as the fullest node, so it may have a little more."""
    job, files, *_ = make(script=text, profile="two", node_resources=NODE)
    pod, array = job["spec"]["template"]["spec"], theirs["array"] and values.array(theirs["array"])
    settings = dict(re.findall(r"(?m)^(\w+)=(.*)$", files["data"]["settings.sh"] + files["data"]["job.env"]))
    resources = pod["containers"][0]["resources"]
    sizes = {
        name: values.amount(size).value for name, size in (resources.get("limits", {}) | resources["requests"]).items()
    }
    nodes, tasks = job["spec"]["completions"] // (len(array.indexes) if array else 1), int(settings["job_tasks"])
    most_tasks_on_node, gpus = math.ceil(tasks / nodes), theirs["gpus"]

    assert (tasks, int(settings["time_limit"])) == (theirs["tasks"], theirs["seconds"])
    assert nodes > 1 or pod.get("activeDeadlineSeconds", 0) == theirs["seconds"]
    assert nodes == theirs["nodes"] or (nodes > theirs["nodes"] - 2 and not re.search(r"(-N|--nodes)[ =]?\d\s", text))
    whole = theirs["exclusive"]
    assert sizes["cpu"] == (int(NODE["cpu"]) if whole else theirs["cpus per task"] * most_tasks_on_node)
    assert theirs["cpus"] == theirs["cpus per task"] * tasks or theirs["estimate"]
    shares = {"job": lambda n: math.ceil(n / nodes), "node": lambda n: n, "task": lambda n: n * most_tasks_on_node}
    if whole:
        assert sizes["nvidia.com/gpu"] == int(NODE["nvidia.com/gpu"])
    elif "per-gpu" not in text or gpus:
        assert sizes.get("nvidia.com/gpu", 0) == max([0, *(shares[key](each[-1]) for key, each in gpus.items())])
    size, unit = theirs["memory"]
    if [size, unit] != [DEFAULT_MIB, "cpu"] or "100m" in re.findall(r"mem-per-c\w*[ =](\w+)", text)[-1:]:
        times = {"node": 1, "cpu": sizes["cpu"], "gpu": sizes.get("nvidia.com/gpu")}[unit]
        assert sizes["memory"] == size * times * 2**20
        assert resources["limits"]["memory"] == resources["requests"]["memory"]
    assert sizes.get("ephemeral-storage", 0) == theirs["scratch"] * 2**20
    if array:
        assert settings["array"].strip("'").split() == list(map(str, array.indexes))
        assert job["spec"]["parallelism"] == (nodes if nodes > 1 else min(array.limit or 10**6, len(array.indexes)))
    if theirs["name"] != "sbatch":
        assert shlex.split(settings["SLURM_JOB_NAME"])[0].split()[0] == theirs["name"]
