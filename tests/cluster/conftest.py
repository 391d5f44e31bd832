import pytest
from fleet import Fleet
from services import services  # noqa: F401


@pytest.fixture
def fleet(request, project, services):  # noqa: F811
    made = Fleet(project, services, **getattr(request, "param", {}))
    yield made
    made.close()
