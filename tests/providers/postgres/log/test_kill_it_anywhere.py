"""Sixteen tables end equal to their source, though it is written to all the while and runs are killed."""

import pytest

from tests.support import processes
from tests.support.replica import Replica, new_databases

pytestmark = pytest.mark.postgres
LOG = "patternops_core.providers.postgres.log"
KILLS = (
    (f"{LOG}.slot:Slot.prepare", "after"),
    ("patternops_core.gate.commit:_land", "before"),
    (f"{LOG}.slot:Slot.advance", "after"),
    None,
    (f"{LOG}.events:Events.decode", "after"),
    ("patternops_core.gate.commit:_land", "before"),
    ("patternops_core.gate.commit:_land", "after"),
    (f"{LOG}.slot:Slot.advance", "after"),
    ("patternops_core.toolkit.database.session:Session.send_commit", "before"),
    ("patternops_core.toolkit.database.session:Session.send_commit", "after"),
)


def test_under_the_local_runner(project, postgres_server):
    with new_databases(postgres_server, 2) as urls:
        replica = Replica(project, *urls)
        with replica.written_to():
            for kill in KILLS:
                if kill:
                    processes.killed(project.root, *kill, "run", "shop.yaml", "--jobs", "4")
                else:
                    project.cli("run", "shop.yaml", "--jobs", "4")
        project.complete("shop")
        replica.assert_equal()
