import copy
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from intentgym.core.runtime import jax_internals
from intentgym.core.runtime.in_place_stepper import InPlaceStepper

SEED = np.array([1, 2, 3, 2**32 - 1], np.uint32)
VALUES = {
    "float": np.float32(-1.5e-30),
    "int": np.int32(-(2**31)),
    "unsigned": np.uint32(2**32 - 1),
    "true": np.True_,
    "false": np.False_,
    "floats": np.array([[np.nan, -np.inf, 0.1], [3e38, -2, 0]], np.float32),
    "ints": np.array([2**31 - 1, -1], np.int32),
    "unsigneds": np.array([2**32 - 1, 2**31], np.uint32),
    "bytes": np.array([-128, 127], np.int8),
    "flags": np.array([True, False, True]),
}


@pytest.fixture(autouse=True, params=["0", "1"], ids=["internals", "public JAX"])
def _select_runtime(request, monkeypatch):
    monkeypatch.setenv(jax_internals.DISABLING_VARIABLE, request.param)


def start_constant(values, seed):
    state = jax.tree.map(jnp.asarray, values)
    return state, {**state, "seed": seed}


def step_constant(values, state, _):
    assert {name: leaf.dtype for name, leaf in state.items()} == {name: x.dtype for name, x in values.items()}
    return state, {**state, "seed": jnp.zeros(4, jnp.uint32)}


def start_summing(gain, seed):
    total = jnp.zeros(2)
    return (total, jax.random.wrap_key_data(seed[:2])), {"total": total, "noise": jnp.float32(0)}


def step_summing(gain, state, value):
    total, (key, sample_key) = state[0] + gain * value, jax.random.split(state[1])
    return (total, key), {"total": total, "noise": jax.random.uniform(sample_key)}


def make_summing_stepper(gain=2.0, example_input=None):
    return InPlaceStepper(
        start_summing, step_summing, np.float32(gain), np.float32([0, 0]) if example_input is None else example_input
    )


def test_state_and_outputs_preserve_dtypes():
    stepper = InPlaceStepper(start_constant, step_constant, VALUES, np.int32(0))
    first = stepper.start(SEED)
    assert_array_equal(first["seed"], SEED, strict=True)
    for outputs in (first, stepper.step(0), stepper.step(-1)):
        for name, value in VALUES.items():
            assert_array_equal(outputs[name], value, err_msg=name)
            assert type(outputs[name]) is (np.ndarray if value.ndim else type(value.item()))


@pytest.mark.parametrize("value", [np.int32(-3), np.float32(0.25), np.int32([-3, 4]), np.float32([0.25, -1])], ids=repr)
def test_inputs_of_each_type_reach_the_step(value):
    stepper = make_summing_stepper(example_input=value)
    stepper.start(SEED)
    stepper.step(value)
    assert_array_equal(stepper.step(value)["total"], 4 * value)


def test_key_in_state_advances_as_in_jax():
    stepper, key = make_summing_stepper(), jax.random.wrap_key_data(SEED[:2])
    stepper.start(SEED)
    for _ in range(3):
        key, sample_key = jax.random.split(key)
        assert stepper.step(np.float32([0, 0]))["noise"] == jax.random.uniform(sample_key)


def test_outputs_are_writable_and_share_no_memory_with_the_state_or_each_other():
    stepper = make_summing_stepper()
    stepper.start(SEED)
    first = stepper.step(np.float32([1, 2]))["total"]
    first[:] = 99
    assert stepper.step(np.float32([1, 2]))["total"].tolist() == [4, 8]
    assert first.tolist() == [99, 99]


def test_steppers_are_independent_and_restart():
    steppers = make_summing_stepper(2), make_summing_stepper(2), make_summing_stepper(3)
    for _ in range(2):
        for stepper in steppers:
            stepper.start(SEED)
        assert [stepper.step(np.float32([1, 0]))["total"][0] for stepper in steppers] == [2, 2, 3]


@pytest.mark.parametrize("clone", [lambda stepper: pickle.loads(pickle.dumps(stepper)), copy.deepcopy])
def test_copy_continues_from_same_state(clone):
    stepper = make_summing_stepper()
    assert not clone(stepper).is_started
    stepper.start(SEED)
    stepper.step(np.float32([1, 2]))
    duplicate = clone(stepper)
    assert duplicate.is_started
    for value in np.float32([[3, 4], [5, 6]]):
        np.testing.assert_equal(duplicate.step(value), stepper.step(value))


def test_thousands_of_steps_match_plain_jit():
    stepper, step = make_summing_stepper(), jax.jit(step_summing)
    stepper.start(SEED)
    state, _ = start_summing(None, jnp.asarray(SEED))
    for value in np.random.default_rng(0).normal(size=(3000, 2)).astype(np.float32):
        state, expected = step(np.float32(2), state, value)
        outputs = stepper.step(value)
        assert (outputs["total"].tolist(), outputs["noise"]) == (expected["total"].tolist(), expected["noise"].item())


def test_buffer_view_rejects_asynchronous_client():
    with pytest.raises(AssertionError, match="not on the synchronous CPU client"):
        jax_internals.get_buffer_view(jnp.zeros(4))
