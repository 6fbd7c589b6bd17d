"""What an `incremental: {changes}` transform reads, so that its dataset follows its input's deletes too."""

from itertools import takewhile

from sqlglot import exp

from patternops_core.contracts.attempt import Attempt, Increment, Input
from patternops_core.contracts.backend import STORED
from patternops_core.contracts.errors import TerminalError
from patternops_core.contracts.manifest import Manifest
from patternops_core.contracts.plan import dataset_name
from patternops_core.contracts.relation import RUN_ID, Relation
from patternops_core.definition.pipeline import HISTORY_COLUMNS
from patternops_core.definition.problems import listed
from patternops_core.sql.build import column, exists, named, same, select
from patternops_core.sql.measures import count_rows
from patternops_core.versions.change_feed import ChangeFeed
from patternops_core.versions.commits import batches_of, commits
from patternops_core.versions.window_batches import last_of_window


def changed_rows(attempt: Attempt) -> tuple[dict[str, ChangeFeed], Increment]:
    """Give the feed whose changed rows take the input's place in the SQL, by the input's name."""
    stage, progress = attempt.stage.definition, attempt.head.state.progress
    if not stage.changes:
        return {}, Increment()
    dataset = dataset_name(stage.changes, attempt.stage.pipeline)
    source = attempt.inputs[dataset]
    origin = source.snapshot.state.origin
    seen_origin, since = progress.consumed or (origin, 0)
    # Each window's batch is new, in whatever order they are taken, and takes no other window's rows back.
    by_window = dataset in attempt.stage.window_batches
    keeps = by_window or stage.write.missing == "keep"
    is_anew = seen_origin != origin
    if is_anew and not (stage.write.key if keeps else attempt.stage.row_by_row):
        raise TerminalError(
            f"{dataset} was begun anew, so all its rows would count twice; run with `--full-refresh`"
        )
    consumed = {"consumed": (origin, source.version if is_anew else max(since, source.version))}
    feed = ChangeFeed(
        attempt.backend, source, 0 if is_anew or (by_window and source.version < since) else since
    )
    everything = ChangeFeed(attempt.backend, source, 0)
    following = {**consumed, "follows_deletes": not keeps}
    if by_window and stage.write_mode == "append" and (earlier := _commits_of_window(attempt)):
        # A window's new batch takes the place of its earlier one.
        if earlier[0].inputs.get(dataset) == source.version:
            return {dataset: ChangeFeed(attempt.backend, source, source.version)}, Increment(following)
        made_then = column(RUN_ID, STORED).isin(*sorted({each.run_id for each in earlier}))
        return {dataset: everything}, Increment(following, retracted=made_then)
    if attempt.head.state.awaits_rebuild and attempt.stage.can_rebuild:
        _refuse_unless_following(attempt, dataset, source)
        _refuse_rejoining(attempt, dataset)
        return {dataset: everything}, Increment(following, rebuilds=True)
    if keeps or not (is_anew or feed.has_lost_rows()):
        return {dataset: feed}, Increment(following if keeps or not since else consumed)
    _refuse_unless_following(attempt, dataset, source)
    if retracted := _made_from_lost_rows(attempt, dataset, source, feed):
        return {dataset: feed}, Increment(following, retracted=retracted)
    if not is_anew and feed.seen and source.snapshot.state.rows_erased > feed.seen.state.rows_erased:
        if _moved_lookups(attempt, dataset) and _has_followed_erasure(attempt, source, feed):
            return {dataset: feed}, Increment(following)
        _refuse_rejoining(attempt, dataset)
    return {dataset: everything}, Increment(following, rebuilds=True)


def _moved_lookups(attempt: Attempt, dataset: str) -> list[str]:
    """Give the other inputs that have a newer version than some stored rows were joined with."""
    state = attempt.head.state
    return [
        name
        for name in (attempt.stage.inputs if state.total_rows else ())
        if name != dataset and attempt.inputs[name].version > state.oldest_inputs.get(name, 0)
    ]


