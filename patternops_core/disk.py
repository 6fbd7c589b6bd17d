"""Writing to a local disk so that a kill at any moment leaves nothing half done."""

import fcntl
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_SCRATCH_PREFIX = ".patternops-scratch-"


def flush(path: Path) -> None:
    """Make a file's content, or a folder's listing, survive a power cut."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def make_folder(folder: Path) -> None:
    """Create a folder of our own, which git and Airflow's file scan both pass over."""
    if not folder.is_dir():
        folder.mkdir(parents=True, exist_ok=True)
        (folder / ".gitignore").write_text("*\n")
        # Together these mean "everything", whether Airflow reads globs or regular expressions.
        (folder / ".airflowignore").write_text(".*\n[^.]*\n")


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """A private folder that is removed on exit or, after a kill, by the next caller."""
    parent.mkdir(parents=True, exist_ok=True)
    _remove_abandoned(parent)
    folder, lock = _claim(parent)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        os.close(lock)


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Yield a path to write; on success it takes the target's place in one step."""
    with scratch_folder(target.parent) as folder:
        draft = folder / "draft"
        yield draft
        if target.exists():
            shutil.copymode(target, draft)
        flush(draft)
        draft.replace(target)
    flush(target.parent)


def create_once(target: Path, content: str) -> str:
    """Create a private file unless it exists, and return what it holds. One of several racers wins."""
    if not target.exists():
        with scratch_folder(target.parent) as folder, suppress(FileExistsError):
            draft = folder / "draft"
            draft.touch(mode=0o600)
            draft.write_text(content)
            flush(draft)
            os.link(draft, target)
        flush(target.parent)
    return target.read_text()


def _claim(parent: Path) -> tuple[Path, int]:
    while True:
        folder = parent / f"{_SCRATCH_PREFIX}{secrets.token_hex(6)}"
        folder.mkdir(mode=0o700)
        # Until it is locked, another process may take it for abandoned and remove it.
        with suppress(FileNotFoundError):
            lock = os.open(folder, os.O_RDONLY)
            with suppress(OSError):  # Where locks do not work, nobody cleans up either.
                fcntl.flock(lock, fcntl.LOCK_SH)
            if folder.exists():
                return folder, lock
            os.close(lock)


def _remove_abandoned(parent: Path) -> None:
    for folder in parent.glob(f"{_SCRATCH_PREFIX}*"):
        with suppress(OSError):
            lock = os.open(folder, os.O_RDONLY)
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(folder)
            finally:
                os.close(lock)
