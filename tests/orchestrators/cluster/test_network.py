"""The plant is as closed as the other tests take it to be, and `doctor` tells each machine so."""

import json
import socket
from contextlib import ExitStack
from urllib.parse import urlsplit

import pytest

from tests.orchestrators.cluster.company import Company

pytestmark = pytest.mark.cluster

WORKERS_LOG_PORT = 8793


def test_the_control_side_reaches_neither_the_source_nor_a_worker(servers):
    plant = servers.plant
    with plant.entered():
        worker = socket.create_server((plant.inside, WORKERS_LOG_PORT))
    with worker:
        for port in (urlsplit(servers.meters["url"]).port, WORKERS_LOG_PORT):
            before = plant.refused()
            with plant.entered():
                socket.create_connection((plant.inside, port), 30).close()
            with pytest.raises(ConnectionRefusedError):
                socket.create_connection((plant.inside, port), 30)
            assert plant.refused() == before + 1


def test_doctor_passes_a_machine_only_for_the_zone_that_it_is_in(servers, tmp_path):
    def doctor(machine, *options, status=0):
        found = machine.run(
            "doctor", "patternops", "doctor", company.project.root, "--json", *options, status=status
        )
        return {each["subject"]: each["state"] for each in json.loads(found)["findings"]}

    with ExitStack() as stack:
        company = Company("doctor", tmp_path, servers, stack)
        inside, *_, outside = company.workers
        outside.variables["METERS_URL"] = company.meters.url

        assert doctor(company.control)["state"] == "ok"
        assert doctor(inside, "--zone", "plant")["connection meters"] == "ok"
        found = doctor(outside, "--zone", "plant", status=1)
        assert [subject for subject, state in found.items() if state == "failed"] == ["connection meters"]
