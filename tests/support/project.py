"""A throwaway project, driven the way a user would drive it."""

import hmac
import json
import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from patternops_core.compiler.project import compile_file
from patternops_core.definition.problems import DefinitionError
from patternops_core.policy.windows import named_window
from patternops_core.runtime.local import new_run_id, run_locally
from patternops_core.runtime.request import RunRequest
from patternops_core.services.data import datasets
from patternops_core.services.project.definitions import open_project
from patternops_core.services.runs.running import past_runs
from tests.support import processes

MASK_KEY = "a-key-for-tests-only-4f1d7c"
REPOSITORY = Path(__file__).parents[2]
COMMAND = str(Path(sys.executable).with_name("patternops"))


def hashed(text, key=MASK_KEY):
    return hmac.new(key.encode(), text.encode(), "sha256").hexdigest()


def eventually(condition, seconds=180):
    """Wait for a real service. The bound only keeps a broken test from hanging."""
    deadline, pause = time.monotonic() + seconds, 0.02
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(pause := min(2 * pause, 0.5))
    return value


class Project:
    def __init__(self, root):
        self.root = root
        self.waits = []
        self.wait = self.waits.append
        root.mkdir(parents=True, exist_ok=True)

    def write(self, name, content):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str) and content.startswith("\n"):
            content = textwrap.dedent(content[1:])
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def pipeline(self, stages, *, name="p", header=""):
        """Write `<name>.yaml`. Without a header, its first stage is on line 3."""
        header = textwrap.dedent(header).strip("\n") + "\n" if header else ""
        body = textwrap.indent(textwrap.dedent(stages).strip("\n"), "  ")
        return self.write(f"{name}.yaml", f"pipeline: {name}\n{header}stages:\n{body}\n")

    def code(self, source, profile=""):
        """Write Python, and register each of its public functions as a `use` stage."""
        source = textwrap.dedent(source)
        self.write("own_stages.py", source.lstrip("\n"))
        names = [line[4:].partition("(")[0] for line in source.splitlines() if line.startswith("def ")]
        entries = "".join(f"  {name}: own_stages:{name}\n" for name in names if name[0] != "_")
        self.write("patternops.yaml", f"stages:\n{entries}{textwrap.dedent(profile)}")

    def plan(self, name="p"):
        return compile_file(self.root / f"{name}.yaml")

    def problems(self, name="p"):
        with pytest.raises(DefinitionError) as caught:
            self.plan(name)
        return [f"{each.line}:{each.column}: {each.message}" for each in caught.value.problems]

    def run(self, name="p", *, run_id=None, window=None, stages=None, force=False, **parameters):
        plan = self.plan(name)
        window = window and named_window(plan.windows, window)
        request = RunRequest(
            run_id=run_id or new_run_id(), window=window, stages=stages, force=force, parameters=parameters
        )
        return run_locally(plan, request, sleep=self.wait)

    def complete(self, name="p", **arguments):
        """Run, and insist that every stage completed."""
        stages = self.run(name, **arguments).stages
        assert {name: each.error for name, each in stages.items() if each.status != "completed"} == {}
        return stages

    def error(self, stage="s", **arguments):
        result = self.run(**arguments).stages[stage]
        assert result.status == "failed"
        return result.error

    def records(self, sql):
        with datasets.query(open_project(self.root, None), sql) as rows:
            return [record for batch in rows.open() for record in batch.to_pylist()]

    def rows(self, sql):
        return [tuple(record.values()) for record in self.records(sql)]

    def column(self, sql):
        return [value for (value,) in self.rows(sql)]

    def history(self, run_id=None):
        return past_runs(self.root, None, 1000, run_id)

    def cli(self, *arguments, status=0, **environment):
        if environment:  # Some of it is read only as a process starts.
            done = subprocess.run(
                [COMMAND, *arguments],
                cwd=self.root,
                env=os.environ | environment,
                capture_output=True,
                text=True,
            )
        else:
            done = processes.command(self.root, *arguments)
        assert "Traceback" not in done.stderr
        assert done.returncode == status, done.stdout + done.stderr
        return done

    def json(self, *arguments, status=0, **environment):
        return json.loads(self.cli(*arguments, "--json", status=status, **environment).stdout)

    def files_holding(self, secrets, inputs=()):
        """The files under the project, other than its inputs, in which any of these can be read."""
        found = []
        for path in self.root.rglob("*"):
            if path.is_file() and path.name not in inputs and path.suffix != ".pyc":
                raw = path.read_bytes()
                if raw.startswith(b"PAR1") and raw.endswith(b"PAR1"):
                    raw += str(pq.ParquetFile(path).read().to_pylist()).encode()
                found += [(str(path), secret) for secret in secrets if secret.encode() in raw]
        return found
