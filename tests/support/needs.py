"""Skips for what a machine may lack. `.ci/run` provides it all, and turns these into failures."""

import os

import pytest


def missing(reason):
    if os.environ.get("REQUIRE_EVERYTHING"):
        pytest.fail(reason)
    pytest.skip(reason)
