"""A machine is a folder and an environment of its own, and the processes that were started with them."""

import os
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

from tests.orchestrators.cluster.servers import kill_tree

_INHERITED = (
    "LANG",
    "AWS_EC2_METADATA_DISABLED",
    "DAGSTER_DISABLE_TELEMETRY",
    "DO_NOT_TRACK",
    "SCARF_NO_ANALYTICS",
)


class Machine:
    def __init__(self, folder, variables, zone=None, place=nullcontext):
        self.name, self.folder, self.zone, self.place = folder.name, folder, zone, place
        self.processes = {}
        (folder / "tmp").mkdir(parents=True)
        self.variables = {name: os.environ[name] for name in _INHERITED if name in os.environ} | {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.defpath}",
            "HOME": folder,
            "TMPDIR": folder / "tmp",
            "PATTERNOPS_HOME": folder / "home",
            "PGAPPNAME": self.name,  # So the databases can say who read and who wrote.
            **variables,
        }

    def start(self, name, *command):
        environment = {key: str(value) for key, value in self.variables.items()}
        with self.place(), self.log(name).open("wb") as log:
            self.processes[name] = subprocess.Popen(
                list(map(str, command)),
                cwd=self.folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def run(self, name, *command, status=0):
        self.start(name, *command)
        assert self.processes[name].wait(300) == status, self.log(name).read_text()
        del self.processes[name]
        return self.log(name).read_text()

    def log(self, name):
        return self.folder / f"{name}.log"

    def check_alive(self):
        for name, process in self.processes.items():
            assert not process.poll(), (
                f"{name} has failed on {self.name}:\n{self.log(name).read_text()[-5000:]}"
            )

    def kill(self):
        while self.processes:
            _, process = self.processes.popitem()
            if process.poll() is None:
                kill_tree(process.pid)
                process.wait()
