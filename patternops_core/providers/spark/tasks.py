"""Runs PatternOps' own code on executors that have the very same code installed.

Tasks, their results and their rows are all encrypted under the session's key. No error of a task reaches
Spark, which would log it with the values that it quotes.
"""

import hashlib
import pickle
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pyarrow as pa

from patternops_core.contracts.errors import TerminalError, TransientError
from patternops_core.providers.spark import encryption

OUTPUT = "block binary, result binary"
_OUTPUT = pa.schema({"block": pa.binary(), "result": pa.binary()})
UNUSABLE = "the executors cannot run this release of PatternOps; install it in their Python"

Task = Callable[[], object]


def encrypted(tasks: Sequence[Task], key: bytes) -> pa.Table:
    payloads = [encryption.encrypt(key, pickle.dumps(each)) for each in tasks]
    return pa.table({"number": pa.arange(0, len(tasks)), "task": pa.array(payloads, pa.binary())})


def runner(types: Sequence[str]) -> Callable[[Iterable[pa.RecordBatch]], Iterator[pa.RecordBatch]]:
    """Give the function for `mapInArrow`. `types` are those of the rows that the tasks yield."""
    return partial(_run_all, _fingerprint(), types)


def results(outputs: Iterable[bytes], count: int, key: bytes) -> list[Any]:
    found = [pickle.loads(encryption.decrypt(key, each)) for each in outputs]
    if any(number is None for number, _ in found):
        raise TerminalError(UNUSABLE)
    found.sort(key=lambda each: each[0])
    if [number for number, _ in found] != list(range(count)):
        raise TransientError("Spark did not keep the output of each task exactly once")
    return [result for _, result in found]


def _run_all(
    fingerprint: str, types: Sequence[str], batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    for row in (row for batch in batches for row in batch.to_pylist()):
        key, outcome = row["key"], (None, None)
        if fingerprint == _fingerprint():
            outcome = row["number"], (yield from _run(row["task"], key, types))
        yield pa.record_batch([[None], [encryption.encrypt(key, pickle.dumps(outcome))]], _OUTPUT)


def _run(task: bytes, key: bytes, types: Sequence[str]) -> Generator[pa.RecordBatch, None, Any]:
    try:
        result = pickle.loads(encryption.decrypt(key, task))()
        while isinstance(result, Generator):
            try:
                batch = next(result)
            except StopIteration as end:
                return end.value
            for block in encryption.blocks_of(batch, types):
                yield pa.record_batch([[encryption.encrypt(key, block)], [None]], _OUTPUT)
    except Exception:
        return None
    return result


@cache
def _fingerprint() -> str:
    """Digest the code that reads. A version number would not tell two builds of one release apart."""
    digest = hashlib.sha256(f"{version('pyarrow')} {version('duckdb')}".encode())
    for file in sorted(Path(__file__).parents[2].rglob("*.py")):
        digest.update(file.read_bytes())
    return digest.hexdigest()
