"""The benchmark component of the wheelchair task."""

from intentgym.benchmarks.specs import BenchmarkSpec
from intentgym.tasks.wheelchair.detector_variants import WHEELCHAIR_VARIANTS
from intentgym.tasks.wheelchair.metrics import WHEELCHAIR_METRIC_SET
from intentgym.tasks.wheelchair.replay import WHEELCHAIR_SCENE_SPEC

BENCHMARK = BenchmarkSpec(metrics=WHEELCHAIR_METRIC_SET, detectors=WHEELCHAIR_VARIANTS, replay=WHEELCHAIR_SCENE_SPEC)
