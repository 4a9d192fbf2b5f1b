"""pip keeps a user's older library if pyproject.toml allows it, so the lower bounds must be true."""

import tomllib
from importlib.metadata import requires
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.version import Version

PROJECT = tomllib.loads((Path(__file__).resolve().parents[1] / "pyproject.toml").read_text("utf-8"))


def oldest_allowed(name, requirements):
    named = [one for one in map(Requirement, requirements) if one.name == name]
    return max(Version(bound.version) for one in named for bound in one.specifier if bound.operator == ">=")


@pytest.mark.parametrize("name", ["openpyxl", "pyarrow", "zstandard"])
def test_no_reader_may_be_older_than_pandas_accepts(name):
    assert oldest_allowed(name, PROJECT["project"]["dependencies"]) >= oldest_allowed(
        name, requires("pandas")
    )
