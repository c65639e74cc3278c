"""Static analysis of a traced function. Unlike sampling, it finds a dependence that matters only for rare inputs."""

from collections.abc import Sequence

import numpy as np
from jax.extend.core import Jaxpr, JaxprEqn

_LINEAR_PRIMITIVES = {"add", "add_any", "sub", "neg", "reduce_sum", "cumsum", "copy", "broadcast_in_dim", "reshape"}
_LINEAR_PRIMITIVES |= {"squeeze", "transpose", "rev", "slice", "pad", "concatenate", "split", "stack", "unstack"}


def uses_inputs(jaxpr: Jaxpr, inputs: slice) -> bool:
    """Return whether `jaxpr` reads any of its flattened `inputs`."""
    used_ids = {id(variable) for equation in jaxpr.eqns for variable in equation.invars} | set(map(id, jaxpr.outvars))
    return any(id(variable) in used_ids for variable in jaxpr.invars[inputs])


def is_affine_in_input(jaxpr: Jaxpr, input_index: int) -> bool:
    """Return whether `jaxpr` applies only linear operations to one input. An unknown primitive counts as nonlinear."""
    return _propagate_dependence(jaxpr, [index == input_index for index in range(len(jaxpr.invars))]) is not None


def _propagate_dependence(jaxpr: Jaxpr, is_dependent: Sequence[bool]) -> list[bool] | None:
    """Return which outputs depend on the inputs marked in `is_dependent`, or None at a nonlinear dependence."""
    dependent_ids = {id(variable) for variable, flag in zip(jaxpr.invars, is_dependent, strict=True) if flag}
    for equation in jaxpr.eqns:
        operand_flags = [id(variable) in dependent_ids for variable in equation.invars]
        if not any(operand_flags):
            continue
        if equation.primitive.name == "jit":
            result_flags = _propagate_dependence(equation.params["jaxpr"].jaxpr, operand_flags)
        else:
            result_flags = [True] * len(equation.outvars) if _is_linear(equation, operand_flags) else None
        if result_flags is None:
            return None
        dependent_ids |= {id(variable) for variable, flag in zip(equation.outvars, result_flags, strict=True) if flag}
    return [id(variable) in dependent_ids for variable in jaxpr.outvars]


def _is_linear(equation: JaxprEqn, operand_flags: Sequence[bool]) -> bool:
    """Return whether `equation` is jointly linear in the operands marked in `operand_flags`."""
    match equation.primitive.name:
        case "mul" | "dot_general":
            return sum(operand_flags) == 1
        case "div" | "dynamic_slice" | "gather":
            return not any(operand_flags[1:])
        case "select_n":
            return not operand_flags[0]
        case "convert_element_type":
            return equation.params["new_dtype"] == np.float32
        case name:
            return name in _LINEAR_PRIMITIVES
