import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from intentgym import envs
from intentgym.benchmarks.simulation import fault_detection


@pytest.mark.parametrize(
    ("noise", "action", "message"),
    [
        (0.5, np.nan, "The agent gave an action that is NaN.*, in episode 7"),
        (np.nan, 0.0, "The user gave NaN.* or the task's reset or step did: the observation holds NaN, in episode 7"),
    ],
)
def test_fault_terminates_episode_and_names_its_source(shelf_task, noise, action, message):
    task = envs.make_task(shelf_task)
    source = dataclasses.replace(task.unwrapped.source, noise=noise)
    task = dataclasses.replace(task, task=dataclasses.replace(task.unwrapped, source=source))

    @jax.jit
    def run_first_step(task):
        return task.step(task.reset(jax.random.split(jax.random.key(0), 2))[0], jnp.full((1, 2), action))[1]

    timestep = run_first_step(fault_detection.FaultCheckedTask(task))
    assert timestep.terminated.all()
    with pytest.raises(ValueError, match=message):
        fault_detection.raise_if_faulted(jax.device_get(timestep.info), range(7, 9))
