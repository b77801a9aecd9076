"""`make demo`: the real terraform and the built binary, against the real ParallelCluster API server."""

import shutil
import subprocess

from tests.paths import CONDA_BIN, ROOT
from tests.sandbox import Sandbox, loopback
from tests.sandbox.mirror import BinaryMirror
from tests.sandbox.parallelcluster import ParallelCluster

STEPS = [
    "init",
    "plan -out=create.tfplan",
    "apply create.tfplan",
    "plan -detailed-exitcode",
    "apply -auto-approve -var max_nodes=4",
    "destroy -auto-approve -var max_nodes=4",
]


def main():
    print("Starting the ParallelCluster API server on moto. Nothing reaches AWS.", flush=True)
    with Sandbox() as sandbox:
        folder = shutil.copytree(ROOT / "examples" / "parallelcluster", sandbox.dir / "demo")
        env = loopback.environment(folder) | sandbox.get(ParallelCluster).env | sandbox.get(BinaryMirror).env
        for step in STEPS:
            print(f"\n$ terraform {step}", flush=True)
            if subprocess.run([CONDA_BIN / "terraform", *step.split()], cwd=folder, env=env).returncode:
                raise SystemExit(f"The demo failed at `terraform {step}`.")
    print("\nThe demo is over. `make sandbox` keeps the same servers running for your own files.")


if __name__ == "__main__":
    main()
