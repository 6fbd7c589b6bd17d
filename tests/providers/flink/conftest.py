import pytest

from scripts import services


@pytest.fixture(scope="session")
def cluster():
    running = services.running()
    return (
        running["flink"] if "flink" in running else pytest.skip("no Flink is running; run `make test-flink`")
    )


@pytest.fixture(scope="session")
def engine(cluster):
    return {"type": "flink", "gateway": cluster["gateway"], "cluster": cluster["cluster"]}
