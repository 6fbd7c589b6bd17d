"""The dbt process. Its arguments are the module to serve, its parent's process id and its scratch folder."""

import os
import shutil
import signal
import sys
import threading
import time
from collections.abc import Callable
from importlib import import_module

_POLL_SECONDS = 0.1
_CANCEL_SECONDS = 5


def _end_with(parent: int, scratch: str, cancels: list[Callable[[], None]]) -> None:
    while os.getppid() == parent:
        time.sleep(_POLL_SECONDS)
    for cancel in cancels:  # A warehouse would go on with a query, and keep its locks.
        (thread := threading.Thread(target=cancel, daemon=True)).start()
        thread.join(_CANCEL_SECONDS)
    shutil.rmtree(scratch, ignore_errors=True)
    os.killpg(0, signal.SIGKILL)


def main(module: str, parent: int, scratch: str) -> None:
    cancels: list[Callable[[], None]] = []
    (watcher := threading.Thread(target=_end_with, args=(parent, scratch, cancels), daemon=True)).start()
    # The pipes move out of the way, so that nothing that dbt or a model prints can get into them.
    asked, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    nowhere = os.open(os.devnull, os.O_RDWR)
    os.dup2(nowhere, 0)
    os.dup2(nowhere, 1)
    server = import_module(f"{__package__}.{module}")  # Takes seconds, in which the parent may die.
    cancels += [server.cancel] if hasattr(server, "cancel") else []
    try:
        server.serve(asked, answers)
        answers.flush()
    except BaseException:
        time.sleep(2 * _POLL_SECONDS)  # A broken pipe may be the first sign that the parent has died.
        if os.getppid() != parent:
            watcher.join()
        os._exit(1)
    os._exit(0)  # No thread that a model has left may hold it up.


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), sys.argv[3])
