"""Convert the published Fitts-ring recordings into a log and a table of goals.

    python examples/fitts_ring.py CSV_LOGS OUTPUT_DIRECTORY

Pan, Eden, Oetomo and Johal recorded people who steer a robot arm between nine targets, for "Using Fitts' Law to
Benchmark Assisted Human-Robot Performance" (HRI 2025). CSV_LOGS is `ros2_ws/src/cpp_pubsub/data_logging/csv_logs` in
github.com/mpan31415/AutonomyFitts, at commit cdfd0864. It writes log.csv and goals.csv to OUTPUT_DIRECTORY, in mm, for
the unassisted trials of participants 1 to 16.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

from intentgym.core.io import atomic_write

CENTRE_HEIGHT_M, TARGET_COUNT, PARTICIPANTS = 0.4346, 9, range(1, 17)
COLUMNS = ["times_from_start", "target_id", "refy", "refz", "hy", "ty", "tz"]


def convert_trial(path: Path, run_keys: dict[str, int]) -> tuple[pd.DataFrame, pd.DataFrame] | None:
    """Return the trial's log and goals, or None if the robot assisted, since the path is then not the person's."""
    try:
        raw = pd.read_csv(path, usecols=COLUMNS, dtype=float)
        first_row = raw.iloc[0]
    except (ValueError, IndexError) as error:
        raise ValueError(f"{path} is not a trial in the published format: {error}") from None
    if (raw["ty"] - raw["hy"]).abs().median() > 1e-6:  # even unassisted, some samples differ by one time step
        return None
    t, x, y = raw["times_from_start"] - first_row["times_from_start"], raw["ty"], raw["tz"] - CENTRE_HEIGHT_M
    log = {"t": t.round(3), "x": (1000 * x).round(2), "y": (1000 * y).round(2), "goal": raw["target_id"].astype(int)}
    radius_mm = round(1000 * np.hypot(first_row["refy"], first_row["refz"] - CENTRE_HEIGHT_M))
    angles_rad = 2 * np.pi * np.arange(TARGET_COUNT) / TARGET_COUNT
    goals = {
        "id": range(TARGET_COUNT),
        "x": (radius_mm * np.sin(angles_rad)).round(2),
        "y": (radius_mm * np.cos(angles_rad)).round(2),
    }
    return pd.DataFrame(run_keys | log), pd.DataFrame(run_keys | goals)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("csv_logs", type=Path)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--overwrite", action="store_true")
    arguments = parser.parse_args()
    trial_files = sorted(
        (participant, int(path.stem.removeprefix("trial")), path)
        for participant in PARTICIPANTS
        for path in arguments.csv_logs.glob(f"part{participant}/trial*.csv")
        if path.stem.removeprefix("trial").isdigit()
    )
    try:
        converted = (
            convert_trial(path, {"participant": participant, "trial": trial})
            for participant, trial, path in trial_files
        )
        if not (trials := list(filter(None, converted))):
            raise ValueError(f"{arguments.csv_logs} holds no unassisted part*/trial*.csv.")
        log, goals = map(pd.concat, zip(*trials, strict=True))
        writer = atomic_write.AtomicWriter(
            arguments.output_directory, "", ["log.csv", "goals.csv"], overwrite=arguments.overwrite
        )
        writer.write([lambda path: log.to_csv(path, index=False), lambda path: goals.to_csv(path, index=False)])
    except (ValueError, OSError) as error:
        parser.error(str(error))
    summary = f"{len(trials)} unassisted trials of {len(trial_files)}, with {len(log):,} rows"
    print(f"Wrote {summary}, to {arguments.output_directory}")


if __name__ == "__main__":
    main()
