"""Which stored rows a change does not reach, and the commands that bring them up to date."""

import shlex
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache

from patternops_core.contracts.backend import Ledger
from patternops_core.contracts.context import Window
from patternops_core.contracts.manifest import Manifest, window_key
from patternops_core.contracts.plan import Plan, StagePlan
from patternops_core.definition.problems import shown_path
from patternops_core.policy.stored_state import log_selection
from patternops_core.policy.windows import boundaries, last_complete_window, window_name
from patternops_core.services.plan.differences import Comparison
from patternops_core.services.plan.report import Findings
from patternops_core.versions.commits import batches_of


def last_batches(ledger: Ledger, dataset: str) -> dict[Window, Manifest]:
    """Give the last commit of each window that has been run."""
    found: dict[Window, Manifest] = {}
    for each in batches_of(ledger, ledger.head(dataset)):
        found.setdefault(each.window, each)
    return found


@dataclass(frozen=True)
class StoredRowsAdvice:
    ledger: Ledger
    plan: Plan
    stage: StagePlan
    findings: Findings
    backfilled: set[str]
    """The datasets whose earlier windows are out of date. This one joins them if its are."""

    def for_new_dataset(self) -> None:
        stage = self.stage
        if stage.per_window and not stage.holds_one_window:
            inputs = (each for each in stage.inputs if self.ledger.head(each).state.newest_window)
            self._backfill({one for each in inputs for one in last_batches(self.ledger, each)}, "it lacks")

    def for_dataset(self, comparison: Comparison, *, is_stale: bool, rebuilds: bool) -> None:
        """Advise on a dataset whose rows today's definitions would make otherwise, if it `is_stale`."""
        stage, findings = self.stage, self.findings
        definition, rows = stage.definition, self.ledger.head(stage.dataset).state.total_rows
        takes_windows = stage.per_window and (not definition.incremental or bool(stage.window_batches))
        if takes_windows and definition.write_mode != "history":
            self._for_windows(comparison, is_stale=is_stale)
        elif rebuilds or (definition.write_mode == "replace" and findings.effect):
            findings.stored_rows = "rebuilt"
        elif is_stale and rows:
            self._for_kept_rows(rows)
        if findings.stored_rows is None and (findings.own or findings.inherited):
            findings.stored_rows = "kept"

    def for_publication(self, windows: Iterable[Window]) -> None:
        """Advise on the windows that a per-window stage has published."""
        stage = self.stage
        is_stale = self.findings.effect or not self.backfilled.isdisjoint(stage.window_batches)
        if not is_stale or (stage.definition.output_mode == "replace" and not stage.uses_window):
            return
        is_snapshot = stage.definition.placeholders and not stage.window_batches
        if stage.to_topic or stage.definition.output_mode == "append" or is_snapshot:
            self.findings.consequences.append("what it has published before stays as it is")
        elif stage.per_window:
            self._backfill(set(windows), "the destination has the earlier result of")

    def _for_windows(self, comparison: Comparison, *, is_stale: bool) -> None:
        stage, findings = self.stage, self.findings

        @cache
        def differs(fingerprint: str, pipeline: str) -> bool:
            return bool(comparison.since(fingerprint, pipeline).effect)

        # Windows from before an earlier change are out of date too, until they have been backfilled.
        batches = last_batches(self.ledger, stage.dataset)
        stale = {
            window
            for window, each in batches.items()
            if is_stale or differs(each.definition, each.dataset.partition(".")[0])
        }
        if not stale:
            return
        findings.stored_rows = "rebuilt" if stage.holds_one_window and findings.effect else "mixed"
        if stage.appends_every_run:
            # A backfill alone is refused, since it cannot replace a window's rows.
            first, *others = sorted(batches, key=lambda each: each.end)
            stages = self._with_batches([first])
            self.backfilled.update(self.plan.stages[name].dataset for name in stages)
            findings.backfill.append(
                self._refresh("--window", window_name(self.plan.windows, first), stages=stages)
            )
            self._backfill(set(others), "the earlier definition made", len(stale))
        else:
            self._backfill(stale, "the earlier definition made")

    def _for_kept_rows(self, rows: int) -> None:
        definition, findings = self.stage.definition, self.findings
        findings.stored_rows = "mixed"
        position = self.ledger.head(self.stage.dataset).state.progress.log
        if definition.write_mode == "history":
            findings.consequences.append(
                "its stored versions stay as they are, and a row that differs gets a new one"
            )
        elif position and definition.reads_log and position.selection != log_selection(definition):
            findings.stored_rows = "rebuilt"
        elif definition.write_mode == "merge" and not definition.incremental:
            if definition.write.missing == "delete":
                findings.stored_rows = "rebuilt"
            else:
                findings.consequences.append("a stored key that the next batch lacks keeps its row as it is")
        else:
            findings.consequences.append(
                f"its {rows:,} stored rows keep the old logic; only new rows get the new"
            )
            if not definition.takes_messages:
                findings.fix = f"to make them anew from what the input has now, run `{self._refresh()}`"

    def _backfill(self, windows: set[Window], what: str, count: int | None = None) -> None:
        schedule = self.plan.windows
        own = sorted(
            {last_complete_window(schedule, each.end) for each in windows}, key=lambda each: each.end
        )
        if count := count or len(own):
            self.findings.consequences.append(f"{what} {count:,} window{'s' * (count > 1)}")
            self.backfilled.add(self.stage.dataset)
        for span in _spans(self.plan, own):
            first, last = (window_name(schedule, each) for each in (span[0], span[-1]))
            command = self._command("backfill", self._with_batches(span), "--from", first, "--to", last)
            self.findings.backfill.append(command)

    def _with_batches(self, windows: Sequence[Window]) -> list[str]:
        """Give the stage, after those whose batches for these windows are out of date or no longer kept."""
        needed, own = [self.stage], {each.dataset: each for each in self.plan.stages.values()}
        for reader in needed:
            for dataset in (
                each for each in reader.window_batches if each in own and own[each] not in needed
            ):
                found = (self.ledger.find(dataset, window_key(each)) for each in windows)
                is_kept = all(
                    each and each.manifest and self.ledger.at(dataset, each.manifest.id) for each in found
                )
                # An incremental stage takes a window again only from a new batch.
                if dataset in self.backfilled or reader.definition.changes or not is_kept:
                    needed.append(own[dataset])
        return [name for name, each in self.plan.stages.items() if each in needed]

    def _refresh(self, *options: str, stages: Sequence[str] = ()) -> str:
        confirms = ["--yes"] if self.plan.environment.production else []
        return self._command("run", stages or [self.stage.name], *options, "--full-refresh", *confirms)

    def _command(self, verb: str, stages: Sequence[str], *options: str) -> str:
        plan, profile = self.plan, self.plan.environment.profile
        words = [
            "patternops",
            verb,
            shown_path(plan.file),
            *(w for each in stages for w in ("--stage", each)),
            *options,
        ]
        for name, parameter in plan.definition.parameters.items():
            words += ["--param", f"{name}=VALUE"] if parameter.default is None else []
        return shlex.join(
            [*words, *(["--profile", profile] if profile and plan.environment.other_profiles else [])]
        )


def _spans(plan: Plan, windows: Sequence[Window]) -> Iterator[list[Window]]:
    """Group windows that follow one another."""
    edges, span = boundaries(plan.windows), list[Window]()
    for each in windows:
        if span and edges.before(each.end) != span[-1].end:
            yield span
            span = []
        span.append(each)
    if span:
        yield span
