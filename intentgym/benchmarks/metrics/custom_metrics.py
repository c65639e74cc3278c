"""Metrics that a user defines by a JAX function of one episode's timesteps."""

import dataclasses
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from numpy.typing import NDArray

from intentgym.benchmarks.metrics import definitions
from intentgym.benchmarks.metrics.accumulators import AccumulatorState, StepIncrements
from intentgym.benchmarks.metrics.definitions import RatioMetric
from intentgym.core import batch_axes, plugin_loading, validation
from intentgym.envs import Task, TimeStep

MetricKind = Literal["mean", "count", "percent"]

_NAME_PATTERN = re.compile(r"(?!sweep_)[A-Za-z][A-Za-z0-9_]*")
_RESERVED_NAMES = (
    *("episodes", "regret"),
    *(definitions.SEED_COLUMN, definitions.TASK_OPTIONS_COLUMN, definitions.CUSTOM_METRICS_COLUMN),
)
_TOTAL_PREFIX = "custom_"
"""Separates a custom metric's total from the totals that a task accumulates but does not store."""


@dataclasses.dataclass(frozen=True)
class MetricDefinition:
    """The fields of a `Metric` that result files store: enough to summarise its column without its code."""

    name: str
    per: str = "episodes"
    kind: MetricKind = "mean"
    heading: str = ""
    decimals: int = 2

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not _NAME_PATTERN.fullmatch(self.name):
            raise ValueError(
                "A metric's name must be a letter followed by letters, digits or '_', and must not start with "
                f"'sweep_', got {self.name!r}."
            )
        if self.name in _RESERVED_NAMES:
            raise ValueError(f"The metric name {self.name!r} is reserved. Choose another.")
        if self.kind not in get_args(MetricKind):
            raise ValueError(f"kind must be one of {', '.join(get_args(MetricKind))}, got {self.kind!r}.")
        if not isinstance(self.heading, str) or not self.heading.isprintable():
            raise ValueError(f"heading must be one line of text, got {self.heading!r}.")
        validation.validate_integer("decimals", self.decimals, 0, 9)

    def make_ratio_metric(self) -> RatioMetric:
        heading = self.heading or self.name.replace("_", " ").capitalize()
        if self.kind == "percent":
            metric = definitions.make_percentage_metric(self.name, self.heading or f"{heading} %", self.name, self.per)
        elif self.kind == "count":
            metric = RatioMetric(self.name, heading, self.name, self.per, is_count=True)
        else:
            metric = RatioMetric(self.name, heading, self.name, self.per, limits=definitions.UNBOUNDED)
        return metric._replace(decimals=self.decimals)


@dataclasses.dataclass(frozen=True, eq=False)
class Metric:
    """A custom metric. Its column in `episodes.csv` is the sum of `function` over the episode's steps.

    Example: `Metric("effort", lambda previous, timestep: abs(previous.observation["command"]).sum(), per="steps")`.
    """

    name: str
    """The column in `episodes.csv`, and the `figure` in `summary.csv`."""
    function: Callable[..., Any]
    """`function(previous_timestep, timestep) -> scalar`, in JAX and for one episode.

    The agent acted on `previous_timestep`, and `timestep` followed. With `init`, the signature is
    `function(state, previous_timestep, timestep) -> (state, scalar)`.
    """
    _: dataclasses.KW_ONLY
    heading: str = ""
    """The heading in tables. By default it is derived from `name`."""
    per: str = "episodes"
    """What the summary divides the total by: "episodes", "steps", or any other numeric column."""
    kind: MetricKind = "mean"
    """Either "mean" for any number, "count" for events that can be rare, "percent" for a subset of what `per` counts.

    It selects the confidence interval. "percent" also multiplies the summary by 100.
    """
    init: Callable[[TimeStep], AccumulatorState] | None = None
    """Returns the initial state, from the timestep of the reset."""
    needs_belief: bool = False
    """Whether `function` reads the belief or the alarms. The column is then empty for agents with no estimator."""
    decimals: int = 2

    def __post_init__(self) -> None:
        name = self.definition.name
        if not callable(self.function):
            raise ValueError(f"function of the metric {name!r} must be callable, got {self.function!r}.")
        if self.init is not None and not callable(self.init):
            raise ValueError(f"init of the metric {name!r} must be a function of a timestep, got {self.init!r}.")

    @property
    def definition(self) -> MetricDefinition:
        return MetricDefinition(self.name, self.per, self.kind, self.heading, self.decimals)


