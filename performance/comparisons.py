"""Every environment, estimator and agent, through every interface. Sizes vary one at a time from the defaults."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any, NamedTuple

from intentgym import agents, envs, estimators
from intentgym.core import task_registry
from performance import commands, learning, loops, peers, recordings, workloads
from performance.peer_processes import start_peer
from performance.timing import RateMeter, Workload, measure_rate

BATCH_SIZES, GOAL_COUNTS = (1, 64, 4096, 65_536), (3, 100, 360)
"""The default is 24 goals."""
_LONG_LOG_ROW_COUNT = 10_000_000

type WorkloadFactory = Callable[[], Workload]


class Peer(NamedTuple):
    name: str
    start: Callable[[], AbstractContextManager[RateMeter]]
    library: str | None = None
    """A library that it needs, if that has no build for some supported Python version."""


class TimingComparison(NamedTuple):
    name: str
    make_workload: WorkloadFactory
    peer: Peer
    target_ratio: float | None = None
    make_array_copy: WorkloadFactory | None = None
    """For a filter, a plain copy of its arrays."""


def _make_local_peer(name: str, factory: Callable[..., Workload], *arguments: Any, **options: Any) -> Peer:
    """A peer that needs no library beyond our own environment's, and runs in our process."""
    return Peer(name, partial(_start_local_peer, partial(factory, *arguments, **options)))


@contextmanager
def _start_local_peer(make_workload: WorkloadFactory) -> Iterator[RateMeter]:
    workload = make_workload()
    workload()
    yield partial(measure_rate, workload)


_CART_POLE = _make_local_peer("CartPole-v1", loops.make_env_loop, "CartPole-v1", resets=True)
_IMPORT_JAX = _make_local_peer("import jax", commands.PythonCommand, "-c", "import jax")
_PYAGRUM = _make_local_peer("pyAgrum", workloads.make_pyagrum_filter)
_JAX_CART_POLE = Peer("phys2d/CartPole-v1", partial(start_peer, "peers", peers.make_jax_cart_pole))
_GYMNAX = Peer("gymnax PointRobot-misc", partial(start_peer, "gymnax", peers.make_gymnax))


def _list_setups(batch_size: int | None = None) -> Iterator[tuple[str, int, dict[str, Any]]]:
    """Yield (env, batch size, options): each estimator at `batch_size`, then other batch sizes and goal counts."""
    for env in task_registry.list_builtin_tasks():
        family = envs.get_environment_spec(env)
        for estimator in family.estimator_names:
            yield env, batch_size or 1, {"estimator": estimator}
        for size in BATCH_SIZES if batch_size else ():
            if size != batch_size:
                yield env, size, {"estimator": family.default_estimator}
    for goal_count in GOAL_COUNTS:
        yield "wheelchair", batch_size or 1, {"estimator": "kld", "n_goals": goal_count}


def _describe_setup(env: str, options: dict[str, Any]) -> str:
    return f"{env}, {options['estimator']}" + (f", {options['n_goals']} goals" if "n_goals" in options else "")


def _format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' if count > 1 else ''}"


def _is_default(env: str, options: dict[str, Any]) -> bool:
    return options == {"estimator": envs.get_environment_spec(env).default_estimator}


def _compare_single_envs() -> Iterator[TimingComparison]:
    for env, _, options in _list_setups():
        ours = partial(loops.make_env_loop, task_registry.get_task(env).gym_id, **options)
        target_ratio = 10 if _is_default(env, options) else None
        yield TimingComparison(f"gym.make, {_describe_setup(env, options)}", ours, _JAX_CART_POLE, target_ratio)


def _compare_vector_envs() -> Iterator[TimingComparison]:
    for env, size, options in _list_setups(4096):
        yield TimingComparison(
            f"make_vec, {_describe_setup(env, options)}, {_format_count(size, 'env')}",
            partial(workloads.make_vector_env, task_registry.get_task(env).gym_id, size, **options),
            Peer("EnvPool CartPole-v1", partial(start_peer, "peers", peers.make_envpool, size), "envpool"),
            2 if (env, size) == ("wheelchair", 4096) and _is_default(env, options) else None,
        )


def _compare_sb3_vec_envs() -> Iterator[TimingComparison]:
    for env, size, options in _list_setups(64):
        yield TimingComparison(
            f"VecEnv, {_describe_setup(env, options)}, {_format_count(size, 'env')}",
            partial(learning.make_vec_env_loop, env, size, native=True, **options),
            _make_local_peer("DummyVecEnv", learning.make_vec_env_loop, env, min(size, 16), native=False, **options),
        )
    for env in "wheelchair", "room":
        yield TimingComparison(
            f"VecEnv, {env}, PPO's training",
            partial(learning.make_ppo_training, env, native=True),
            _make_local_peer("DummyVecEnv", learning.make_ppo_training, env, native=False),
        )


def _compare_rollout(
    env: str, agent: str, episode_count: int, peer: Peer = _CART_POLE, target_ratio: float | None = None, **options: Any
) -> TimingComparison:
    name = f"Fused, {_describe_setup(env, {'estimator': agent} | options)}, {_format_count(episode_count, 'episode')}"
    ours = partial(workloads.make_rollout, env, agent, episode_count, **options)
    return TimingComparison(name, ours, peer, target_ratio)


