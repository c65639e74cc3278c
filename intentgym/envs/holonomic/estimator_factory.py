"""Builds the estimators of the holonomic task, and checks that they support its arbitration."""

from collections.abc import Callable

from intentgym.envs.holonomic.world import HolonomicWorld
from intentgym.estimators import DBN, Estimator, Filter, ForceModel, MotionGRU, Observer, PerObject, Windowed
from intentgym.estimators.holonomic import factory, robot_model


def adapt_estimator(world: HolonomicWorld, estimator: Estimator) -> PerObject:
    """Return `estimator` as one that runs for each object. A bare filter gets the continuous user model."""
    MotionGRU.validate_model_task(estimator)
    if isinstance(estimator, Filter | Windowed):
        estimator = Observer(ForceModel(world.velocity_noise_m_s), estimator)
    _validate_arbitration_support(world, estimator.estimator if isinstance(estimator, PerObject) else estimator)
    if not isinstance(estimator, PerObject):
        return PerObject(estimator, world.n_objects, arbitration=world.sampler_arbitration)
    sampler = estimator.sampler
    if sampler.n_objects != world.n_objects:
        raise ValueError(f"The estimator is for {sampler.n_objects} objects, but the scene has {world.n_objects}.")
    if sampler.arbitration != world.sampler_arbitration:
        raise ValueError(
            f"The estimator is for arbitration={sampler.arbitration!r}, but the task has {world.sampler_arbitration!r}."
        )
    return estimator


def _validate_arbitration_support(world: HolonomicWorld, estimator: Estimator) -> None:
    """Raise `ValueError` if `estimator` would recover a wrong user's force under a custom rule."""
    if (rule := world.custom_rule) is None:
        return
    if isinstance(estimator, DBN | MotionGRU):
        raise _make_fixed_rule_error(world, type(estimator).__name__)
    if isinstance(estimator, Observer) and isinstance(estimator.user_model, ForceModel) and not rule.is_linear_blend:
        raise ValueError(
            f"The estimator recovers the user's force, which is impossible under arbitration={rule!r}. The rule must "
            "be share * command + contribution, with only linear operations on command, one share for both axes, and "
            "a result that never exceeds length 1. Otherwise use estimator='heading' or None."
        )


def _make_fixed_rule_error(world: HolonomicWorld, estimator_name: str) -> ValueError:
    is_observed = world.sampler_arbitration == robot_model.OBSERVED_ARBITRATION
    alternatives = "'continuous', 'heading'" if is_observed else "'heading'"
    return ValueError(
        f"The {estimator_name} models only the built-in arbitration rules, and arbitration={world.arbitration!r} "
        f"equals none of them. Use estimator={alternatives} or None."
    )


def _make_dbn(make_estimator: Callable[[str], DBN], world: HolonomicWorld) -> PerObject:
    if world.custom_rule:
        raise _make_fixed_rule_error(world, DBN.__name__)
    return adapt_estimator(world, make_estimator(world.sampler_arbitration))


ESTIMATOR_FACTORIES: dict[str, Callable[[HolonomicWorld], PerObject]] = {
    "dbn": lambda world: _make_dbn(lambda arbitration: DBN(arbitration=arbitration), world),
    "dbn-kld": lambda world: _make_dbn(factory.make_dbn_kld, world),
    "continuous": lambda world: adapt_estimator(world, factory.continuous(velocity_noise_m_s=world.velocity_noise_m_s)),
    "heading": lambda world: PerObject(
        factory.make_heading_estimator(), world.n_objects, robot_model.STEP_S, world.sampler_arbitration
    ),
    "gru": lambda world: adapt_estimator(world, MotionGRU.shipped()),
}
