"""Refuses to merge by a new key that a table's rows do not fit, since they would be doubled."""

from sqlglot import exp

from patternops_core.contracts.errors import TerminalError
from patternops_core.contracts.relation import Relation
from patternops_core.definition.problems import listed
from patternops_core.gate.publish.missing_keys import PublishedKeys
from patternops_core.gate.publish.outgoing import renamed_columns
from patternops_core.sql.build import column, exists, same, select
from patternops_core.sql.measures import count_rows


def refuse_unfit_rows(keys: PublishedKeys, gone: Relation | None) -> None:
    """Check the rows that stay, which are all but those with a key that is `gone`."""
    attempt, key, table = keys.attempt, keys.publish.write.key, keys.publish.object
    staying = select(key, keys.in_table, "old")
    if gone:
        staying = staying.where(exp.not_(exists(gone, "gone", same(key, "gone", "old"))))
    renamed, earlier = renamed_columns(attempt, keys.source), set((keys.note and keys.note.key) or ())
    if added := [name for name in key if earlier.isdisjoint((name, *renamed.get(name, ())))]:
        lacks_key = exp.and_(
            exp.or_(*(column(name).is_(exp.null()) for name in added)),
            exp.not_(exists(keys.source.relation, "now", same(key, "now", "old"))),
        )
        unmatched, staying = staying.where(lacks_key), staying.where(exp.not_(lacks_key))
        if (rows := count_rows(attempt.backend, unmatched)) and not attempt.consent.keep_progress:
            raise TerminalError(
                f"{rows:,} rows of `{table}` have no value for its new key, {listed(key)}, and would stay "
                "beside their new versions; give them that value, or empty the table, or to keep them as "
                "they are, run this stage alone once, with `--stage` and `--keep-progress`"
            )
    elif earlier and len(earlier) == len(key):
        return  # The columns have only been renamed or reordered.
    if rows := count_rows(attempt.backend, staying) - count_rows(attempt.backend, staying.distinct()):
        raise TerminalError(
            f"{rows:,} rows of `{table}` repeat the {listed(key)} of another, and a merge by that key would "
            "keep them all; delete them, or empty the table to have the dataset's rows sent again"
        )
