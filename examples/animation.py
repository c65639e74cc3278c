"""Record an assisted drive as a GIF: python examples/animation.py FILE.gif [--env room]"""

import argparse
from pathlib import Path

import gymnasium as gym
import numpy as np
from PIL import Image

from intentgym import agents

# For each task: the Gymnasium id, the options, the controller, the steps per frame and the milliseconds per frame.
ANIMATION_SETTINGS = {
    "wheelchair": ("intentgym/Wheelchair-v0", {"itinerary": [4, 14, (23, 0.5), 9, 19]}, "qmdp", 1, 400),
    "room": ("intentgym/HolonomicRoom-v0", {"estimator": "continuous"}, "guided", 3, 150),
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("file", type=Path)
parser.add_argument("--env", choices=ANIMATION_SETTINGS, default="wheelchair")
parser.add_argument("--seed", type=int, default=0)
arguments = parser.parse_args()
if arguments.file.exists():
    parser.error(f"{arguments.file} exists already")

env_id, options, controller, steps_per_frame, frame_ms = ANIMATION_SETTINGS[arguments.env]
env = gym.make(env_id, render_mode="rgb_array", **options)
assistant = agents.Policy(controller, env)
obs, info = env.reset(seed=arguments.seed)
frames, step_count, done = [env.render()], 0, False
while not done:
    obs, reward, terminated, truncated, info = env.step(assistant(obs))
    step_count, done = step_count + 1, terminated or truncated
    if done or step_count % steps_per_frame == 0:
        frames.append(env.render())

# With one palette for all frames, static pixels keep their colours, and the GIF stores them only once.
palette = Image.fromarray(np.vstack(frames[::10])).quantize(64, Image.Quantize.MAXCOVERAGE)
first_frame, *later_frames = (
    Image.fromarray(frame).quantize(palette=palette, dither=Image.Dither.NONE) for frame in frames
)
first_frame.save(arguments.file, save_all=True, append_images=later_frames, duration=frame_ms, loop=0)
print(f"Wrote {len(frames)} frames to {arguments.file}")
