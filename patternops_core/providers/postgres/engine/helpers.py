"""Functions that give DuckDB's answers. A session creates those that it needs, for itself alone.

None lets the server raise an error that quotes a value, since the server would log it.
"""

import re
from collections.abc import Callable, Iterator
from functools import cache

from patternops_core.toolkit.transpiler.dialects.postgres.casts import quoted
from patternops_core.toolkit.transpiler.dialects.postgres.datetimes import MONTHS

_UNREADABLE = (
    r"a value is not valid JSON, or has NaN, a trailing comma or \u0000, which this engine cannot look into "
    "(values are never shown)"
)
# An error that is caught is not logged, and the server's own would quote the document.
_QUIETLY = f"exception when data_exception then perform pg_temp.fail('{_UNREADABLE}');"

FUNCTIONS = {
    # A step has a key for an object, a place for a list, or both.
    "json_at(t text, keys text[], places int[], bare boolean) returns text": f"""declare j json; begin
        j := t::json;
        for step in 1..cardinality(keys) loop
            if json_typeof(j) = 'object' then
                j := (select value from json_each(j) where key = keys[step] limit 1);
            else j := j -> places[step];
            end if;
        end loop;
        if bare and json_typeof(j) in ('string', 'null') then return j #>> '{{}}'; end if;
        return pg_temp.json_written(j);
        {_QUIETLY}""",
    "json_written(j json) returns text strict": """begin
        case json_typeof(j)
        when 'object' then return '{' || array_to_string(array(
            select pg_temp.json_string(key) || ':' || pg_temp.json_written(value)
            from json_each(j)), ',') || '}';
        when 'array' then return '[' || array_to_string(array(
            select pg_temp.json_written(value) from json_array_elements(j)), ',') || ']';
        when 'string' then return pg_temp.json_string(j #>> '{}');
        when 'number' then return pg_temp.json_number(j #>> '{}');
        else return coalesce(j #>> '{}', 'null');
        end case;""",
    "json_string(t text) returns text": r"""begin
        t := to_json(t);
        if strpos(t, '\u00') = 0 then return t; end if;
        t := replace(t, '\\', chr(1));
        for code in 11..31 loop
            t := replace(t, '\u' || lpad(to_hex(code), 4, '0'), '\u' || upper(lpad(to_hex(code), 4, '0')));
        end loop;
        return replace(t, chr(1), '\\');""",
    "json_number(t text) returns text": r"""declare x float8; begin
        if t !~ '[.eE]' then return case when t = '-0' then '0' else t end; end if;
        x := pg_temp.read_float(t);
        if x is null or abs(x) = 'Infinity' then return t; end if;
        t := pg_temp.float_text(x);
        if strpos(t, 'e') = 0 then return t; end if;
        if abs(x) < 1e-6 or abs(x) >= 1e21 then return regexp_replace(t, 'e\+?(-?)0*', 'e\1'); end if;
        return t::numeric || case when abs(x) > 1 then '.0' else '' end;""",
    "json_kind(t text) returns text": f"""declare kind text; begin
        kind := json_typeof(t::json);
        if kind = 'string' then return 'VARCHAR'; end if;
        if kind is distinct from 'number' then return upper(kind); end if;
        return case when t ~ '[.eE]' or t::numeric not between -9223372036854775808 and 18446744073709551615
            then 'DOUBLE' when strpos(t, '-') > 0 then 'BIGINT' else 'UBIGINT' end;
        {_QUIETLY}""",
    "json_names(t text) returns text[] strict": f"""begin
        if json_typeof(t::json) <> 'object' then return '{{}}'; end if;
        return array(select json_object_keys(t::json));
        {_QUIETLY}""",
    "is_json(t text) returns boolean strict": "begin return pg_temp.read_json(t) is not null;",
    # What the patch names comes last.
    "json_patched(t text, patch json) returns text strict": f"""begin
        return '{{' || array_to_string(array(
            select pg_temp.json_string(key) || ':' || pg_temp.json_written(value)
            from json_each(t::json) where patch -> key is null
        ) || array(
            select pg_temp.json_string(key) || ':'
                || pg_temp.json_patched(pg_temp.json_at(t, array[key], null, false), value)
            from json_each(patch) where json_typeof(value) <> 'null'
        ), ',') || '}}';
        {_QUIETLY}""",
}


