"""Classifies what goes wrong. Flink's words may quote a value or the SQL, so none of them is kept."""

import re

from patternops_core.contracts.errors import OutOfMemoryError, StageError, TerminalError, TransientError
from patternops_core.definition.types import PLAIN_TYPES
from patternops_core.providers.flink.library import BUILD
from patternops_core.toolkit.transpiler.faults import CAUSES

_REBUILD = f"run `{BUILD}` for each of Flink's machines, and restart it"
_OURS = re.compile(r"patternops\.flink\.Fault: patternops_fault ([a-z]+)(?: ([a-z_]{1,20})$)?", re.MULTILINE)
_FAULTS = {
    **CAUSES,
    "argument": "a function was given a value that it cannot take",
    "stored": "a file of the store does not hold what its dataset says; was it changed by another tool?",
    "edition": f"Flink has the library of another release of PatternOps; {_REBUILD}",
}
_BY_SIGN: dict[str, tuple[type[StageError], str]] = {
    r"factory for identifier 'patternops'|ClassNotFoundException: (patternops|com\.google\.re2j)": (
        TerminalError,
        f"Flink lacks the library of PatternOps; {_REBUILD}",
    ),
    "SingleValueAggFunction|Single value agg": (TerminalError, CAUSES["subquery"]),
    "is not being grouped": (TerminalError, CAUSES["ungrouped"]),
    "OutOfMemoryError|MemoryAllocationException|Insufficient number of network buffers": (
        OutOfMemoryError,
        "Flink ran out of memory; give it more, or split the stage",
    ),
    "UnsupportedFileSystemSchemeException": (TerminalError, "Flink lacks its plugin for S3; install it"),
    r"\(Permission denied\)|AccessDeniedException|Mkdirs failed": (
        TerminalError,
        "Flink may not use the store; let its user read and write there",
    ),
    "FileNotFoundException|NoSuchFileException": (
        TransientError,
        "Flink does not find a file of the store; each of its machines needs the store under the same path",
    ),
    "NoResourceAvailableException": (TransientError, "Flink has too few free slots; see `parallelism`"),
    r"Session '[^']*' does not exist": (TransientError, "Flink's gateway has lost the session"),
    r"IOException|Connect\w*Exception|Timeout\w*Exception|TransportException|RetryException"
    r"|RejectedExecutionException|TaskManager .* (timed out|no longer reachable)|is shutting down"
    r"|FlinkJobNotFoundException|Disconnect from JobManager": (
        TransientError,
        "Flink lost a machine, a connection or a disk",
    ),
}
_CAUSE = re.compile(r"^(?:Caused by: )?(?:[a-z0-9]+\.)+([A-Z]\w+(?:Exception|Error))\b", re.MULTILINE)


def of_trace(trace: str, where: str) -> StageError:
    """`where` says in which of Flink's records the rest is."""
    which = f"({where}; values are never shown)"
    if (ours := _OURS.search(trace)) and ours[1] in _FAULTS:
        type_ = ours[2].upper() if ours[2] in (*PLAIN_TYPES, "decimal") else "its type"
        return TerminalError(f"{_FAULTS[ours[1]].format(type_)} {which}")
    for signs, (kind, cause) in _BY_SIGN.items():
        if re.search(signs, trace):
            return kind(f"{cause} {which}")
    causes = _CAUSE.findall(trace) or ["an error"]
    return TerminalError(f"Flink failed with {causes[-1]}; write the SQL another way {which}")
