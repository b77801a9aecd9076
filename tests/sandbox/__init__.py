"""The servers that tests, the demo and `make sandbox` share. All of them listen on loopback only.

A service is a class that takes the Sandbox, starts what it needs, and has an `env` that points a
provider at it. `Sandbox.get` starts each one once.
"""

import contextlib
import shutil
import socket
import subprocess
import tempfile
import threading
import time
from pathlib import Path

from tests.paths import CONDA_BIN, ROOT
from tests.sandbox import loopback


class Sandbox(contextlib.ExitStack):
    def __init__(self):
        super().__init__()
        self.dir = Path(tempfile.mkdtemp(prefix="muster-"))
        self.callback(shutil.rmtree, self.dir, ignore_errors=True)
        self._services, self._processes = {}, {}
        self._starting = threading.RLock()  # fault cases run in threads, and one service gets another

    def get(self, service):
        with self._starting:
            if service not in self._services:
                self._services[service] = service(self)
            return self._services[service]

    def server_env(self):
        env = loopback.environment(self.dir)
        return env | {"PYTHONPATH": str(ROOT), "PATH": f"{CONDA_BIN}:{env['PATH']}", "TMPDIR": str(self.dir)}

    def spawn(self, name, *argv, env=None):
        """Start a program that ends with the sandbox. Its output goes to NAME.log in `dir`."""
        with open(self.dir / f"{name}.log", "w") as log:
            process = subprocess.Popen(
                [str(each) for each in argv],
                env=self.server_env() | (env or {}),
                cwd=self.dir,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        self._processes[name] = process
        self.callback(process.wait)
        self.callback(process.kill)
        return process

    @contextlib.contextmanager
    def briefly(self, name, *argv):
        """The same, for the length of a block."""
        process = self.spawn(name, *argv)
        try:
            yield
        finally:
            del self._processes[name]
            process.kill()

    def wait(self, condition, seconds=180, pause=0.05):
        """Poll until the condition gives something true. Fails at once if a server has exited."""
        deadline = time.monotonic() + seconds
        while not (result := condition()):
            for name, process in self._processes.copy().items():
                if process.poll() is not None:
                    raise RuntimeError(f"{name} exited:\n{(self.dir / f'{name}.log').read_text()[-3000:]}")
            if time.monotonic() > deadline:
                raise TimeoutError(f"still waiting after {seconds} s")
            time.sleep(pause)
        return result

    def wait_for_port(self, port):
        def listening():
            with socket.socket() as probe:
                return probe.connect_ex((loopback.HOST, port)) == 0

        self.wait(listening)
