"""Tahboub's remote-controlled holonomic robot, as pure functions. Vectors have shape `[2, *batch]`."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jax import Array

from intentgym.core import batch_axes, geometry, prng, validation
from intentgym.core.pytrees import pytree, static
from intentgym.core.runtime.fusion import prevent_fusion
from intentgym.envs import fault_flags, stateful_user
from intentgym.envs.holonomic import objects, physics, routes, users
from intentgym.envs.holonomic.arbitration import ArbitrationFunction, BlendTerms, resolve_arbitration
from intentgym.envs.holonomic.objects import ObjectFrames, SceneObjects
from intentgym.envs.holonomic.routes import LegProgress, Route
from intentgym.envs.holonomic.scenes import Scene, SceneSampler
from intentgym.envs.holonomic.users import JoystickTraits, JoystickUser, JoystickUserState
from intentgym.envs.holonomic.world import HolonomicWorld, make_sensor_spaces
from intentgym.envs.protocols import BatchedTask, Observation, TimeStep, User
from intentgym.envs.stateful_user import StatefulUser
from intentgym.estimators.holonomic import robot_model
from intentgym.estimators.holonomic.robot_model import MAX_FORCE_N, STEP_S

UNSENSED = -1
"""The intention toward an object that is not sensed."""
DISTANCE_NOISE_M = 0.02
_ERROR_COST, _HUMAN_COST, _MACHINE_COST, _TIME_COST, _CONTACT_COST = 4.0, 0.5, 0.1, 0.1, 5.0
_MIN_IMPACT_M_S, _MIN_STEPS_BETWEEN_CONTACTS = 0.05, 10
_MAX_INT32 = 2**31 - 1
_STICK_SPACE = spaces.Box(-1, 1, (2,), np.float32)


class HolonomicEpisodeParameters(NamedTuple):
    """The values that are constant during an episode."""

    key_data: Array
    objects: SceneObjects
    route: Route
    traits: JoystickTraits


class CustomUserState(NamedTuple):
    """Takes the role of `JoystickUserState` for a `User`."""

    force_n: Array
    """The force on the stick for the next step."""
    state: Any
    is_valid: Array
    """Whether the last command was finite."""


class HolonomicDynamicState(NamedTuple):
    position_m: Array
    velocity: Array
    user_state: JoystickUserState | CustomUserState
    machine_n: Array
    leg: Array
    remaining_pause_steps: Array
    desired_velocity: Array
    intent: Array
    last_contact_step: Array
    step_count: Array
    is_finished: Array
    observation: Observation | None = None
    """The last observation. It is stored only for a custom arbitration rule, which reads it."""


class HolonomicState(NamedTuple):
    parameters: HolonomicEpisodeParameters
    dynamic: HolonomicDynamicState


class HolonomicEvents(NamedTuple):
    """The info fields that describe the last step."""

    human_force_n: Array
    velocity_error_m_s: Array
    contact: Array


class _ArbitrationResult(NamedTuple):
    machine_n: Array
    """The machine's force, or 0 where its weight is 0."""
    total_n: Array
    blend_terms: BlendTerms | None = None
    is_finite: Array | None = None
    """Whether a custom rule returned a finite force."""


