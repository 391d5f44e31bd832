import gc
import os

import pytest

pytest.register_assert_rewrite("scratch")

from models.real_ollama import ollama  # noqa: E402, F401
from scratch import Project, needs  # noqa: E402

from longstride.settings import Backend  # noqa: E402
from longstride.testing import ScriptedModel  # noqa: E402


@pytest.fixture
def model():
    with ScriptedModel() as scripted:
        yield scripted


@pytest.fixture
def project(tmp_path, model):
    made = Project(tmp_path.resolve(), model)
    yield made
    made.close()


@pytest.fixture(params=[Backend.BUBBLEWRAP, Backend.LANDLOCK])
def backend(request, project):
    """Runs a test under each sandbox of Linux."""
    needs(request.param)
    project.configure(f'sandbox = "{request.param}"\n')
    return request.param


def pytest_collection_modifyitems(items):
    """Those with real programs are the longest, so no worker is left with one at the end."""
    items.sort(key=lambda item: not item.get_closest_marker("real"))


def pytest_collection():
    gc.set_threshold(50_000)  # imports make many objects and no garbage


def pytest_xdist_auto_num_workers():
    """One more than there are cores, since tests also wait."""
    return os.cpu_count() + 1


def pytest_sessionfinish(session):
    """In CI everything that a test needs is installed, so a skip would hide a fault."""
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("CI") and reporter and reporter.stats.get("skipped"):
        reporter.write_line("\nA skipped test fails CI.")
        session.exitstatus = 1