OUR_ERROR = "PO001"
_CALL = re.compile(r"pg_temp\.(\w+)\(")


def _fail(message: str) -> str:
    return f"raise using errcode = '{OUR_ERROR}', message = {message};"


_ODD_SPELLING = _fail(
    "'a text is cast that this engine may read otherwise than DuckDB; "
    "bring it into the ISO or the plain decimal form first (values are never shown)'"
)
_NOT_CONVERTED = _fail(
    "'a value could not be converted to ' || kind || '; use try_cast() (values are never shown)'"
)
_NUMBER = r"'^\s*[+-]?([0-9]+(_[0-9]+)*\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]{1,4})?\s*$'"
_CLOCK = r"[0-9]{1,2}:[0-9]{2}(:[0-9]{2}(\.[0-9]+)?)?"
_OFFSET = r"(Z|UTC|[+-](0[0-9]|1[0-5])(:?[0-5][0-9])?)"
_MONTHS = ",".join(MONTHS)
_MONTH_STARTS = ",".join(each[:3] for each in MONTHS)

_FUNCTIONS = {
    "fail(reason text) returns void": f"begin {_fail('reason')}",
    "converted(result anyelement, absent boolean, kind text) returns anyelement": f"""begin
        if result is null and not absent then
            {_NOT_CONVERTED}
        end if;
        return result;""",
    "still_kept(name text, oldest bigint, wanted bigint) returns boolean": f"""begin
        if wanted < oldest then
            {_fail("'this run''s version of ' || name || ' is no longer kept; start a new run'")}
        end if;
        return true;""",
    "fit(n numeric, places int, low numeric, high numeric) returns numeric": """begin
        n := round(n, places);
        return case when n between low and high then n end;""",
    "read_number(t text) returns numeric": rf"""begin
        if length(t) < 5000 and t ~ {_NUMBER} then return replace(t, '_', '')::numeric; end if;
        if t ~* '^\s*0(x[0-9a-f_]+|b[01_]+)\s*$' then {_ODD_SPELLING} end if;
        return null;""",
    "read_float(t text) returns float8": rf"""declare n numeric; begin
        if t ~* '^\s*[+-]?(inf|infinity|nan)\s*$' then return t::float8; end if;
        if length(t) >= 5000 or t !~ {_NUMBER} then return null; end if;
        t := replace(t, '_', '');
        n := abs(t::numeric);
        if n > 1.7976931348623158e308 then return sign(t::numeric)::float8 * 'Infinity'; end if;
        if n < 2.5e-324 and n <> 0 then return sign(t::numeric)::float8 * 0; end if;
        return t::float8;""",
    "day_of(y int, m int, d int) returns date": """declare found date; begin
        if not (y between 1 and 9999 and m between 1 and 12 and d between 1 and 31) then return null; end if;
        found := make_date(y, m, 1) + (d - 1);
        return case when extract(day from found) = d then found end;""",
    "read_time(t text) returns time": rf"""declare p text[]; begin
        if t !~ '^\s*{_CLOCK}\s*$' then
            if t ~ '[0-9]:' then {_ODD_SPELLING} end if;
            return null;
        end if;
        p := string_to_array(btrim(t), ':');
        if t ~ '^\s*24:00[0:.]*\s*$' then {_ODD_SPELLING} end if;
        if p[1]::int > 23 or p[2]::int > 59 or left(p[3], 2)::int > 59 then return null; end if;
        return concat_ws(':', p[1], p[2], coalesce(left(p[3], 9), '00'))::time;""",
    "read_datetime(t text, any_offset boolean) returns timestamp": rf"""declare p text[]; begin
        t := btrim(t);
        if any_offset and strpos(t, ':') > 0 then t := regexp_replace(t, '{_OFFSET}$', ''); end if;
        if t !~ '^[0-9]{{4}}(-[0-9]{{1,2}}-|/[0-9]{{1,2}}/)[0-9]{{1,2}}([T ]{_CLOCK})?$' or t < '0001' then
            if t ~* '^\s*-?([0-9]{{2,}}[-/\\ ][0-9]{{1,2}}[-/\\ ][0-9]{{1,2}}([^0-9]|$)|inf|epoch)' then
                {_ODD_SPELLING}
            end if;
            return null;
        end if;
        p := string_to_array(translate(t, '/T ', '---'), '-');
        return pg_temp.day_of(p[1]::int, p[2]::int, p[3]::int)
            + case when p[4] is null then time '00:00' else pg_temp.read_time(p[4]) end;""",
    "read_timestamp(t text) returns timestamptz": rf"""declare zone text; local timestamp; begin
        t := btrim(t);
        if strpos(t, ':') > 0 then zone := substring(t from '{_OFFSET}$'); end if;
        if zone is null then return pg_temp.read_datetime(t, false); end if;
        t := left(t, -length(zone));
        if (right(t, 1) = ' ') <> (zone = 'UTC') then return null; end if;
        local := pg_temp.read_datetime(t, false);
        if zone not in ('Z', 'UTC') then
            zone := rpad(replace(zone, ':', ''), 5, '0');
            local := local - (left(zone, 3) || ':' || right(zone, 2))::interval;
        end if;
        return local at time zone 'UTC';""",
    "read_local(t text, formats text[]) returns timestamp": rf"""
        declare p text[]; months text[] := '{{{_MONTHS}}}'; at int; begin
        if formats[1] = '%I:%M%p' then
            p := regexp_match(t, '^([0-9]{{1,2}})(:[0-9]{{2}}(?::[0-9]{{2}}(?:\.[0-9]{{1,6}})?)?)([AP])M$');
            if p is null or p[1]::int not between 1 and 12 then return null; end if;
            return date '1900-01-01' + pg_temp.read_time(p[1]::int % 12 + 12 * (p[3] = 'P')::int || p[2]);
        end if;
        t := regexp_replace(btrim(t), '^([0-9]{{4}})([0-9]{{2}})([0-9]{{2}})$', '\1 \2 \3');
        p := string_to_array(t, ' ');
        if cardinality(p) <> 3 then return null; end if;
        if p[1] ~ '^[0-9]{{4}}$' then p := array[p[3], p[2], p[1]];
        elsif p[1] ~ '^[A-Z]' or (formats[1] = '%m %d %Y' and p[2] ~ '^[0-9]') then
            p := array[p[2], p[1], p[3]];
        end if;
        for at in 1..12 loop
            if p[2] in (months[at], left(months[at], 3)) then p[2] := at; end if;
        end loop;
        if array_to_string(p, ' ') !~ '^[0-9]{{1,2}} [0-9]{{1,2}} [0-9]{{4}}$' then return null; end if;
        return pg_temp.day_of(p[3]::int, p[2]::int, p[1]::int);""",
    # DuckDB also takes a trailing comma, NaN and Infinity.
    "read_json(t text) returns text": r"""declare bare text; begin
        begin
            perform t::json;
        exception when data_exception then
            bare := regexp_replace(t, '"([^"\\[:cntrl:]]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*"', '""', 'g');
            bare := regexp_replace(bare, '\y(nan|inf|infinity)\y', '0', 'gi');
            perform regexp_replace(bare, '([^[{,\s])\s*,\s*([]}])', '\1\2', 'g')::json;
        end;
        return t;
        exception when data_exception then return null;""",
    "read_utf8(b bytea) returns text": """begin
        return convert_from(b, 'UTF8');
        exception when data_exception then return null;""",
    "read_hex(t text) returns bytea": """begin
        if t ~ '^[0-9a-fA-F]*$' then return decode(repeat('0', length(t) % 2) || t, 'hex'); end if;
        return null;""",
    # From 2^53 on, PostgreSQL may print a digit more than the shortest text that reads back the same.
    "float_text(x float8) returns text": r"""declare t text := x::text; shorter text; begin
        if t in ('NaN', 'Infinity', '-Infinity') then return lower(replace(t, 'inity', '')); end if;
        if abs(x) >= 1e15 and abs(x) < 1e16 then t := t::numeric::text;
        elsif abs(x) between 1e16 and 1e308 then
            for places in reverse 15..0 loop
                shorter := btrim(to_char(x, '9.' || repeat('9', places) || 'EEEE'));
                exit when shorter::float8 <> x;
                t := regexp_replace(shorter, '\.?0*e', 'e');
            end loop;
        end if;
        return case when t ~ '[.e]' then t else t || '.0' end;""",
    "exactly(whole float8) returns numeric": """declare factor numeric := 1; begin
        if not abs(whole) < 'Infinity' then return null; end if;
        while abs(whole) >= 9e18 loop whole := whole / 2; factor := factor * 2; end loop;
        return whole::bigint * factor;""",
    "round_away(x float8) returns float8": """begin
        return case when abs(x - trunc(x)) = 0.5 then trunc(x) + sign(x) else round(x) end;""",
    # A product can be rounded up to a half that the value is short of, as 2.675 * 100 is. DuckDB looks at
    # what that rounding lost, which is found here from the factors' halves, whose products are exact.
    "round_float(x float8, places int) returns float8": """
        declare scale float8 := power(10::float8, abs(places)); y float8; a float8; b float8; begin
        if places < 0 then return pg_temp.round_away(x / scale) * scale; end if;
        if abs(x) > 1e308 / scale then return x; end if;
        y := x * scale;
        if abs(y - trunc(y)) <> 0.5 then return round(y) / scale; end if;
        a := x * 134217729 - (x * 134217729 - x);
        b := scale * 134217729 - (scale * 134217729 - scale);
        if sign(x) * (a * b - y + a * (scale - b) + (x - a) * b + (x - a) * (scale - b)) < 0 then
            return trunc(y) / scale;
        end if;
        return (trunc(y) + sign(y)) / scale;""",
    # Of a repeated hour, whole days lead DuckDB to the one with the same offset, and PostgreSQL to the later.
    "shifted(instant timestamptz, span interval) returns timestamptz": """
        declare straight timestamptz := instant + extract(day from span) * interval '24 hours'; begin
        return case when straight <> instant and straight::timestamp = (instant + span)::timestamp
            then straight else instant + span end;""",
    "read_formatted(t text, pattern text, fields text) returns timestamp": rf"""
        declare p text[] := regexp_match(t, pattern); y int; m int; h int; minute int; second int; begin
        if t ~* '^\s*-?(infinity|epoch)' then {_ODD_SPELLING} end if;
        if p is null then return null; end if;
        y := p[strpos(fields, 'y')];
        y := coalesce(p[strpos(fields, 'Y')]::int, y + case when y < 69 then 2000 else 1900 end, 1900);
        if y = 0 then {_ODD_SPELLING} end if;
        m := (strpos('{_MONTH_STARTS}', upper(left(p[strpos(fields, 'b')], 3))) + 3) / 4;
        h := p[strpos(fields, 'I')];
        if h not between 1 and 12 then return null; end if;
        h := h % 12 + 12 * (upper(p[strpos(fields, 'p')]) = 'PM')::int;
        h := coalesce(h, p[strpos(fields, 'H')]::int, 0);
        minute := coalesce(p[strpos(fields, 'M')], '0');
        second := coalesce(p[strpos(fields, 'S')], '0');
        if h > 23 or minute > 59 or second > 59 then return null; end if;
        m := coalesce(m, p[strpos(fields, 'm')]::int, 1);
        return pg_temp.day_of(y, m, coalesce(p[strpos(fields, 'd')]::int, 1)) + make_time(h, minute, second)
            + rpad(coalesce(p[strpos(fields, 'f')], ''), 6, '0')::int * interval '1 microsecond';""",
    "divide(x float8, y float8) returns float8": """begin
        if y = 0 then return x * replace(y::text, '0', 'Infinity')::float8; end if;
        return x / y;""",
    "remainder(x float8, y float8) returns float8": """
        declare rest float8 := abs(x); step float8 := abs(y); begin
        if x is null or y is null then return null; end if;
        if y = 0 or y = 'NaN' or not rest < 'Infinity' then return 'NaN'; end if;
        while step <= rest / 2 loop step := step * 2; end loop;
        while rest >= abs(y) loop
            if rest >= step then rest := rest - step; end if;
            step := step / 2;
        end loop;
        return sign(x) * rest;""",
    "logarithm(x float8, common boolean) returns float8": """begin
        return case when x < 0 then 'NaN' when x = 0 then '-Infinity'
            when common then log(x) else ln(x) end;""",
    "part_of(t text, start bigint, size bigint) returns text": """begin
        if start < 0 then start := length(t) + start + 1; end if;
        if size < 0 then start := start + size; size := -size; end if;
        return substr(t, start::int, size::int);""",
    "piece(t text, mark text, place int) returns text": """begin
        if place = 0 then return left(t || mark, 0); end if;
        if mark = '' then return pg_temp.part_of(t, place, 1); end if;
        return split_part(t, mark, place);""",
    "earlier(a anyelement, b anyelement) returns anyelement strict": "begin return a;",
    "later(a anyelement, b anyelement) returns anyelement strict": "begin return b;",
    **FUNCTIONS,
}
# With a strict step, an aggregate passes NULLs by.
_AGGREGATES = {"first_known": "earlier", "last_known": "later"}
_LAST_CASED = 0x1F000


