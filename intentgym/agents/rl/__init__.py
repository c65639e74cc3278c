"""Policies from reinforcement learning. Loading and running one needs no torch, which is imported on first use."""

import importlib
from typing import TYPE_CHECKING, Any

from intentgym.agents.rl.policies import TrainedPolicy, load
from intentgym.agents.rl.setups import Setup
from intentgym.core import optional_dependencies

if TYPE_CHECKING:
    from intentgym.agents.rl.exporting import export, export_file
    from intentgym.agents.rl.vec_env import TaskVecEnv, make_vec_env

__all__ = ["Setup", "TaskVecEnv", "TrainedPolicy", "export", "export_file", "load", "make_vec_env"]

_LAZY_MODULES = {"TaskVecEnv": "vec_env", "make_vec_env": "vec_env", "export": "exporting", "export_file": "exporting"}


def __getattr__(name: str) -> Any:
    if name not in _LAZY_MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    optional_dependencies.require_extra("rl", "stable_baselines3")
    return getattr(importlib.import_module(f"{__name__}.{_LAZY_MODULES[name]}"), name)