@dataclasses.dataclass(frozen=True)
class CustomMetricAccumulator:
    """Maps a `Metric` over the batch axes."""

    token: plugin_loading.TraceToken
    """Holds the metric. A new token is traced again, because the globals that the metric reads may have changed."""

    @property
    def metric(self) -> Metric:
        assert isinstance(self.token.value, Metric)
        return self.token.value

    def init(self, initial_timestep: TimeStep) -> AccumulatorState:
        if self.metric.init is None or not self._applies_to(initial_timestep):
            return None
        return batch_axes.vectorize_over_batch(self._init_episode, initial_timestep.reward.ndim)(initial_timestep)

    def measure_step(
        self, state: AccumulatorState, previous_timestep: TimeStep, timestep: TimeStep
    ) -> tuple[AccumulatorState, StepIncrements]:
        if not self._applies_to(timestep):
            return None, {}
        measure = batch_axes.vectorize_over_batch(self._measure_episode_step, timestep.reward.ndim)
        state, value = measure(state, previous_timestep, timestep)
        return state, {_TOTAL_PREFIX + self.metric.name: value}

    def validate_on_task(self, task: Task) -> None:
        def measure_first_step(key: Array) -> StepIncrements:
            timestep = task.reset(key)[1]
            return self.measure_step(self.init(timestep), timestep, timestep)[1]

        jax.eval_shape(measure_first_step, jax.eval_shape(lambda: jax.random.key(0)))

    def _applies_to(self, timestep: TimeStep) -> bool:
        return not self.metric.needs_belief or "belief" in timestep.observation

    def _init_episode(self, timestep: TimeStep) -> AccumulatorState:
        init = self.metric.init
        assert init is not None
        return self._call(lambda: jax.tree.map(_convert_to_array, init(timestep)), timestep)

    def _measure_episode_step(
        self, state: AccumulatorState, previous_timestep: TimeStep, timestep: TimeStep
    ) -> tuple[AccumulatorState, Array]:
        def measure() -> tuple[AccumulatorState, Array]:
            if self.metric.init is None:
                return None, _validate_scalar(self.metric.function(previous_timestep, timestep))
            result = self.metric.function(state, previous_timestep, timestep)
            if not isinstance(result, tuple) or len(result) != 2:
                raise ValueError(f"With init, function must return (state, value), got {type(result).__name__}.")
            return _validate_state(jax.tree.map(_convert_to_array, result[0]), state), _validate_scalar(result[1])

        return self._call(measure, timestep)

    def _call[Result](self, function: Callable[[], Result], timestep: TimeStep) -> Result:
        """Return `function()`, and add the metric's name to any error."""
        try:
            return function()
        except Exception as error:
            message = f"The metric {self.metric.name!r} failed. {plugin_loading.describe_error(error)}"
            if isinstance(error, jax.errors.JAXTypeError | jax.errors.JAXIndexError):
                message = f"The metric {self.metric.name!r} is compiled: use jax.numpy, and jnp.where instead of `if`."
            elif isinstance(error, KeyError):
                message += f". The observation has {', '.join(timestep.observation)}."
                message += f" The info has {', '.join(timestep.info)}."
                if "belief" not in timestep.observation:
                    message += " Pass needs_belief=True to skip agents with no estimator."
            raise ValueError(message) from error


