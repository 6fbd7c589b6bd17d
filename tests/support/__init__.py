"""What the tests share. Importing it prepares the process for a long run of them."""

import gc
import os
import shutil
import tempfile
from pathlib import Path

_MEMORY_DISK = "/dev/shm"
_ROOM_NEEDED = 8 << 30

# As in the command line. With the orchestrators imported, the usual threshold takes a tenth of the time.
gc.set_threshold(200_000)

# Each run syncs many small files, which on a disk takes a sixth of the time. `--basetemp` keeps the files.
if (
    "TMPDIR" not in os.environ
    and os.access(_MEMORY_DISK, os.W_OK)
    and shutil.disk_usage(_MEMORY_DISK).free > _ROOM_NEEDED
    and not os.statvfs(_MEMORY_DISK).f_flag & os.ST_NOEXEC
):
    _folder = tempfile.TemporaryDirectory(prefix="patternops-", dir=_MEMORY_DISK, ignore_cleanup_errors=True)
    Path(_folder.name).chmod(0o711)  # Under root, a test's PostgreSQL runs as another user.
    os.environ["TMPDIR"] = tempfile.tempdir = _folder.name
