"""The benchmark component of the holonomic robot's tasks."""

from intentgym.benchmarks.specs import BenchmarkSpec
from intentgym.tasks.holonomic.detector_variants import ROOM_VARIANTS
from intentgym.tasks.holonomic.metrics import ROOM_METRIC_SET, WALL_METRIC_SET
from intentgym.tasks.holonomic.replay import HOLONOMIC_SCENE_SPEC

WALL = BenchmarkSpec(metrics=WALL_METRIC_SET, open_loop_agent="random", replay=HOLONOMIC_SCENE_SPEC)
ROOM = BenchmarkSpec(
    metrics=ROOM_METRIC_SET, open_loop_agent="random", detectors=ROOM_VARIANTS, replay=HOLONOMIC_SCENE_SPEC
)
