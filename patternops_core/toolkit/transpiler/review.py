"""Finds at validation what a dialect would refuse, by compiling it with the types that are known."""

from collections.abc import Callable, Iterator, Mapping

from sqlglot import exp

from patternops_core.contracts.errors import TerminalError
from patternops_core.contracts.provider import ColumnTypes
from patternops_core.contracts.relation import HIDDEN_COLUMNS
from patternops_core.definition.document import Place
from patternops_core.definition.pipeline import Stage
from patternops_core.sql.analysis import dataset_of, offset_of
from patternops_core.sql.binding import NOW, fix_clock
from patternops_core.toolkit.transpiler.compiler import Compiler
from patternops_core.toolkit.transpiler.queries import render_query
from patternops_core.toolkit.transpiler.scope import Scope
from patternops_core.toolkit.transpiler.sources import fields_of
from patternops_core.toolkit.transpiler.terms import UNKNOWN, Table, Term, UnsupportedError, neutral

MakeCompiler = Callable[[Callable[[exp.Table], Table], Mapping[str, str]], Compiler]


def review_query(
    make: MakeCompiler, tree: exp.Expr, tables: Mapping[str, ColumnTypes], parameters: ColumnTypes
) -> Iterator[tuple[int, str]]:
    names_hidden = any(each.name.lower() in HIDDEN_COLUMNS for each in tree.find_all(exp.Identifier))

    def table_of(dataset: str) -> Table:
        types = tables[dataset]
        columns = tuple((name, type_ or UNKNOWN) for name, type_ in types.items() if name != "*")
        return Table("", columns, is_open="*" in types or names_hidden)

    named = (each.name for each in tree.find_all(exp.Placeholder))
    known = {name: parameters.get(name) or UNKNOWN for name in (*named, *parameters)} | {NOW: "timestamp"}
    compiler = make(lambda node: table_of(dataset_of(node) or ""), known)
    compiler.is_reviewing = True
    fixed = fix_clock(exp.Paren(this=tree.copy())).this
    try:
        if isinstance(tree, exp.Query):
            for _, type_ in render_query(compiler, fixed, Scope()).columns:
                if UNKNOWN not in type_:
                    compiler.convert(Term("c", type_), neutral(type_))
        else:
            row = table_of("")
            compiler.term(fixed, Scope(fields=fields_of(row, "", "t"), is_open=row.is_open))
    except UnsupportedError as error:
        yield _offset(error.node), str(error)
    except TerminalError:  # A mistake on any engine, which the compiler or the run reports.
        return
    except RecursionError:
        yield 0, "the SQL is nested too deeply for this engine; split it into CTEs or stages"


def _offset(node: exp.Expr | None) -> int:
    """A keyword has no position of its own, so it takes that of what is around it."""
    while node and not offset_of(node):
        node = node.parent
    return offset_of(node) if node else 0


def review_columns(
    compiler: type[Compiler], translate: Callable[[str], object], stage: Stage
) -> Iterator[tuple[Place, str]]:
    """Finds what an engine that runs the gate cannot do for a column. `translate` reads a pattern."""
    for name, column in stage.columns.items():
        if column.mask == "scrub" and not compiler.can_scrub:
            yield ("columns", name, "mask"), str(UnsupportedError("`scrub`", "use another mask"))
        if column.path and not compiler.can_read_paths:
            yield ("columns", name, "path"), str(UnsupportedError("`path`", "flatten the source"))
        try:
            translate(column.pattern or "")
        except UnsupportedError as error:
            yield ("columns", name, "pattern"), str(error)