def _convert_to_array(value: ArrayLike) -> Array:
    """Return `value` with a strong 32-bit or boolean dtype, as a loop's carry requires."""
    array = jnp.asarray(value)
    return array.astype(bool if array.dtype == bool else f"{array.dtype.kind}4")


def _validate_scalar(value: ArrayLike | None) -> Array:
    if value is None or jnp.ndim(value):
        actual = "None" if value is None else f"shape {jnp.shape(value)}"
        raise ValueError(f"The value must be a scalar, got {actual}.")
    return _convert_to_array(value)


def _validate_state(state: AccumulatorState, initial_state: AccumulatorState) -> AccumulatorState:
    actual, expected = (jax.tree.map(lambda x: f"{x.dtype}{list(x.shape)}", tree) for tree in (state, initial_state))
    if actual != expected:
        raise ValueError(f"The state must keep the dtypes and shapes that init returned, {expected}, got {actual}.")
    return state


def extract_custom_columns(names: Iterable[str], totals: Mapping[str, NDArray]) -> dict[str, NDArray]:
    """Return the column of each custom metric in `names` that `totals` holds. Raise ValueError if one is not finite."""
    columns = {name: totals[_TOTAL_PREFIX + name] for name in names if _TOTAL_PREFIX + name in totals}
    for name, values in columns.items():
        if not (is_finite := np.isfinite(values)).all():
            raise ValueError(
                f"The metric {name!r} must be finite on every step, but an episode's total is {values[~is_finite][0]}."
            )
    return columns


def resolve_metrics(selection: object) -> tuple[Metric, ...]:
    """Return the metrics in `selection`: a `Metric`, a function, a `module:object` reference, or a list of those.

    A function becomes a metric with its name, divided by episodes. A string may hold references separated by commas.
    """
    if selection is None:
        return ()
    if isinstance(selection, Metric):
        return (selection,)
    if isinstance(selection, str):
        references = [reference.strip() for reference in selection.split(",")]
        if not all(map(plugin_loading.is_plugin, references)):
            raise ValueError(f"A metric must be named as module:object or file.py:object, got {selection!r}.")
        return resolve_metrics([plugin_loading.resolve_plugin(reference) for reference in references])
    if isinstance(selection, list | tuple):
        return tuple(metric for item in selection for metric in resolve_metrics(item))
    if callable(selection) and (name := getattr(selection, "__name__", "")).isidentifier():
        return (Metric(name, selection),)
    raise ValueError(f"Expected a benchmarks.Metric, a named function or a list of them, got {selection!r}.")


def read_metric_definitions(manifest: Mapping[str, Any]) -> tuple[MetricDefinition, ...]:
    """Return the custom metrics that a run's `manifest` records."""
    try:
        return tuple(MetricDefinition(**fields) for fields in manifest.get("metrics", ()))
    except TypeError as error:
        raise ValueError(f"The manifest's metrics are invalid: {manifest['metrics']!r}.") from error


def format_declarations(metrics: Iterable[MetricDefinition]) -> str:
    """Return the value of the column `custom_metrics`, such as "effort:steps:mean stalls:episodes:count"."""
    return " ".join(f"{metric.name}:{metric.per}:{metric.kind}" for metric in metrics)


def parse_declarations(cells: Iterable[str]) -> list[MetricDefinition]:
    """Return the distinct metrics that `cells` of the column `custom_metrics` declare."""
    metrics: dict[str, MetricDefinition] = {}
    for declaration in (declaration for cell in cells for declaration in str(cell).split()):
        fields: list[Any] = declaration.split(":")
        if len(fields) != 3:
            raise ValueError(f"{definitions.CUSTOM_METRICS_COLUMN} must hold name:per:kind, got {declaration!r}.")
        metric = MetricDefinition(*fields)
        if (previous := metrics.setdefault(metric.name, metric)) != metric:
            raise ValueError(
                f"The rows define the metric {metric.name!r} in two ways: {format_declarations([previous, metric])}. "
                "Summarise each run separately."
            )
    return list(metrics.values())
