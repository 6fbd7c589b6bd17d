"""Stores a small project with the PatternOps on the path, and packs it as a fixture for later releases.

Run it with a checkout of a release first on PYTHONPATH, and give it the archive to write.
"""

import shutil
import sys
import tarfile
import tempfile
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

from patternops_core.compiler.project import compile_file
from patternops_core.contracts import audit
from patternops_core.policy.windows import named_window
from patternops_core.runtime.local import run_locally
from patternops_core.runtime.request import RunRequest

PROFILE = """\
profiles:
  dev:
    mask_key: ${file:mask.txt}
    connections: {db: {type: sql, url: "sqlite:///d.db"}}
"""
PIPELINE = """\
pipeline: p
stages:
  events:
    acquire: {object: "events/*.csv", incremental: files}
    columns: {mail: {type: text, mask: hash}, seq: {type: integer, min: 0}}
    policy: {quarantine: {limit: 1}}
  current:
    transform: {sql: from events, incremental: {changes: events}}
    write: {mode: merge, key: id, order_by: seq, delete_when: gone}
  tiers: {acquire: {object: tiers.csv}, write: {mode: history, key: id}}
  orders: {acquire: {object: orders.csv, incremental: {cursor: id}}}
  daily: {transform: "select 1 as id, day($window_start) as day", write: {mode: merge, key: id}}
  batches: {acquire: {object: tiers.csv}}
  archive: {transform: {sql: from batches, incremental: {changes: batches}}}
  to_current: {publish: {dataset: current, to: db, object: people, write: {mode: merge, key: id}}}
  to_orders: {publish: {dataset: orders, to: db, object: orders, write: append}}
"""
DAYS = {
    "2025-01-01": {
        "events/1.csv": "id,mail,seq,gone\n1,a,1,false\n2,b,1,false\n3,c,1,false\n4,d,-1,false\n",
        "tiers.csv": "id,tier\n1,basic\n",
        "orders.csv": "id,total\n1,10\n",
    },
    "2025-01-03": {
        "events/2.csv": "id,mail,seq,gone\n2,b,5,true\n",
        "tiers.csv": "id,tier\n1,gold\n",
        "orders.csv": "id,total\n1,10\n2,20\n",
    },
}


def store_project(root: Path) -> None:
    (root / "events").mkdir()
    first = {"patternops.yaml": PROFILE, "p.yaml": PIPELINE, "mask.txt": "a-key-for-tests-only-4f1d7c"}
    for day, files in DAYS.items():
        for name, text in (first | files).items():
            (root / name).write_text(text)
        plan = compile_file(root / "p.yaml")
        report = run_locally(plan, RunRequest(run_id=day, window=named_window(plan.definition.schedule, day)))
        assert report.status == "completed", report
    shutil.rmtree(root / ".patternops/scratch")


def _anonymous(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    return entry.replace(uid=0, gid=0, uname="", gname="", deep=False)


if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.object(audit.socket, "gethostname", return_value="fixture"),
        mock.patch.object(audit, "pwd", mock.Mock(getpwuid=lambda uid: SimpleNamespace(pw_name="fixture"))),
    ):
        store_project(Path(folder))
        with tarfile.open(sys.argv[1], "w:gz") as archive:
            for path in sorted(Path(folder).iterdir()):
                archive.add(path, path.name, filter=_anonymous)
