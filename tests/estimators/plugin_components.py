"""A plug-in detector, written for one episode, that several test modules use."""

from typing import NamedTuple

import jax.numpy as jnp


class CumulativeLikelihoodDetector(NamedTuple):
    restarts = False

    def init(self):
        return jnp.float32(0)

    def update(self, total, comparison):
        total += (comparison.predicted * comparison.likelihood).sum()
        return total, total, total > 2
