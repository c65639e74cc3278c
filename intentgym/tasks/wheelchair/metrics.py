"""The wheelchair's metrics."""

from intentgym.benchmarks.metrics import MetricSet, MetricTable, RatioMetric, accumulators, definitions
from intentgym.core import geometry
from intentgym.envs import TimeStep

_MIN_TURN_SINE = 0.01


def _compute_driving_increments(previous_timestep: TimeStep, timestep: TimeStep) -> accumulators.StepIncrements:
    info, (is_left, is_forward, is_right) = timestep.info, previous_timestep.observation["press"] > 0
    turn_sine = geometry.cross(previous_timestep.observation["pose"][2:], timestep.observation["pose"][2:])
    is_uncommanded_turn = ((turn_sine > _MIN_TURN_SINE) & ~is_left) | ((turn_sine < -_MIN_TURN_SINE) & ~is_right)
    return {
        "goals": info["arrived"],
        "signals": ~previous_timestep.terminated,  # one press in each step
        "driven_m": info["driven_m"],
        "wasted_m": info["wasted_m"],
        "path_deviation_m": info["driven_m"] * info["off_line_m"],
        "unbidden_steps": is_uncommanded_turn | ((info["driven_m"] > 0) & ~is_forward),
    }


_COST = RatioMetric("cost_per_goal", "Cost", "return", "goals", -1)
_DRIVING_METRICS = (
    _COST,
    RatioMetric("regret_per_goal", "Regret", "regret", "goals", limits=definitions.UNBOUNDED),
    RatioMetric("presses_per_goal", "Presses", "signals", "goals"),
    RatioMetric("wasted_m_per_goal", "Wasted m", "wasted_m", "goals", decimals=2),
    RatioMetric("path_deviation_m", "Off line m", "path_deviation_m", "driven_m", decimals=2),
    definitions.FINISHED_PERCENT,
)
_BELIEF_METRICS = (*definitions.make_belief_metrics("steps"), definitions.RECOVERY_STEPS, definitions.RECOVERED_PERCENT)
_UNCOMMANDED = definitions.make_percentage_metric("unbidden_percent", "Uncommanded %", "unbidden_steps", "steps")
WHEELCHAIR_METRIC_SET = MetricSet(
    accumulators=(
        accumulators.EPISODE_ACCUMULATOR,
        accumulators.BeliefAccumulator(),
        accumulators.StatelessAccumulator(_compute_driving_increments),
    ),
    columns=("goals", "signals", "driven_m", "wasted_m", "path_deviation_m", "unbidden_steps"),
    mean_denominators=definitions.make_belief_mean_denominators("steps") | {"path_deviation_m": "driven_m"},
    tables=(
        MetricTable("driving, for each goal (cost = presses + 4 × wasted m)", _DRIVING_METRICS),
        MetricTable("agency: uncommanded motions", (_UNCOMMANDED,)),
        MetricTable("belief", _BELIEF_METRICS),
        MetricTable("alarms", definitions.make_alarm_metrics("steps")),
    ),
    ranking_table=MetricTable("cost for each goal", (_COST,)),
    intervention_metric=_UNCOMMANDED,
    intervention_description="the chair turned or advanced without the corresponding press",
)
