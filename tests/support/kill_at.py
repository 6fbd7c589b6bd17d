"""`python kill_at.py MODULE:FUNCTION before|after ARGUMENTS...` runs the command line, and is killed there."""

import os
import signal
import sys
from datetime import timedelta
from pkgutil import resolve_name

from patternops_core.cli.main import main
from patternops_core.echo import journal

if __name__ == "__main__":
    target, when = sys.argv.pop(1), sys.argv.pop(1)
    owner_name, _, name = target.rpartition("." if "." in target.partition(":")[2] else ":")
    owner = resolve_name(owner_name)
    original = getattr(owner, name)

    def dying(*arguments, **keywords):
        if when == "after":
            original(*arguments, **keywords)
        os.kill(os.getpid(), signal.SIGKILL)

    setattr(owner, name, dying)
    journal.LEASE = timedelta(0)
    main()
