import pytest

from tests.compat.shop import serve_shop
from tests.support.site import Site


@pytest.fixture
def shop():
    with Site(serve_shop) as site:
        yield site
