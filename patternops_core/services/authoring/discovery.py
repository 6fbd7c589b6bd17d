"""Lists a connection's tables or files, and measures them."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from patternops_core.compiler.environment import local_connection
from patternops_core.contracts.environment import Binding
from patternops_core.contracts.errors import StageError, TerminalError
from patternops_core.contracts.survey import Listable, Survey, SurveyedColumn, Surveyor
from patternops_core.definition.pipeline import LOCAL_CONNECTION, Stage
from patternops_core.definition.problems import UsageError, advice
from patternops_core.runtime.workspace import Workspace
from patternops_core.services.authoring.file_survey import survey_file
from patternops_core.sql.naming import match_columns

PROFILED_ROWS = 100_000

_NAMED = {
    "email": r"e_?mail(_?address)?",
    "phone": r"((tele|cell)?phone|mobile|tel|fax|msisdn)(_?(no|num|number))?",
    "ssn": r"ssn|social_security(_(no|number))?",
    "card": r"(credit_)?card_(no|num|number)|credit_card",
    "iban": r"iban",
    "ip": r"ip(_addr(ess)?)?",
    "passport": r"passport(_(no|num|number))?",
    "name": r"(first|last|full|given|family|middle|maiden|customer|contact|employee|patient)_?name|surname",
    "address": r"(?<!mail_)(?<!ip_)(?<!mac_)(?<!web_)address(_line)?|street",
    "birth_date": r"dob|birth_?(date|day)|date_of_birth|born(_on)?",
}


@dataclass(frozen=True)
class Explorer:
    """One connection, open for a look."""

    workspace: Workspace
    binding: Binding
    source: Any

    def objects(self, pattern: str | None) -> list[str]:
        if not isinstance(self.source, Listable):
            raise UsageError(
                f"a `{self.binding.type}` connection cannot list what it holds; write its stage by hand"
            )
        if pattern and (pattern.startswith("/") or ".." in pattern.split("/")):
            raise UsageError(
                "`--object` names what lies within the connection; write it without `..` or a first `/`"
            )
        return self.source.objects(pattern)

    def survey(self, name: str, most_rows: int = PROFILED_ROWS) -> Survey:
        """Profile one object. Its error is returned, so that it does not hide the others."""
        try:
            if isinstance(self.source, Surveyor):
                found = self.source.survey(name, most_rows)
            else:
                found = survey_file(self.workspace.environment, self.source, name, most_rows)
            return found.model_copy(update={"columns": tuple(_with_types(found))})
        except (TerminalError, OSError) as error:
            cause = error.strerror if isinstance(error, OSError) else str(error)
            return Survey(name=name, error=self.workspace.secrets.redact(cause or "it cannot be read"))


def connection_named(workspace: Workspace, name: str) -> Binding:
    environment = workspace.environment
    known = {LOCAL_CONNECTION: local_connection(environment.root / "_"), **environment.connections}
    if name not in known:
        raise UsageError(f"there is no connection `{name}` in the profile; {advice(name, known)}")
    return known[name]


@contextmanager
def exploring(workspace: Workspace, binding: Binding) -> Iterator[Explorer]:
    try:
        yield Explorer(workspace, binding, workspace.create("connection", binding))
    except StageError as error:
        raise TerminalError(workspace.secrets.redact(str(error))) from None


def _with_types(survey: Survey) -> Iterator[SurveyedColumn]:
    """Name the columns as a dataset would, guess which are personal, and withhold their ranges."""
    names = match_columns(Stage(), [each.source for each in survey.columns], "")
    for name, each in zip(names, survey.columns, strict=True):
        named = (kind for kind, words in _NAMED.items() if re.search(rf"(^|_)({words})(_?\d)?$", name))
        personal = each.personal or (tuple(named)[:1] if each.type != "boolean" else ())
        # A bare `name` is a person's where people's details stand beside it.
        if name == "name" and any(other.personal for other in survey.columns):
            personal = personal or ("name",)
        column = each.model_copy(update={"name": name, "personal": personal})
        if personal:
            column = column.model_copy(update={"shortest": None, "longest": None})
        yield column.without_range() if personal or column.may_be_personal else column
