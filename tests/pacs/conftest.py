import pytest

from tests.support import orthanc as real
from tests.support.pacs import Hospital, proxy_to


@pytest.fixture(scope="session")
def running_orthanc(server, tmp_path_factory):
    if not real.INSTALLED:
        pytest.skip("Orthanc is not installed: Debian's orthanc, orthanc-postgresql and orthanc-dicomweb")
    with real.running(tmp_path_factory.mktemp("orthanc"), server.url, "orthanc") as orthanc:
        yield orthanc


@pytest.fixture
def orthanc(running_orthanc):
    running_orthanc.empty()
    return running_orthanc


@pytest.fixture
def proxy(orthanc):
    with proxy_to(orthanc.url) as proxy:
        yield proxy


@pytest.fixture(scope="session")
def pictures(shared_data):
    return sorted((shared_data / "chest-xray/images").iterdir())


@pytest.fixture
def hospital(db, url, orthanc, proxy, pictures):
    return Hospital(db, url, orthanc, proxy, pictures)
