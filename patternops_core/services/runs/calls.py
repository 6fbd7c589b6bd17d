"""An agent's call of a tool: put to the policy engine, and entered in the audit log before it is acted on."""

import logging
import secrets
from collections.abc import Sequence

from patternops_core.contracts.audit import Act, AuditEvent, own_identity
from patternops_core.contracts.errors import GovernanceDenialError, StageError
from patternops_core.contracts.governance import CallFacts, CallTarget, Safety
from patternops_core.contracts.results import Action, Decision
from patternops_core.definition.problems import printable
from patternops_core.policy.governance import decide_call, is_within
from patternops_core.runtime.workspace import Workspace

log = logging.getLogger("patternops")

_NO_TARGET = CallTarget()


class GovernedCall:
    """The log is kept for good, so a target's pipeline, stage and run must be ones that the project has."""

    def __init__(self, workspace: Workspace, tool: str, safety: Safety, allowed: Safety) -> None:
        self._workspace, self._tool = workspace, tool
        self._safety: Safety = safety
        self._allowed: Safety = allowed
        self._id = secrets.token_hex(4)

    def admit(self, target: CallTarget) -> None:
        """Returns only if the call is allowed, and the log says so."""
        self._enter("call", target, self._allowance(target).reason)

    def refuse(self, why: str, target: CallTarget | None = None) -> None:
        """For a call that cannot be carried out. Raises if it would have been denied anyway.

        Without a target there is nothing to put to the policies, so only its class can deny it.
        """
        if target or not is_within(self._safety, self._allowed):
            self._allowance(target or _NO_TARGET)
        self._enter("refusal", target or _NO_TARGET, why)

    def conclude(self, target: CallTarget, outcome: str) -> None:
        """It does not raise: a caller who hears of an error would make the change again."""
        try:
            if self._safety != "read":
                self._enter("answer", target, outcome)
        except (StageError, OSError) as error:
            cause = self._workspace.secrets.redact(str(error))
            log.warning("the end of a call of %s is missing from the audit log: %s", self._tool, cause)

    def _allowance(self, target: CallTarget) -> Decision:
        decision = self._decide(target)
        if decision.action is Action.DENY:
            self._enter("refusal", target, decision.reason)
            raise GovernanceDenialError(decision.reason)
        return decision

    def _decide(self, target: CallTarget) -> Decision:
        governance = self._workspace.governance
        facts = CallFacts(
            **dict(target),
            identity=own_identity(),
            profile=governance.profile,
            production=governance.production,
            tool=self._tool,
            safety=self._safety,
        )
        objections: dict[str, Sequence[str]] = {}
        unreachable: dict[str, str] = {}
        # No policy can lift a denial, so none is asked about one.
        for name, ask in governance.policies.items() if is_within(self._safety, self._allowed) else ():
            try:
                objections[name] = ask(facts)
            except StageError as error:
                unreachable[name] = printable(self._workspace.secrets.redact(str(error)))
            except Exception as error:  # Perhaps another package's, which knows only batches.
                unreachable[name] = f"it raised {type(error).__name__}"
        return decide_call(self._tool, self._safety, self._allowed, objections, unreachable)

    def _enter(self, action: Act, target: CallTarget, what: str) -> None:
        kind = f"{self._safety}, dry run" if target.dry_run else self._safety
        event = AuditEvent(
            action=action,
            identity=own_identity(),
            dataset=f"{target.pipeline}.{target.stage or '*'}" if target.pipeline else "*",
            run_id=target.run_id,
            detail=f"{self._tool} ({kind}) #{self._id}: {what}",
        )
        self._workspace.audit.append([event])