@pytree
class HolonomicTask(BatchedTask):
    """A user pushes a robot of 30 kg along a hidden route, and the machine pushes too.

    ## Actions
    The machine's force (x, y) as a fraction of 30 N, saturated at length 1. A custom arbitration rule may add
    components in [0, 1], such as a weight.

    ## Observations
    The sensed `velocity`, and the `machine_stick` of the last step. For each object: whether it is `sensed`, its
    `distance` and `direction`, and whether its nearest point is `flat`. With `reveal_human`, the `human_stick`. Under
    a custom linear blend, the last step's `human_share` and `machine_contribution`.

    ## Reward
    `-0.1 (4 |v - v*|² + 0.5 |H|² + 0.1 |M|² + 0.1)`, with forces as fractions of 30 N, and -5 for a contact.

    ## Endings
    The route's last waypoint.
    """

    world: HolonomicWorld
    scene: SceneSampler
    user: JoystickUser | StatefulUser
    release_step: np.int32
    """The step from which the user no longer holds the stick."""
    reveal_human: bool = static()

    @property
    def observation_spaces(self) -> dict[str, spaces.Box]:
        if self.world.sampler_arbitration != robot_model.OBSERVED_ARBITRATION:
            return self._sensor_spaces
        blend_spaces = {"human_share": spaces.Box(0, 1, (1,), np.float32), "machine_contribution": _STICK_SPACE}
        return self._sensor_spaces | blend_spaces

    @property
    def action_space(self) -> spaces.Box:
        size = rule.action_size if (rule := self.world.custom_rule) else 2
        return spaces.Box(np.where(np.arange(size) < 2, -1, 0).astype(np.float32), 1, (size,), np.float32)

    @property
    def _sensor_spaces(self) -> dict[str, spaces.Box]:
        return make_sensor_spaces(self.world.n_objects, self.world.range_m, self.reveal_human)

    def reset(self, key: Array) -> tuple[HolonomicState, TimeStep]:
        key_data = prng.get_key_data(key)
        parameters = HolonomicEpisodeParameters(
            key_data, *self.scene.sample_episode(key_data), users.sample_traits(self.user, key_data)
        )
        zero_int, zero_vector = jnp.zeros(key_data.shape[1:], jnp.int32), jnp.zeros(key_data.shape, jnp.float32)
        position_m, false = parameters.route.points_m[:, 0], zero_int > 0
        frames = objects.compute_object_frames(parameters.objects, position_m)
        dynamic = HolonomicDynamicState(
            position_m=position_m,
            velocity=zero_vector,
            user_state=(
                CustomUserState(zero_vector, self.user.init(key_data), ~false)
                if isinstance(self.user, StatefulUser)
                else users.init_user_state(zero_int.shape)
            ),
            machine_n=zero_vector,
            leg=zero_int,
            remaining_pause_steps=_count_pause_steps(parameters.route, zero_int),
            desired_velocity=zero_vector,
            intent=jnp.full(frames.flat.shape, UNSENSED, jnp.int32),
            last_contact_step=zero_int - _MIN_STEPS_BETWEEN_CONTACTS,
            step_count=zero_int,
            is_finished=false,
        )
        forces = _ArbitrationResult(zero_vector, zero_vector, BlendTerms(zero_vector[:1], zero_vector), ~false)
        dynamic, observation = self._step_user_and_sense(parameters, dynamic, frames, forces)
        events, intent_changed = HolonomicEvents(zero_vector, zero_vector[0], false), jnp.zeros_like(frames.flat)
        timestep = _make_timestep(dynamic, observation, zero_vector[0], events, intent_changed, false)
        return HolonomicState(parameters, dynamic), self._flag_invalid_values(timestep, dynamic, forces, ~false)

    def step(self, state: HolonomicState, action: Array) -> tuple[HolonomicState, TimeStep]:
        parameters, previous = state
        is_running, human_n = ~previous.is_finished, previous.user_state.force_n
        forces = self._arbitrate(previous, jnp.asarray(action, jnp.float32))
        frames = objects.compute_object_frames(parameters.objects, previous.position_m)
        motion = physics.step_dynamics(
            parameters.objects, previous.position_m, frames, previous.velocity, forces.total_n
        )

        steps_since_contact = previous.step_count - previous.last_contact_step
        contact = (motion.impact_m_s > _MIN_IMPACT_M_S) & (steps_since_contact >= _MIN_STEPS_BETWEEN_CONTACTS)
        error_m_s = geometry.hypot(*(motion.velocity - previous.desired_velocity))
        cost = _compute_cost(error_m_s, human_n, forces.machine_n, contact)

        progress = routes.compute_leg_progress(parameters.route, previous.leg, motion.position_m)
        is_leg_complete = prevent_fusion(
            progress.is_complete & (previous.remaining_pause_steps == 0) & (previous.step_count < self.release_step)
        )
        is_finished = is_leg_complete & (previous.leg == parameters.route.n_legs - 1)
        starts_leg = is_leg_complete & ~is_finished
        leg = previous.leg + starts_leg
        dynamic = previous._replace(
            position_m=motion.position_m,
            velocity=motion.velocity,
            machine_n=forces.machine_n,
            leg=leg,
            remaining_pause_steps=jnp.where(
                starts_leg,
                _count_pause_steps(parameters.route, leg),
                jnp.maximum(previous.remaining_pause_steps - 1, 0),
            ),
            last_contact_step=jnp.where(contact, previous.step_count, previous.last_contact_step),
            step_count=previous.step_count + 1,
            is_finished=is_finished,
        )
        dynamic, frames = batch_axes.select_per_batch(is_running, (dynamic, motion.frames), (previous, frames))
        dynamic, observation = self._step_user_and_sense(parameters, dynamic, frames, forces)
        dynamic = batch_axes.select_per_batch(is_running, dynamic, previous)

        intent_changed = (
            (dynamic.intent != previous.intent) & (dynamic.intent != UNSENSED) & (previous.intent != UNSENSED)
        )
        events = HolonomicEvents(is_running * human_n, is_running * error_m_s, is_running & contact)
        drops_leg = starts_leg & (progress.beyond_m > 0)
        reward = jnp.where(is_running, -cost, 0)
        timestep = _make_timestep(
            dynamic, dynamic.observation or observation, reward, events, intent_changed, drops_leg
        )
        return HolonomicState(parameters, dynamic), self._flag_invalid_values(timestep, dynamic, forces, is_running)

    def _arbitrate(self, dynamic: HolonomicDynamicState, action: Array) -> _ArbitrationResult:
        """Return the forces of one step."""
        if action.shape[:1] != (shape := self.action_space.shape):
            raise ValueError(
                f"An action must have shape {shape} under arbitration={self.world.arbitration!r}, "
                f"got {action.shape[:1]}."
            )
        human_n, stick = dynamic.user_state.force_n, prevent_fusion(physics.saturate_stick(action[:2]))
        if (rule := self.world.custom_rule) is None:
            share = robot_model.compute_human_share(self.world.sampler_arbitration, stick)
            machine_n = jnp.where(share < 1, MAX_FORCE_N * stick, 0)
            return _ArbitrationResult(machine_n, share * human_n + (1 - share) * machine_n)

        assert dynamic.observation is not None
        observation = {name: dynamic.observation[name] for name in self._sensor_spaces}
        action = jnp.concatenate([stick, jnp.clip(action[2:], 0, 1)])
        force, is_finite = rule.compute_force(human_n / MAX_FORCE_N, action, observation)
        blend_terms = rule.compute_blend_terms(action, observation) if rule.is_linear_blend else None
        if blend_terms:
            stick = jnp.where(blend_terms.human_share >= 1, 0, stick)
        return _ArbitrationResult(MAX_FORCE_N * stick, prevent_fusion(MAX_FORCE_N * force), blend_terms, is_finite)

    def _step_user_and_sense(
        self,
        parameters: HolonomicEpisodeParameters,
        dynamic: HolonomicDynamicState,
        frames: ObjectFrames,
        forces: _ArbitrationResult,
    ) -> tuple[HolonomicDynamicState, Observation]:
        """Return the state with the user's next force, desired velocity and intentions, and the observation."""
        world, traits = self.world, parameters.traits
        sample_count = users.UNIFORM_SAMPLE_COUNT + users.NORMAL_SAMPLE_COUNT + 2 + world.n_objects
        uniforms = prng.sample_uniforms(
            parameters.key_data, prng.RandomStream.USER_NOISE, dynamic.step_count, sample_count
        )
        normals = prevent_fusion(prng.convert_to_normal(uniforms[users.UNIFORM_SAMPLE_COUNT :]))
        user_noise, velocity_noise, distance_noise = jnp.split(
            normals, [users.NORMAL_SAMPLE_COUNT, users.NORMAL_SAMPLE_COUNT + 2]
        )

        progress = routes.compute_leg_progress(parameters.route, dynamic.leg, dynamic.position_m)
        holds_stick = dynamic.step_count < self.release_step
        is_moving = holds_stick & (dynamic.remaining_pause_steps == 0)
        desired_velocity = is_moving * progress.compute_desired_velocity(traits.cruise_m_s, routes.NOMINAL_BRAKING_M_S2)
        user_state = dynamic.user_state
        if isinstance(self.user, StatefulUser):
            assert isinstance(user_state, CustomUserState)
            user_observation = _make_user_observation(dynamic, progress, desired_velocity, forces)
            user_state = _step_custom_user(self.user, user_state, user_observation)
        else:
            assert isinstance(user_state, JoystickUserState)
            aim = is_moving * progress.compute_desired_velocity(traits.cruise_m_s, traits.braking_m_s2)
            user_state = users.step_user(self.user, traits, user_state, aim, dynamic.velocity, user_noise, uniforms[0])
        user_state = user_state._replace(force_n=jnp.where(dynamic.is_finished | ~holds_stick, 0, user_state.force_n))

        is_visible = objects.compute_visibility(parameters.objects, dynamic.position_m, frames)
        sensed = (frames.clearance_m <= world.range_m) & is_visible
        intent = robot_model.classify_intention(geometry.dot(frames.direction, progress.direction), is_moving)
        intent = prevent_fusion(jnp.where(sensed, intent, UNSENSED))
        distance_m = frames.clearance_m + world.distance_noise_m * distance_noise
        observation = {
            "velocity": dynamic.velocity + world.velocity_noise_m_s * velocity_noise,
            "machine_stick": dynamic.machine_n / MAX_FORCE_N,
            "human_stick": user_state.force_n / MAX_FORCE_N,
            "sensed": sensed,
            "distance": jnp.where(sensed, distance_m, world.range_m),
            "direction": jnp.where(sensed, frames.direction, 0),
            "flat": sensed & frames.flat,
            **(forces.blend_terms._asdict() if forces.blend_terms else {}),
        }
        # Noise and rounding must not move a field out of its space.
        observation = {
            name: jnp.clip(observation[name].astype(jnp.float32), space.low.min(), space.high.max())
            for name, space in self.observation_spaces.items()
        }
        dynamic = dynamic._replace(user_state=user_state, desired_velocity=desired_velocity, intent=intent)
        return dynamic._replace(observation=observation if world.custom_rule else None), observation

    def _flag_invalid_values(
        self, timestep: TimeStep, dynamic: HolonomicDynamicState, forces: _ArbitrationResult, is_running: Array
    ) -> TimeStep:
        """Mark a non-finite result of a custom user or rule in `timestep`, since compiled code cannot raise."""
        if isinstance(dynamic.user_state, CustomUserState):
            timestep = stateful_user.flag_invalid_command(timestep, dynamic.user_state.is_valid | dynamic.is_finished)
        if self.world.custom_rule and forces.is_finite is not None:
            is_valid = forces.is_finite | ~is_running
            timestep = fault_flags.flag_fault(timestep, fault_flags.INVALID_ARBITRATION_KEY, is_valid)
        return timestep


