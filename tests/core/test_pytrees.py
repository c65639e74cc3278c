import dataclasses

import jax
import numpy as np
import pytest

from intentgym.core import validation
from intentgym.core.pytrees import PytreeCacheKey, pytree, set_frozen_fields, static


@pytree
class Ramp:
    size: int = static()
    slope: float = 0.5

    def __post_init__(self):
        set_frozen_fields(self, slope=validation.validate_number("slope", self.slope, 0, 1))


def test_only_static_fields_compile_again():
    traced_sizes = []

    @jax.jit
    def values(ramp):
        traced_sizes.append(ramp.size)
        return ramp.slope * np.arange(ramp.size)

    results = [values(ramp).tolist() for ramp in (Ramp(2), Ramp(2, 1), Ramp(3, 1))]
    assert results == [[0, 0.5], [0, 1], [0, 1, 2]]
    assert traced_sizes == [2, 3]


def test_constructor_validates_but_unflatten_does_not():
    with pytest.raises(ValueError, match="slope must be between 0 and 1, got -2"):
        Ramp(3, -2)
    rebuilt = jax.tree.map(lambda leaf: -4 * leaf, Ramp(3))
    assert (type(rebuilt), rebuilt.size, rebuilt.slope) == (Ramp, 3, -2)


def test_instances_are_frozen():
    with pytest.raises(dataclasses.FrozenInstanceError):
        Ramp(3).slope = 1


def test_cache_key_compares_structure_and_values():
    assert {PytreeCacheKey(Ramp(3, 0.25)): "found"}[PytreeCacheKey(Ramp(3, np.float64(0.25)))] == "found"
    zeros = [np.zeros(2, np.float32), np.zeros(2, np.int32), np.zeros((1, 2), np.int32)]
    different = [Ramp(3), Ramp(4), Ramp(3, 0.25), *zeros]
    assert len(set(map(PytreeCacheKey, different))) == len(different)
