"""DuckDB's types, and the neutral types nearest to them."""

_NEUTRAL = {
    **dict.fromkeys(("TINYINT", "SMALLINT", "INTEGER", "BIGINT", "HUGEINT"), "integer"),
    **dict.fromkeys(("UTINYINT", "USMALLINT", "UINTEGER"), "integer"),
    **dict.fromkeys(("FLOAT", "DOUBLE"), "float"),
    **dict.fromkeys(("TIMESTAMP", "TIMESTAMP_S", "TIMESTAMP_MS", "TIMESTAMP_NS"), "datetime"),
    **dict.fromkeys(("TIMESTAMP WITH TIME ZONE", "TIMESTAMPTZ_NS"), "timestamp"),
    **dict.fromkeys(("TIME", "TIME_NS"), "time"),
    **dict.fromkeys(("JSON", "VARIANT"), "json"),
    "UBIGINT": "decimal(20,0)",
    "BOOLEAN": "boolean",
    "DATE": "date",
    "BLOB": "binary",
}


def neutral_type(native: str) -> str:
    if native.endswith("]") or native.startswith(("STRUCT", "MAP", "UNION", "TUPLE")):
        return "json"
    if native.startswith("DECIMAL"):
        return native.lower().replace(" ", "")
    return _NEUTRAL.get(native, "text")
