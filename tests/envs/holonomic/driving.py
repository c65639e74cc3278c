"""Test policies for the robot, and a batched rollout that records them."""

import dataclasses
from types import SimpleNamespace
from unittest import mock

import jax
import numpy as np

from intentgym import envs
from intentgym.core import prng
from intentgym.envs.holonomic import Scene
from tests.envs.holonomic import reference

BATCH_SIZE = 256
_VECTOR_FIELDS = (
    "velocity",
    "machine_stick",
    "human_stick",
    "direction",
    "position_m",
    "wanted_velocity",
    "human_force_n",
)

_reset_task = jax.jit(lambda task, key: task.reset(key))
_step_task = jax.jit(lambda task, state, action: task.step(state, action))


def follow_desired_velocity(observation, info):
    """Return the action that tracks 1.5 times the user's desired velocity. It accepts batches."""
    return np.clip(3 * (1.5 * info["wanted_velocity"] - observation[..., :2]), -1, 1)


def make_constant_policy(stick):
    return lambda row: stick


PASSIVE_POLICY = make_constant_policy(0)


def correct_velocity_error(row):
    return 3 * (row.wanted_velocity - row.velocity)


def make_random_policy(max_length=1.0, hold_steps=8, idle_fraction=0.0):
    """Return a policy that holds each random stick for about `hold_steps`. A stick is zero with `idle_fraction`."""
    rng, stick = np.random.default_rng(0), np.zeros(BATCH_SIZE, complex)

    def act(row):
        new_stick = (
            max_length
            * rng.random(BATCH_SIZE)
            * np.exp(2j * np.pi * rng.random(BATCH_SIZE))
            * (rng.random(BATCH_SIZE) >= idle_fraction)
        )
        np.copyto(stick, new_stick, where=rng.random(BATCH_SIZE) < 1 / hold_steps)
        return stick.copy()

    return act


def make_user_variant(name, **traits):
    return dataclasses.replace(envs.get_environment_spec("wall").users[name], **traits)


def make_obstacle_options(walls=(), pillars=(), start=(0, 0)):
    """Return options for the machine alone among these objects, padded with far pillars to share one program."""
    padding_pillars = [(-190, 190 - 2 * k, 0.1) for k in range(6 - len(walls) - len(pillars))]
    # The user lets go at once, so the unreachable goal only keeps the episode from ending.
    with mock.patch("intentgym.envs.holonomic.scenes.validate_routes"):
        scene = Scene([[start, (-150, 150)]], walls, [*pillars, *padding_pillars])
    return {"scene": scene, "arbitration": "machine", "let_go_s": 0}


def run_batch(name, policy, steps, seed=0, **options):
    """Return the reset and the first `steps` steps of a batch of episodes, laid out as in `reference`.

    `policy` takes one row. `action[t]` is what led to row `t`, and `true_velocity` is free of sensor noise.
    """
    task = envs.make_task(name, None, **options)
    state, timestep = _reset_task(task, prng.derive_key(prng.make_seed_data(seed), np.arange(BATCH_SIZE), 0))
    parameters, rows = jax.device_get(state.parameters), [_make_row(state, timestep, np.zeros(BATCH_SIZE, complex))]
    for _ in range(steps):
        stick = np.broadcast_to(policy(SimpleNamespace(**rows[-1])), BATCH_SIZE)
        state, timestep = _step_task(task, state, np.array([stick.real, stick.imag], np.float32))
        rows.append(_make_row(state, timestep, stick))

    record = SimpleNamespace(**{field: np.array([row[field] for row in rows]) for field in rows[0]})
    objects, route = parameters.objects, parameters.route
    centre, half_span = _to_complex(objects.centre_m).T, (_to_complex(objects.tangent) * objects.half_length_m).T
    record.objects = reference.ReferenceObjects(
        centre - half_span, centre + half_span, objects.radius_m.T.astype(float)
    )
    record.route = SimpleNamespace(points=_to_complex(route.points_m), pause_s=route.pause_s, beyond_m=route.beyond_m)
    record.traits, record.n_legs = parameters.traits, route.n_legs
    return record


def compute_record_legs(record):
    return reference.compute_legs(**vars(record.route), position=record.position_m)


def _make_row(state, timestep, stick):
    fields = timestep.observation | timestep.info | {"reward": timestep.reward, "terminated": timestep.terminated}
    row = {field: (_to_complex(x) if field in _VECTOR_FIELDS else np.asarray(x)).T for field, x in fields.items()}
    return row | {"true_velocity": _to_complex(state.dynamic.velocity), "action": stick}


def _to_complex(vectors):
    x, y = np.asarray(vectors, float)
    return x + 1j * y
