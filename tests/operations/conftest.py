import pytest

from tests.support.fleet import WALKER, Fleet


@pytest.fixture
def fleet(tmp_path, redis_url):
    settings = {"FLEET_STORE_ITEMS": True, "RETRY_ENABLED": False, "DOWNLOAD_DELAY": 0}
    with Fleet(tmp_path, redis_url, "walker", WALKER, settings) as fleet:
        yield fleet
