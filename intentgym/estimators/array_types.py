"""Type aliases for the numbers that estimators hold."""

import numpy as np
from jax import Array
from numpy.typing import NDArray

type Scalar = float | Array
"""One number: concrete on the host, or traced in compiled code."""

type FloatArray = Array | NDArray[np.floating]
"""A NumPy array on the host, or a JAX array."""
