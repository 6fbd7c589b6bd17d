from collections.abc import Mapping

from sqlglot import exp

from patternops_core.contracts.backend import Backend
from patternops_core.contracts.provider import NoOptions, Site
from patternops_core.sql.scrub.expression import KINDS, scrubbed


class BuiltinScrubber:
    def __init__(self, options: NoOptions, site: Site) -> None:
        pass

    def scrubbed(self, text: exp.Expr, patterns: Mapping[str, str], backend: Backend) -> exp.Expr:
        return scrubbed(text, patterns)

    def check(self) -> str:
        return f"built in; finds {', '.join(KINDS)}"
