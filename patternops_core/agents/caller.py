"""Calls one agent's function, whatever that does, and makes messages of what it returns."""

import inspect
import threading
import traceback
from collections.abc import Callable, Iterable
from concurrent.futures import Future, wait
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from patternops_core.contracts.agents import PLATFORM, AgentContext, AgentMessage, Event, Finding, message_id
from patternops_core.contracts.errors import StageError, TerminalError, TransientError
from patternops_core.definition.profile import Agent
from patternops_core.definition.scalars import parse_duration
from patternops_core.echo import profiles
from patternops_core.registry.stages import StageFunction, load_stage, read_options
from patternops_core.runtime.workspace import Workspace

MAX_FINDINGS = 100
MAX_FINDING_BYTES = 65_536
MAX_HUNG_CALLS = 3
FIRST_PAUSE_SECONDS = 0.5

_Result = TypeVar("_Result")


class StuckError(TransientError):
    """Too many calls hang. That is no fault of the message, which is therefore never skipped."""


def load_agent(workspace: Workspace, agent: Agent) -> StageFunction:
    """Load an agent's function, and bind its options."""
    function = load_stage(agent.use, workspace.environment.root)
    if len(inspect.signature(function).parameters) < 2 or inspect.iscoroutinefunction(function):
        raise TerminalError(f"`{agent.use}` must be a plain function of a message and a context")
    options, wrong = read_options(function, workspace.secrets.resolve(agent.with_), fixed=2)
    if wrong:
        raise TerminalError(f"`{agent.use}` cannot start: {'; '.join(wrong.values())}")
    return partial(function, **options)


class Caller:
    def __init__(self, workspace: Workspace, name: str, agent: Agent, stop: threading.Event) -> None:
        self._workspace, self._name, self._agent, self._stop = workspace, name, agent, stop
        self._context = AgentContext(name=name, profiles=lambda *key: profiles.up_to(workspace.state, *key))
        self._function: StageFunction | None = None
        self._hung: list[Future[Any]] = []

    def handle(self, message: AgentMessage) -> list[AgentMessage]:
        """Call the agent, and return its replies. After a StageError the message is still unhandled."""
        if self._function is None:
            self._function = self._in_time(partial(load_agent, self._workspace, self._agent))
        try:
            return self._with_retries(partial(self._replies, self._function, message))
        except StageError as error:
            if self._agent.on_failure == "halt" or isinstance(error, StuckError) or self._stop.is_set():
                raise
            text = f"`{self._name}` failed on the message {message.id}, and went on without it: {error}"
            finding = Finding(
                text=self._redacted(text)[:2000], severity="error", details={"agent": self._name}
            )
            return [self._reply(message, 0, finding, PLATFORM)]

    def _with_retries(self, call: Callable[[], _Result]) -> _Result:
        for retry in range(self._agent.retries):
            try:
                return self._in_time(call)
            except TransientError as error:
                if isinstance(error, StuckError) or self._stop.wait(FIRST_PAUSE_SECONDS * 2**retry):
                    raise
        return self._in_time(call)

    def _in_time(self, call: Callable[[], _Result]) -> _Result:
        """Run a call in a thread, up to the timeout. A thread that is left behind has no way to reply."""
        self._hung = [each for each in self._hung if not each.done()]
        if len(self._hung) >= MAX_HUNG_CALLS:
            raise StuckError(
                f"{len(self._hung)} calls that timed out are still running; it waits for one to end, "
                "or for a restart"
            )
        outcome: Future[_Result] = Future()

        def run() -> None:
            try:
                outcome.set_result(call())
            except StageError as error:
                outcome.set_exception(error)
            except BaseException as error:
                outcome.set_exception(TerminalError(f"it raised {type(error).__name__}"))

        threading.Thread(target=run, name=f"patternops-agent-{self._name}", daemon=True).start()
        seconds = parse_duration(self._agent.timeout).total_seconds()
        if not wait([outcome], seconds).done:
            self._hung.append(outcome)
            raise TransientError(f"it went over its timeout of {self._agent.timeout}")
        return outcome.result()

    def _replies(self, function: StageFunction, message: AgentMessage) -> list[AgentMessage]:
        try:
            with self._workspace.secrets.kept_out_of(self._context.log):
                # A copy, so that a retry does not see what an earlier call did to the rows.
                returned = function(message.model_copy(deep=True), self._context)
                several = isinstance(returned, Iterable) and not isinstance(returned, Finding)
                found = list(islice(returned, MAX_FINDINGS + 1)) if several else [returned]
        except StageError:
            raise
        except BaseException as error:
            raise _shown(error, quoting=isinstance(message.body, Event) and not self._agent.cleared) from None
        found = [each for each in found if each is not None]
        if not all(isinstance(each, Finding) for each in found):
            raise TerminalError("an agent returns nothing, a `Finding`, or several; it gave something else")
        if len(found) > MAX_FINDINGS or any(
            len(each.model_dump_json()) > MAX_FINDING_BYTES for each in found
        ):
            raise TerminalError(
                f"a message may get {MAX_FINDINGS} findings of {MAX_FINDING_BYTES:,} characters; say less"
            )
        return [self._reply(message, index, each, self._name) for index, each in enumerate(found)]

    def _reply(self, message: AgentMessage, index: int, finding: Finding, sender: str) -> AgentMessage:
        text, details = self._redacted(finding.text)[:2000], self._redacted(finding.details)
        return AgentMessage(
            id=message_id("finding", self._name, sender, message.id, index),
            sender=sender,
            pipeline=message.pipeline,
            stage=message.stage,
            run_id=message.run_id,
            body=Finding(text=text, severity=finding.severity, details=details),
            in_reply_to=message.id,
            hops=message.hops + 1,
            # All that it is cleared for, since it may remember earlier messages.
            classes=() if sender == PLATFORM else self._agent.cleared,
        )

    def _redacted(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self._redacted(key): self._redacted(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._redacted(item) for item in value]
        return self._workspace.secrets.redact(value) if isinstance(value, str) else value


def _shown(error: BaseException, *, quoting: bool) -> StageError:
    frames = traceback.extract_tb(error.__traceback__)[1:]
    own = [frame for frame in frames if frame.filename == frames[0].filename]
    where = f" at {Path(own[-1].filename).name}:{own[-1].lineno}" if own else ""
    said = f": {error}" if quoting else " (its message is withheld, since it may quote a row)"
    kind = TransientError if isinstance(error, ConnectionError | TimeoutError) else TerminalError
    return kind(f"it raised {type(error).__name__}{where}{said}")
