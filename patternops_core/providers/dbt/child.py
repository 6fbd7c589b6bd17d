"""The dbt process. Its arguments are its parent's process id and its scratch folder."""

import os
import shutil
import signal
import sys
import threading
import time

_POLL_SECONDS = 0.1


def _end_with(parent: int, scratch: str) -> None:
    while os.getppid() == parent:
        time.sleep(_POLL_SECONDS)
    shutil.rmtree(scratch, ignore_errors=True)
    os.killpg(0, signal.SIGKILL)


def main(parent: int, scratch: str) -> None:
    threading.Thread(target=_end_with, args=(parent, scratch), daemon=True).start()
    # The pipes move out of the way, so that nothing that dbt or a model prints can get into them.
    asked, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    nowhere = os.open(os.devnull, os.O_RDWR)
    os.dup2(nowhere, 0)
    os.dup2(nowhere, 1)
    from patternops_core.providers.dbt.build import serve  # Takes seconds, in which the parent may die.

    try:
        serve(asked, answers)
        answers.flush()
    except BaseException:
        time.sleep(2 * _POLL_SECONDS)  # A broken pipe may be the first sign that the parent has died.
        os._exit(1)
    os._exit(0)  # No thread that a model has left may hold it up.


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])
