from functools import partial

import pytest
from promises import snapshots


def pytest_addoption(parser):
    parser.addoption("--record", action="store_true", help="add what is newly public to tests/promises/public")


@pytest.fixture
def keeps(request):
    return partial(snapshots.compare, record=request.config.getoption("--record", False))