def _compute_cost(error_m_s: Array, human_n: Array, machine_n: Array, contact: Array) -> Array:
    effort = _HUMAN_COST * geometry.dot(human_n, human_n) + _MACHINE_COST * geometry.dot(machine_n, machine_n)
    return STEP_S * (_ERROR_COST * error_m_s**2 + effort / MAX_FORCE_N**2 + _TIME_COST) + _CONTACT_COST * contact


def _count_pause_steps(route: Route, leg: Array) -> Array:
    return jnp.round(batch_axes.gather_per_batch(route.pause_s, leg) / STEP_S).astype(jnp.int32)


def _make_user_observation(
    dynamic: HolonomicDynamicState, progress: LegProgress, desired_velocity: Array, forces: _ArbitrationResult
) -> Observation:
    """Return what a `User` observes. It has no sensor noise, and forces are fractions of 30 N."""
    return {
        "position_m": dynamic.position_m,
        "velocity": dynamic.velocity,
        "goal_m": progress.goal_m,
        "desired_velocity": desired_velocity,
        "last_command": dynamic.user_state.force_n / MAX_FORCE_N,
        "last_action": forces.machine_n / MAX_FORCE_N,
        "last_applied_force": forces.total_n / MAX_FORCE_N,
    }


def _step_custom_user(user: StatefulUser, user_state: CustomUserState, observation: Observation) -> CustomUserState:
    state, command, is_valid = user.act(user_state.state, observation, _STICK_SPACE)
    return CustomUserState(MAX_FORCE_N * physics.saturate_stick(command), state, is_valid)