def needed_by(sql: str) -> Iterator[tuple[str, str]]:
    """The functions that it calls, and those that they call, each with the statement that creates it."""
    for name in dict.fromkeys(_CALL.findall(sql)):
        if step := _AGGREGATES.get(name):
            yield from needed_by(f"pg_temp.{step}(")
            parts = f"sfunc = pg_temp.{step}, stype = anyelement"
            yield name, f"create or replace aggregate pg_temp.{name}(anyelement) ({parts})"
        elif body := _definition(name):
            yield from needed_by(body.replace(f"pg_temp.{name}(", ""))  # It may call itself.
            yield name, f"create or replace function pg_temp.{body}"


@cache
def _definition(name: str) -> str | None:
    if name in ("lower_case", "upper_case"):
        head, body = f"{name}(t text) returns text", _recased(name.removesuffix("_case"))
    elif found := [each for each in _FUNCTIONS.items() if each[0].startswith(f"{name}(")]:
        ((head, body),) = found
    else:
        return None
    return f"{head} language plpgsql stable as $body$ {body} end $body$"


def _recased(way: str) -> str:
    """Letter by letter, as DuckDB does it, whatever locales the server has."""
    ways: list[Callable[[str], str]] = [str.lower] if way == "lower" else [str.upper, str.title]
    pairs = {"İ": "i"} if way == "lower" else {"ß": "ẞ"}
    for letter in filter(str.isprintable, map(chr, range(_LAST_CASED))):
        if (other := next((each for change in ways if len(each := change(letter)) == 1), letter)) != letter:
            pairs[letter] = other
    return f"""begin
        if octet_length(t) = length(t) then return {way}(t collate "C"); end if;
        return translate(t, {quoted("".join(pairs))}, {quoted("".join(pairs.values()))});"""
