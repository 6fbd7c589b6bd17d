from patternops_core.registry import providers
from patternops_core.sql.analysis import parse_query

TYPES = {
    "id": "integer",
    "i": "integer",
    "d": "decimal(12,2)",
    "f": "float",
    "s": "text",
    "j": "text",
    "day": "date",
    "at_": "timestamp",
    "g": "float",
    "u": "text",
}


def refusals(query):
    review = providers.resolve("engine", "flink").review_sql
    return [message for _, message in review(parse_query(query, "p").tree, {"p.t": TYPES}, {})]