def _make_timestep(
    dynamic: HolonomicDynamicState,
    observation: Observation,
    reward: Array,
    events: HolonomicEvents,
    intent_changed: Array,
    drops_leg: Array,
) -> TimeStep:
    info = {"intent": dynamic.intent, "intent_changed": intent_changed, "sudden_change": intent_changed & drops_leg}
    info |= {"position_m": dynamic.position_m, "wanted_velocity": dynamic.desired_velocity}
    return TimeStep(observation, reward, dynamic.is_finished, info | events._asdict())


def make_holonomic_task(
    make_default_scene: Callable[[], SceneSampler],
    /,
    user: str | JoystickUser | User[Any] = "typical",
    scene: SceneSampler | Mapping[str, Any] | None = None,
    arbitration: str | ArbitrationFunction = "average",
    reveal_human: bool = False,
    velocity_noise_m_s: float = robot_model.VELOCITY_NOISE_M_S,
    distance_noise_m: float = DISTANCE_NOISE_M,
    let_go_s: float | None = None,
) -> HolonomicTask:
    """Return the task for these options.

    `scene` is a `Scene` or a dict of its arguments. `arbitration` is a name, an `ArbitrationFunction` or
    `module:object`. At `let_go_s` the user releases the stick for the rest of the episode.
    """
    if isinstance(scene, Mapping):
        validation.validate_option_names("A scene", scene, ("routes", "walls", "pillars", "range_m"))
        scene = Scene(**{"routes": (), **scene})
    scene = make_default_scene() if scene is None else scene
    validation.validate_component("scene", scene, ("sample_episode", "n_objects", "range_m"), "a Scene")
    reveal_human = validation.validate_bool("reveal_human", reveal_human)
    world = HolonomicWorld(
        velocity_noise_m_s=validation.validate_number("velocity_noise_m_s", velocity_noise_m_s, 0, 1),
        distance_noise_m=validation.validate_number("distance_noise_m", distance_noise_m, 0, 1),
        n_objects=scene.n_objects,
        range_m=scene.range_m,
        arbitration=resolve_arbitration(arbitration, make_sensor_spaces(scene.n_objects, scene.range_m, reveal_human)),
    )
    release_step = _MAX_INT32
    if let_go_s is not None:
        release_step = round(float(validation.validate_number("let_go_s", let_go_s, 0, 1e6)) / STEP_S)
    return HolonomicTask(world, scene, users.resolve_user(user), np.int32(release_step), reveal_human)
