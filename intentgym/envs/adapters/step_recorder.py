"""A record of what an environment last received and returned, below all of its wrappers."""

import dataclasses
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray


@dataclasses.dataclass
class StepRecorder:
    """Holds copies, because a wrapper may modify an array in place."""

    observation: NDArray[np.float32] | None = None
    action: NDArray[Any] | None = None
    reset_count: int = 0
    step_count: int = 0

    def record_reset(self, observation: NDArray[np.float32]) -> None:
        self.observation = observation.copy()
        self.reset_count += 1

    def record_step(self, action: ArrayLike, observation: NDArray[np.float32]) -> None:
        self.observation, self.action = observation.copy(), np.array(action)
        self.step_count += 1
