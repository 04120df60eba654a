import pytest


@pytest.fixture
def checking(runtime, monkeypatch):
    monkeypatch.setenv("OFFLOAD_CHECK", "1")
