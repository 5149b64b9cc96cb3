import os

import pytest
from harness.engine import Engine
from harness.programs import Builder
from hypothesis import settings

settings.register_profile("repeatable", derandomize=True, deadline=None, database=None)
settings.load_profile("repeatable")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["WARPLENS_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def engine():
    return Engine()


@pytest.fixture(scope="session")
def build(tmp_path_factory):
    """Compiles a program of tests/programs, once for all of pytest's workers."""
    shared = tmp_path_factory.getbasetemp()
    return Builder((shared.parent if "PYTEST_XDIST_WORKER" in os.environ else shared) / "programs")


@pytest.fixture(autouse=True)
def own_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
