"""Asks a database for a table's changes, in the terms of the stage that takes them."""

from collections.abc import Sequence

from patternops_core.contracts.attempt import Attempt
from patternops_core.contracts.change_log import Changes, LogRequest, LogSource, LostPositionError, Omitted
from patternops_core.contracts.errors import CommitConflictError, TerminalError
from patternops_core.contracts.manifest import ERASED_PEOPLE
from patternops_core.definition.pipeline import Acquire, Stage
from patternops_core.intake.acquire import known_names
from patternops_core.intake.renamed_columns import refuse_exposure
from patternops_core.intake.selection import reading_of
from patternops_core.policy.stored_state import log_selection
from patternops_core.sql.naming import Origin, locate_columns, loose_name


def takes_every_version(stage: Stage) -> bool:
    """A `merge` needs only each key's last change, unless it keeps the row that came before a deletion."""
    return stage.write_mode == "history" or stage.write.missing == "keep"


def take_changes(attempt: Attempt, acquire: Acquire, source: LogSource, slot: str) -> Changes:
    stage, state = attempt.stage.definition, attempt.head.state
    last, is_restored = state.progress.log, bool(attempt.head.manifest and attempt.head.manifest.restores)
    stored = {loose_name(state.source_names.get(each.name, each.name)) for each in state.columns}

    def key_among(names: Sequence[str]) -> list[str]:
        origins = _origins(attempt, acquire, names)
        for name in (name for name in stage.write.key if name not in origins or origins[name].steps):
            raise TerminalError(
                f"`{name}` is no column of `{acquire.object}`, so its log cannot tell which `{name}` was "
                "deleted; remove `write.key`, or give the table's own key"
            )
        return [names[origins[name].index] for name in stage.write.key]

    request = LogRequest(
        reading=reading_of(attempt, acquire),
        slot=slot,
        position=last.at if last and last.slot == slot else None,
        key=key_among,
        every_version=takes_every_version(stage),
        needs_snapshot=attempt.force
        or (last is not None and (last.selection, last.readmitted) != selection_of(attempt)),
        is_stored=lambda name: loose_name(name) in stored,
        # After a restore, a snapshot gives a `merge` all that the log would.
        may_skip=attempt.consent.yes or (is_restored and not takes_every_version(stage)),
    )
    try:
        if last and not (request.position or request.may_skip):
            raise LostPositionError(f"it was read from the connection `{last.connection}` until now")
        changes = source.changes(request)
    except LostPositionError as error:
        dataset = attempt.stage.dataset
        if attempt.backend.ledger.head(dataset).state.progress.log != last:
            raise CommitConflictError(f"another run has taken these changes into {dataset}") from None
        cost = ", which then lacks the versions in between" if stage.write_mode == "history" else ""
        raise TerminalError(
            f"changes of `{acquire.object}` would be missed, since {error}; run once with `--yes` to compare "
            f"a new snapshot with the stored rows{cost}, or begin anew with `--full-refresh`"
        ) from None
    refuse_exposure(attempt, changes.part, changes.renamed.items())
    return changes


def selection_of(attempt: Attempt) -> tuple[str, int]:
    """Give what decides which rows and columns are taken: the definition, and who has been readmitted."""
    return log_selection(attempt.stage.definition), attempt.backend.ledger.head(
        ERASED_PEOPLE
    ).state.rows_deleted


def omitted_columns(attempt: Attempt, acquire: Acquire, changes: Changes) -> dict[str, Omitted[str]]:
    """Give `Changes.omitted` under the dataset's names."""
    origins = _origins(attempt, acquire, [name for name, _ in changes.part.columns]).items()

    def named(indexes: frozenset[int]) -> frozenset[str]:
        return frozenset(name for name, origin in origins if origin.index in indexes)

    return {ending: Omitted(named(e.unchanged), named(e.lost)) for ending, e in changes.omitted.items()}


def _origins(attempt: Attempt, acquire: Acquire, names: Sequence[str]) -> dict[str, Origin]:
    return locate_columns(attempt.stage.definition, names, f"`{acquire.object}`", known=known_names(attempt))
