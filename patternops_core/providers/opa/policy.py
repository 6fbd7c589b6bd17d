"""A Rego rule as a policy."""

from patternops_core.contracts.audit import own_identity
from patternops_core.contracts.errors import GovernanceDenialError
from patternops_core.contracts.governance import CallFacts, Facts
from patternops_core.contracts.provider import Site
from patternops_core.definition.scalars import parse_duration
from patternops_core.providers.opa.answers import reasons_in
from patternops_core.providers.opa.binary import Binary
from patternops_core.providers.opa.provider import Options
from patternops_core.providers.opa.server import Server


class OpaPolicy:
    def __init__(self, options: Options, site: Site) -> None:
        self._rule = options.rule
        self._opa = _evaluator(options, site)

    def objections(self, facts: Facts | CallFacts) -> list[str]:
        try:
            return self._reasons(facts)
        except GovernanceDenialError as unclear:
            return [str(unclear)]

    def check(self) -> str:
        """Asks about an empty batch. The answer may be no, but it must be clear."""
        self._reasons(
            Facts(
                identity=own_identity(),
                profile=None,
                production=False,
                pipeline="patternops",
                stage="doctor",
                verb="transform",
                action="write",
                write_mode="replace",
            )
        )
        return f"`{self._rule}` answers {self._opa.where}"

    def _reasons(self, facts: Facts | CallFacts) -> list[str]:
        return reasons_in(self._opa.evaluate(facts.model_dump_json()), self._rule)


def _evaluator(options: Options, site: Site) -> Binary | Server:
    seconds = parse_duration(options.timeout).total_seconds()
    if options.url:
        ca_file = site.folder(options.ca_file) if options.ca_file else None
        return Server(options.url, options.token, ca_file, options.rule, seconds)
    assert options.files
    program = str(site.folder(options.binary)) if "/" in options.binary else options.binary
    return Binary(program, site.folder(options.files), options.rule, seconds)
