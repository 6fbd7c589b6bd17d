"""A Rego rule as a policy, evaluated by the `opa` binary or by a server."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from patternops_core.contracts.audit import own_identity
from patternops_core.contracts.errors import (
    GovernanceDenialError,
    TerminalError,
    TransientError,
    classify_os_error,
)
from patternops_core.contracts.governance import CallFacts, Facts
from patternops_core.contracts.provider import Site
from patternops_core.definition.scalars import parse_duration
from patternops_core.providers.opa import responses
from patternops_core.providers.opa.provider import Options
from patternops_core.providers.opa.responses import reasons_in
from patternops_core.providers.opa.server import Server

# Rego can read its process's environment, where the mask key and other secrets may be.
_INHERITED = ("PATH", "HOME", "TMPDIR", "SSL_CERT_FILE", "SSL_CERT_DIR")


class Binary:
    """Runs `opa eval`, which starts no server and checks for no new version."""

    def __init__(self, program: str, files: Path, rule: str, seconds: float) -> None:
        found = shutil.which(program)
        if found is None:
            raise TerminalError(
                f"there is no program `{program}`; install Open Policy Agent on the PATH, or set `binary`"
            )
        if not files.exists():
            raise TerminalError(f"{files} does not exist; fix the policy's `files`")
        self.where = f"in {files}"
        self._seconds = seconds
        # OPA takes a colon in a path for a prefix, so it is started in the folder.
        self._folder, name = (files, ".") if files.is_dir() else (files.parent, files.name)
        self._command = [
            str(Path(found).absolute()),
            "eval",
            "--format=json",
            "--strict-builtin-errors",
            "--stdin-input",
            f"--timeout={seconds:f}s",  # Ends it even if this process is killed.
            "--ignore=.?*",
            f"--data={name}",
            f"data.{rule}",
        ]

    def evaluate(self, facts: str) -> Any:
        try:
            status, body = self._run(facts)
        except OSError as error:
            raise classify_os_error(error, "run OPA") from None
        if status < 0:
            raise TransientError(f"OPA was ended by signal {-status}")
        document = responses.document_in(body)
        if failure := responses.failure_in(document):
            raise failure
        match document:
            case {"result": [{"expressions": [{"value": value}]}]} if status == 0:
                return value
            case {} if status == 0:
                return responses.UNDEFINED
        raise TerminalError(
            f"`opa eval` gave no answer, and the exit status {status}; see that `binary` is OPA 1.0 or later"
        )

    def _run(self, facts: str) -> tuple[int, bytes]:
        with tempfile.TemporaryFile() as given:
            given.write(facts.encode())
            given.seek(0)
            process = subprocess.Popen(
                self._command,
                cwd=self._folder,
                env={name: os.environ[name] for name in _INHERITED if name in os.environ},
                stdin=given,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
            )
        assert process.stdout
        with process, responses.time_limit(self._seconds, process.kill):
            try:
                body = process.stdout.read(responses.LARGEST_ANSWER + 1)
                responses.refuse_oversize(body)
                return process.wait(), body
            finally:
                process.kill()


class OpaPolicy:
    def __init__(self, options: Options, site: Site) -> None:
        self._rule = options.rule
        self._opa = _evaluator(options, site)

    def objections(self, facts: Facts | CallFacts) -> list[str]:
        try:
            return self._reasons(facts)
        except GovernanceDenialError as unclear:
            return [str(unclear)]

    def check(self) -> str:
        """Ask about an empty batch. The answer may be no, but it must be clear."""
        self._reasons(
            Facts(
                identity=own_identity(),
                profile=None,
                production=False,
                pipeline="patternops",
                stage="doctor",
                verb="transform",
                action="write",
                write_mode="replace",
            )
        )
        return f"`{self._rule}` answers {self._opa.where}"

    def _reasons(self, facts: Facts | CallFacts) -> list[str]:
        return reasons_in(self._opa.evaluate(facts.model_dump_json()), self._rule)


def _evaluator(options: Options, site: Site) -> Binary | Server:
    seconds = parse_duration(options.timeout).total_seconds()
    if options.url:
        ca_file = site.folder(options.ca_file) if options.ca_file else None
        return Server(options.url, options.token, ca_file, options.rule, seconds)
    assert options.files
    program = str(site.folder(options.binary)) if "/" in options.binary else options.binary
    return Binary(program, site.folder(options.files), options.rule, seconds)
