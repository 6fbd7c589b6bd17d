"""Decides whether the parents that an API did not find, or gave no rows for, really have no children.

An API gives the same answer where access is lost, so a request that is known to work is sent again.
"""

from collections.abc import Sequence
from heapq import nlargest
from itertools import groupby, islice

from sqlglot import exp

from patternops_core.contracts.attempt import Attempt
from patternops_core.contracts.endpoints import Request, Transfer
from patternops_core.contracts.errors import TerminalError, TransientError
from patternops_core.definition.pipeline import HISTORY_COLUMNS
from patternops_core.gate.validate.write_rules import in_window
from patternops_core.intake.parents import Parents
from patternops_core.sql.build import column

_PROBES = 3
"""How many parents are tried, since any one of them may have been deleted."""


class AbsentParents:
    """Parents are known by their numbers, from 0. The transfer began with the parent `start`."""

    def __init__(self, attempt: Attempt, parents: Parents, transfer: Transfer, start: int) -> None:
        self._attempt, self._parents, self._transfer, self._start = attempt, parents, transfer, start
        self._allows_empty = attempt.stage.definition.write.allow_empty
        self._confirmed = 0
        acquire = attempt.stage.definition.acquire
        self._refusal = "null or " * bool(acquire and acquire.body) + "a status in `empty_on`"

    def confirm(self, end: int) -> bool:
        """Check the refusals among the parents before `end`. False if nothing shows that there is access."""
        absent = self._absent
        if not (new := absent[self._confirmed :]):
            return True
        found = nlargest(_PROBES, set(range(self._start, end)).difference(absent))
        probes = [self._parents.request(each) for each in found] or self._stored_probes(absent)
        if not any(map(self._transfer.finds, probes)):
            if found:
                raise TransientError(
                    f"{probes[0].subject} was read, and now answers with {self._refusal}, so access may "
                    "have been lost during the load; check the credentials, and run it again"
                )
            return False
        # Access that was lost for a while leaves a row of refusals.
        if self._transfer.finds(again := self._parents.request(_longest_run(new)[0])):
            raise TransientError(
                f"{again.subject} answered with {self._refusal}, and then did not, so access may have "
                "been lost for a while; run it again"
            )
        self._refuse_lost_children(new)
        self._confirmed = len(absent)
        return True

    def accept_unconfirmed(self) -> None:
        """Take it that no parent has children though all were refused, or raise if that is unlikely."""
        absent, per = self._absent, self._attempt.stage.inputs[0]
        is_doubtful = len(absent) > 1 or self._stored_probes(absent)
        is_expected = self._allows_empty and not self._parents.with_children()
        if is_doubtful and not (is_expected or self._attempt.consent.yes):
            who = f"all {len(absent):,} parents" if len(absent) > 1 else self._subject(absent)
            raise TerminalError(
                f"{who} answered with {self._refusal}, and no other was found, as if access were lost; "
                f"check the credentials and `object`, or if these rows of {per} have no children, run once "
                "with `--yes`" + " or set `write.allow_empty: true`" * (not self._parents.with_children())
            )
        self._refuse_lost_children(absent)

    def confirm_empty(self) -> bool:
        """Check an increment in which no parent had children. False if nothing shows that there is access."""
        if self._allows_empty or self._attempt.consent.yes:
            return True
        everyone = range(len(self._parents))
        if any(map(self._transfer.has_rows, self._stored_probes(everyone))):
            return True
        if self._losing(everyone):
            raise TerminalError(
                f"`{self._attempt.object_name()}` gave no rows for any parent, which would remove stored "
                "children; check that the credentials may still read them. If they have been deleted, run "
                "once with `--yes`, or set `write.allow_empty: true` to accept that in every run"
            )
        if self._attempt.head.state.total_rows:
            self._attempt.warn(
                "no parent gave any rows, as if access were lost; the next run asks for all again"
            )
        return False

    def warn(self) -> None:
        if absent := self._absent:
            self._attempt.warn(f"{self._subject(absent)} answered with {self._refusal}, so with no rows")

    @property
    def _absent(self) -> list[int]:
        return [self._start + step for step in self._transfer.absent]

    def _subject(self, numbers: Sequence[int]) -> str:
        others = f" and {len(numbers) - 1:,} more" * (len(numbers) > 1)
        return self._parents.request(numbers[0]).subject + others

    def _stored_probes(self, doubted: Sequence[int]) -> list[Request]:
        """Give requests that have worked in an earlier run, other than those of these parents."""
        left_out = set(self._parents.keys(doubted))
        rows = (row for key, row in self._parents.with_children().items() if key not in left_out)
        return [
            self._parents.request_for(row, "a parent with stored children") for row in islice(rows, _PROBES)
        ]

    def _refuse_lost_children(self, absent: Sequence[int]) -> None:
        """No request can tell a deleted parent from one that the credentials may no longer see."""
        if not (self._allows_empty or self._attempt.consent.yes) and (lost := self._losing(absent)):
            raise TerminalError(
                f"{self._subject(lost)} answered with {self._refusal}, which would remove stored children; "
                "check that the credentials may still read them. If they have been deleted, run once with "
                "`--yes`, or set `write.allow_empty: true` to accept that in every run"
            )

    def _losing(self, numbers: Sequence[int]) -> list[int]:
        """List those of these parents whose stored children go if they now have none."""
        if (replaced := self._replaced()) is None:
            return []
        had = self._parents.with_children(replaced)
        return [each for each, key in zip(numbers, self._parents.keys(numbers), strict=True) if key in had]

    def _replaced(self) -> exp.Expr | None:
        """Give the condition on the stored children of a parent that they go if it now has none."""
        attempt, stage = self._attempt, self._attempt.stage.definition
        if stage.incremental:
            return None if stage.write.missing == "keep" else exp.true()
        if stage.write_mode == "window":
            return in_window(column(stage.write.column or ""), attempt.run.window)
        if stage.write_mode == "history":
            return column(HISTORY_COLUMNS[1]).is_(exp.null())
        head = attempt.head.manifest
        if attempt.stage.holds_one_window and head and head.window != attempt.run.window:
            return None
        return exp.true() if stage.write_mode == "replace" or stage.write.missing == "delete" else None


def _longest_run(numbers: Sequence[int]) -> list[int]:
    runs = groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])
    return max(([number for _, number in run] for _, run in runs), key=len)
