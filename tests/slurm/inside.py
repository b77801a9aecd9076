"""Runs in the test Slurm's namespaces: starts Slurm, then runs each command that it reads, and writes its result."""

import fcntl
import json
import socket
import struct
import subprocess
import sys
import time

SET_FLAGS, SET_ADDRESS, UP = 0x8914, 0x8916, 0x9


def raise_loopback():
    """With no address but 127.0.0.1, glibc resolves no name."""
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, SET_FLAGS, struct.pack("16sH22x", b"lo", UP))
        address = struct.pack("16sH2x4s16x", b"lo:1", socket.AF_INET, socket.inet_aton("127.0.0.2"))
        fcntl.ioctl(any_socket, SET_ADDRESS, address)


def start(log, *argv):
    with open(f"{log}.log", "w") as file:
        subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=file, stderr=file)


def main(programs, *nodes):
    raise_loopback()
    socket.sethostname("localhost")
    subprocess.run(["mount", "--bind", programs, "/usr/sbin"], check=True)  # where slurmd expects slurmstepd
    subprocess.run(["mount", "--bind", "hosts", "/etc/hosts"], check=True)
    start("slurmctld", "slurmctld", "-D", "-i")
    for node in nodes:
        start(node, "unshare", "--uts", "sh", "-c", f"hostname {node} && exec slurmd -D -N {node}")
    for _ in range(600):
        if b"UP" in subprocess.run(["scontrol", "ping"], capture_output=True).stdout:
            break
        time.sleep(0.1)
    for line in sys.stdin:
        argv, text = json.loads(line)
        done = subprocess.run(argv, input=text.encode(), capture_output=True)
        output = [each.decode(errors="replace") for each in (done.stdout, done.stderr)]
        print(json.dumps([done.returncode, *output]), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
