"""The stated limits. Past them a definition is refused at once."""

MAX_FILE_BYTES = 1_000_000
MAX_DEPTH = 32
MAX_VALUES = 100_000  # After aliases are expanded.
MAX_EXPANDED_CHARACTERS = 4_000_000
MAX_STAGES = 500
MAX_MODELS = 2_000  # That the `models` of one pipeline expand to.
MAX_NAME_LENGTH = 63
MAX_SQL_CHARACTERS = 100_000
MAX_SQL_NESTING = 200  # Of brackets and CASE.
MAX_SQL_DEPTH = 900  # DuckDB's own limit is 1,000, and the gate adds some levels.
MAX_SQL_CHAIN = 2_000  # Of AND, OR and UNION.
MAX_BASES = 32
