import copy
import dataclasses
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from intentgym import benchmarks
from intentgym.benchmarks.plugin_serialization import digest_object
from intentgym.core import plugin_loading

ATOMS = st.text(max_size=3) | st.binary(max_size=3) | st.integers(0, 3)
VALUES = st.recursive(ATOMS, lambda inner: st.lists(inner, max_size=3).map(tuple), max_leaves=6)


@settings(derandomize=True, deadline=None)
@given(VALUES, VALUES)
def test_digest_depends_on_value_and_not_on_object_identity(value, other):
    assert digest_object([value, value]) == digest_object([value, eval(repr(value))])
    assert (digest_object(value) == digest_object(other)) == (value == other)


def test_digest_ignores_set_order():
    assert list({0, 8}) != list({8, 0})
    assert digest_object({0, 8}) == digest_object({8, 0}) != digest_object({0, 9})


def test_digest_includes_hexadecimal_strings_and_token_values():
    assert digest_object("a" * 32) != digest_object("b" * 32)
    first, equal, other = (digest_object(plugin_loading.TraceToken(value)) for value in (1, 1, 2))
    assert first == equal != other


def define_class(file_name, factor):
    namespace = {"__name__": "__main__", "dataclass": dataclasses.dataclass}
    source = f"@dataclass\nclass Agent:\n    gain: int = 1\n    def act(self, x): return {factor} * x"
    exec(compile(source, file_name, "exec"), namespace)
    return namespace["Agent"]


def test_digest_of_class_ignores_notebook_cell_name_and_copy_cache():
    first, equal, other = define_class("cell-1", 2), define_class("cell-2", 2), define_class("cell-1", 3)
    copy.deepcopy(equal())
    assert digest_object(first) == digest_object(equal) != digest_object(other)


WEIGHTED_AGENT_SOURCE = """
import pathlib, sibling
class Agent:
    def __init__(self):
        self.action = int(pathlib.Path("weights").read_text())
    def act(self, observation):
        return sibling.convert(self.action)
"""


@pytest.mark.usefixtures("temporary_directory")
def test_fingerprint_depends_only_on_code_and_weights():
    def compute_fingerprints(weights, expression):
        files = {"weighted.py": WEIGHTED_AGENT_SOURCE, "sibling.py": f"def convert(x): return {expression}"}
        for name, text in (files | {"weights": weights}).items():
            Path(name).write_text(text)
            sys.modules.pop(name.removesuffix(".py"), None)
        by_reference = benchmarks.plan("wheelchair", "weighted:Agent", "noisy").fingerprints
        by_object = benchmarks.plan("wheelchair", [sys.modules["weighted"].Agent], "noisy").fingerprints
        return *by_reference.values(), *by_object.values()

    variants = ("1", "x"), ("1", "x"), ("2", "x"), ("1", "x + 1")
    first, equal, other_weights, other_code = (compute_fingerprints(*variant) for variant in variants)
    assert first == equal
    assert len({*first, *other_weights, *other_code}) == 6