def _compare_rollouts() -> Iterator[TimingComparison]:
    yield _compare_rollout("wheelchair", "manual+kld", 16_384, _GYMNAX, 1)
    yield _compare_rollout("wheelchair", "greedy+kld", 16_384, _CART_POLE, 10)
    for env in task_registry.list_builtin_tasks():
        family = envs.get_environment_spec(env)
        for agent in *agents.get_agent_catalog(env).controllers, *(f"manual+{name}" for name in family.estimator_names):
            yield _compare_rollout(env, agent, 1024)
        for episode_count in BATCH_SIZES:
            yield _compare_rollout(env, f"manual+{family.default_estimator}", episode_count)
    for goal_count in GOAL_COUNTS:
        for agent in "manual+kld", "greedy+kld":
            yield _compare_rollout("wheelchair", agent, 1024, n_goals=goal_count)


def _compare_sequence_filters() -> Iterator[TimingComparison]:
    target_ratios = {("switching", 24): 3, ("switching", 360): 5, ("kld", 24): 1}
    shapes: list[loops.EvidenceShape] = [(1024, 200, n) for n in (24, *GOAL_COUNTS)]
    shapes += [(size, steps, 24) for size, steps in zip(BATCH_SIZES, (100_000, 2000, 100, 20), strict=True)]
    for name in estimators.FILTER_FACTORIES:
        for shape in *shapes, (37, 1000, 9):
            yield TimingComparison(
                "track, {}, {:,} × {:,} steps, n = {}".format(name, *shape),
                partial(workloads.make_track, name, shape),
                Peer("dynamax hmm_filter", partial(start_peer, "peers", peers.make_dynamax, *shape), "dynamax"),
                target_ratios.get((name, shape[2])) if shape[0] == 1024 else None,
                partial(workloads.make_array_copy, shape),
            )
    for size, steps in zip(BATCH_SIZES, (10_000, 1000, 100, 20), strict=True):
        yield TimingComparison(
            f"DBN.filter, {size:,} × {steps:,} samples",
            partial(workloads.make_dbn_filter, (size, steps)),
            _PYAGRUM,
            make_array_copy=partial(workloads.make_array_copy, (size, steps, 6)),
        )


def _compare_live_updates() -> Iterator[TimingComparison]:
    for name in envs.get_environment_spec("wheelchair").estimators:
        yield TimingComparison(f"Live, wheelchair, {name}", partial(workloads.make_live_wheelchair, name), _CART_POLE)
    for name in envs.get_environment_spec("room").estimators:
        peer = _PYAGRUM if name == "dbn" else _CART_POLE
        yield TimingComparison(f"Live, one object, {name}", partial(workloads.make_live_holonomic, name), peer)
    for count in sorted((24, *GOAL_COUNTS)):
        yield TimingComparison(
            f"Live, Tracker, {count} goals", partial(recordings.make_tracker_loop, count), _CART_POLE
        )


def _compare_command(
    command_line: str,
    write_inputs: commands.InputWriter | None = None,
    name_suffix: str = "",
    peer: Peer = _IMPORT_JAX,
    target_ratio: float | None = None,
) -> TimingComparison:
    ours = partial(commands.make_intentgym_command, command_line, write_inputs)
    return TimingComparison(f"intentgym {command_line.partition(' --out')[0]}{name_suffix}", ours, peer, target_ratio)


def _compare_commands() -> Iterator[TimingComparison]:
    write_short_log = partial(recordings.write_recording, 10_000)
    infer = "infer log.csv --goals goals.csv --out OUT/beliefs"
    yield _compare_command("--help", target_ratio=2)
    yield _compare_command("bench --out OUT/results")
    yield _compare_command("bench --env wheelchair --agents manual+kld --episodes 200000 --out OUT/results")
    yield _compare_command("check mine:Agent --env wheelchair", commands.write_plugin)
    yield _compare_command("reproduce --out OUT/figures")
    yield _compare_command("train --env wheelchair --steps 100000 --out OUT/ppo.npz")
    yield _compare_command("export model.zip --env wheelchair --out OUT/ppo.npz", learning.write_model)
    yield _compare_command("play", name_suffix=", up to its window")
    yield _compare_command("fit log.csv --goals goals.csv --out OUT/model.json", write_short_log, ", 10,000 rows")
    yield _compare_command(f"{infer}.csv", write_short_log, ", 10,000 rows")
    yield _compare_command(
        f"{infer}.parquet --no-plot",
        partial(recordings.write_recording, _LONG_LOG_ROW_COUNT),
        f", {_LONG_LOG_ROW_COUNT:,} rows",
        _make_local_peer("pandas.read_csv", recordings.make_read_csv, _LONG_LOG_ROW_COUNT),
    )


COMPARISONS_BY_INTERFACE = {
    "gym.make": _compare_single_envs,
    "gym.make_vec": _compare_vector_envs,
    "The stable-baselines3 VecEnv": _compare_sb3_vec_envs,
    "Fused rollouts": _compare_rollouts,
    "Sequences": _compare_sequence_filters,
    "Live updates": _compare_live_updates,
    "Commands": _compare_commands,
}
