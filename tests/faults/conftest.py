import pytest

from tests.faults.deployment import Servers


@pytest.fixture(scope="package")
def servers(tmp_path_factory):
    with Servers(tmp_path_factory.mktemp("servers")) as own:
        yield own
