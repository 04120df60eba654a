"""These tests collect garbage in every round."""

import gc

import pytest


@pytest.fixture(scope="module", autouse=True)
def frozen_heap():
    """Keeps the objects of earlier tests out of each collection, which they would slow down."""
    gc.collect()
    gc.freeze()
    yield
    gc.unfreeze()
