"""Opens the session in which an attempt works."""

import secrets
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cache

from patternops_core.contracts.attempt import Attempt, Input, Run
from patternops_core.contracts.backend import Backend, RemoteQueries, TypedValues
from patternops_core.contracts.plan import StagePlan
from patternops_core.contracts.scaling import Size
from patternops_core.runtime.clocks import Deadline
from patternops_core.runtime.definitions import ProjectDefinitions
from patternops_core.runtime.workspace import Workspace
from patternops_core.sql.binding import run_values
from patternops_core.sql.masks import key_id, key_values


@contextmanager
def open_attempt(
    workspace: Workspace,
    stage: StagePlan,
    run: Run,
    zone: str,
    parameters: TypedValues,
    deadline: Deadline,
    open_inputs: Callable[[Backend], Mapping[str, Input]],
    size: Size | None = None,
) -> Iterator[Attempt]:
    """A first attempt that reports to nobody. The lifecycle adds the rest."""
    with (
        ExitStack() as closers,
        workspace.backend(zone, size) as backend,
        deadline.enforced_by(backend.interrupt),
    ):
        backend.bind(run_values(run, parameters))

        @cache
        def bind_mask_key() -> str:
            key = workspace.mask_key()
            backend.bind(key_values(key))
            return key_id(key)

        def open_remote() -> RemoteQueries:
            remote = closers.enter_context(workspace.remote_engine(zone))
            closers.enter_context(deadline.enforced_by(remote.interrupt))
            return remote

        inputs, head = open_inputs(backend), backend.ledger.head(stage.dataset)
        yield Attempt(
            id=secrets.token_hex(8),
            governance=workspace.governance,
            stage=stage,
            run=run,
            zone=zone,
            confines_rows=workspace.environment.confines_rows,
            typed_parameters=parameters,
            backend=backend,
            open_remote=open_remote if workspace.has_remote_engine else None,
            inputs=inputs,
            head=head,
            dataset_id=head.state.id or stage.dataset,
            definitions=ProjectDefinitions(workspace.environment),
            bind_mask_key=bind_mask_key,
            mask_keys=workspace.given_mask_keys,
            position_key=workspace.position_key,
            scrubbing=workspace.scrubbing(backend),
            check_deadline=deadline.check,
            scratch=workspace.site.home / "scratch",
            on_close=closers.callback,
        )