def _refuse_rejoining(attempt: Attempt, dataset: str) -> None:
    """An erasure or a new mask is no reason to change other people's rows unasked."""
    if (moved := _moved_lookups(attempt, dataset)) and not attempt.consent.yes:
        raise TerminalError(
            "its rows may hold values that were erased or masked, and rebuilding it would join all rows "
            f"with today's {listed(moved)}, which may change or remove others; confirm that by running "
            "once with `--yes`"
        )


def _has_followed_erasure(attempt: Attempt, source: Input, feed: ChangeFeed) -> bool:
    """Say whether the input has lost only erased rows, whose results the erasure has removed here too."""
    ledger, seen = attempt.backend.ledger, feed.seen
    assert seen
    own = takewhile(lambda each: not each.mode, commits(ledger, attempt.head.manifest))
    if attempt.head.state.awaits_rebuild or not any(each.action == "erasure" for each in own):
        return False
    later = list(
        takewhile(lambda each: each.version > seen.version, commits(ledger, source.snapshot.manifest))
    )
    # After the input's next batch, an erasure may have removed rows that were never seen here.
    *_, last = seen, *takewhile(lambda each: not each.mode, reversed(later))
    unchanged = source.snapshot.state.total_rows - count_rows(attempt.backend, feed.changed)
    return unchanged == last.state.total_rows


def _commits_of_window(attempt: Attempt) -> list[Manifest]:
    ledger, window = attempt.backend.ledger, attempt.run.window
    if not last_of_window(ledger, attempt.head, window):
        return []
    return [each for each in batches_of(ledger, attempt.head) if each.window == window]


def _refuse_unless_following(attempt: Attempt, dataset: str, source: Input) -> None:
    stage, state = attempt.stage.definition, source.snapshot.state
    keep = "or keep what is stored with `write: {mode: merge, missing: keep}`"
    if not attempt.stage.row_by_row or stage.dataframe:
        raise TerminalError(
            f"{dataset} has lost or changed rows that were counted, and SQL that combines rows cannot take "
            "them back; run with `--full-refresh`, and remove `incremental` if that will happen again, "
            f"{keep}"
        )
    # Such a dataset holds earlier batches or versions of its input's rows, which exist nowhere else.
    is_archive = state.batch or (stage.write_mode == "append" and "write.key" in state.terms)
    agreed = attempt.head.state.progress.follows_deletes or attempt.consent.yes or stage.write.missing
    if is_archive and not agreed and stage.write_mode != "history":
        raise TerminalError(
            f"its rows were gathered without following the deletes of {dataset}, and those that are no "
            f"longer there would now be removed; confirm that by running once with `--yes`, {keep}"
        )


def _made_from_lost_rows(attempt: Attempt, dataset: str, source: Input, feed: ChangeFeed) -> exp.Expr | None:
    """Tell such rows by the input's key, if they carry it. That spares a rebuild."""
    stage, head, state = attempt.stage.definition, attempt.head, source.snapshot.state
    types = {each.name: (each.type, each.mask) for each in state.columns}
    key = state.terms.get("write.key", "").split(", ")
    if HISTORY_COLUMNS[0] in types or stage.write_mode == "history" or stage.write.delete_when:
        return None
    # A quarantined row may have been made from a lost one too, and only a rebuild supersedes it.
    has_quarantine = any(each.replayable for each in head.state.quarantine)
    if has_quarantine or not (head.manifest and head.manifest.definition == attempt.stage.fingerprint):
        return None
    copies = {
        name: each.name
        for name in key
        for each in head.state.columns
        if each.copied
        and each.origins == (f"{dataset}.{name}",)
        and (each.type, each.mask) == types.get(name)
        if each.name in stage.write.key or not stage.write.key
    }
    if len(copies) < len(key):
        return None

    def has_it(rows: Relation) -> exp.Expr:
        keys = select((named(column(name), own) for name, own in copies.items()), rows)
        return exists(keys, "input", same(copies.values(), "input", STORED))

    backend, own = attempt.backend, list(copies.values())
    lost = select(own, backend.read(head), STORED).where(
        exp.or_(exp.not_(has_it(source.relation)), has_it(feed.changed))
    )
    return exists(backend.stage(lost), "lost", same(own, "lost", STORED))
