"""The adapter for skrl's torch agents. See `docs/libraries.md`."""

from collections.abc import Callable
from functools import partial
from typing import Any

from gym_atlas.utils.extras import explain_missing_module
from gym_atlas.wrappers.adapters.manual_reset import ManualResetVectorEnv
from gym_atlas.wrappers.adapters.unreported_steps import discard_unreported_steps

with explain_missing_module("pip install skrl"):
    from skrl import config  # type: ignore[import-untyped]

import torch
from skrl.envs.wrappers.torch import Wrapper  # type: ignore[import-untyped]
from skrl.utils.spaces import torch as spaces  # type: ignore[import-untyped]

_NEXT_OBSERVATIONS_KEY, _REPORT_KEY = "reached_observations", "report_shaped_rewards"


class AtlasSkrlEnv(Wrapper):  # type: ignore[misc]
    """Adapts a vector environment, with or without curriculum wrappers, for one skrl agent.

    skrl's trainers use one array both for bootstrapping and for the next action, which is wrong at
    the end of an episode. So `step` returns the observations to act on, and
    `agent.record_transition` is wrapped to read final observations from the infos. If the score
    needs values, the agent's are reported, with the rewards that its `rewards_shaper` returned.

    Args:
        envs: A Gymnasium vector environment on the CPU.
        agent: The agent that the trainer will run.

    Raises:
        ValueError: If the agent has `time_limit_bootstrap=False`, or `envs` uses same-step
            autoreset or `copy=False`, or does not support `reset_mask`.
    """

    def __init__(self, envs: Any, agent: Any) -> None:
        super().__init__(envs)
        self._manual_envs, self._agent, self._device = (
            ManualResetVectorEnv(envs),
            agent,
            agent.device,
        )
        if not getattr(agent.cfg, "time_limit_bootstrap", True):
            raise ValueError(
                "the agent needs time_limit_bootstrap=True: without it, skrl accumulates returns "
                "from a truncated episode into the next"
            )
        agent.record_transition = partial(_record_transition, agent.cfg, agent.record_transition)
        self._last_output: tuple[torch.Tensor, dict[str, Any]] | None = None
        self._is_seeded = False

    @property
    def observation_space(self) -> Any:
        return self._env.single_observation_space

    @property
    def action_space(self) -> Any:
        return self._env.single_action_space

    def reset(self) -> tuple[torch.Tensor, dict[str, Any]]:
        """Reset with skrl's seed. Later calls resume the episodes, as skrl's wrappers do.

        Returns:
            `(observations, infos)`, with one flattened observation per sub-environment.
        """
        discard_unreported_steps(
            self._manual_envs.curriculum_wrapper
        )  # only an interrupt leaves any
        if self._last_output is None:
            seed = None if self._is_seeded else config.torch.key
            observations, infos = self._manual_envs.reset(seed=seed)
            self._last_output, self._is_seeded = (
                (self._flatten_observations(observations), infos),
                True,
            )
        return self._last_output

    def step(self, actions: torch.Tensor) -> tuple[Any, ...]:
        values = self._get_agent_values()
        self._last_output = (
            None  # so that `reset` restarts the episodes if this step is interrupted
        )
        observations, rewards, terminated, truncated, infos = self._manual_envs.step(
            actions.numpy(force=True).reshape(self._env.action_space.shape)
        )
        if values is not None:
            if self._agent.cfg.rewards_shaper is None:
                self._report_values(values)
            else:
                infos[_REPORT_KEY] = partial(self._report_values, values)
        infos[_NEXT_OBSERVATIONS_KEY] = new_observations = self._flatten_observations(observations)
        if (ended := terminated | truncated).any():
            new_observations = self._flatten_observations(self._manual_envs.reset(ended)[0])
        self._last_output = new_observations, infos
        # skrl bootstraps wherever `truncated` is set, even after a success on the last step.
        outcome = rewards.astype("float32"), terminated, truncated & ~terminated
        columns = (torch.from_numpy(row[:, None]).to(self.device) for row in outcome)
        return new_observations, *columns, infos

    def state(self) -> None:
        """Return None, since there is no privileged state."""

    def render(self) -> Any:
        return self._env.render() if self._env.render_mode else None

    def close(self) -> None:
        self._env.close()

    def _get_agent_values(self) -> torch.Tensor | None:
        """Return the values of the observations just acted on, or None if the score needs none."""
        wrapper = self._manual_envs.curriculum_wrapper
        if not (wrapper and wrapper.driver.is_training and "values" in wrapper.curriculum.needs):
            return None
        if not self._agent.training:
            raise RuntimeError(
                "this score needs values, and an agent that is evaluated has none: "
                "call the curriculum wrapper's eval() first"
            )
        values: torch.Tensor | None = getattr(self._agent, "_current_values", None)
        if values is None:
            raise ValueError(f"this score needs values, and {type(self._agent).__name__} has none")
        return values

    def _report_values(self, values: torch.Tensor, rewards: torch.Tensor | None = None) -> None:
        tensors = [values] if rewards is None else [values, rewards]
        self._manual_envs.report_values(
            *(tensor.float().numpy(force=True)[None] for tensor in tensors)
        )

    def _flatten_observations(self, observations: Any) -> Any:
        tensors = spaces.tensorize_space(self.observation_space, observations, device=self.device)
        return spaces.flatten_tensorized_space(tensors)


def _record_transition(agent_config: Any, record: Callable[..., None], **transition: Any) -> None:
    infos = transition["infos"]
    if _NEXT_OBSERVATIONS_KEY in infos:
        transition["next_observations"] = infos[_NEXT_OBSERVATIONS_KEY]
    if (report := infos.pop(_REPORT_KEY, None)) is None:
        record(**transition)
        return
    shaper = agent_config.rewards_shaper

    def shape_and_report(*arguments: Any) -> Any:
        """A shaper may have state, so its result is taken from the agent's own call."""
        rewards = shaper(*arguments)
        report(rewards)
        return rewards

    try:
        agent_config.rewards_shaper = shape_and_report
        record(**transition)
    finally:
        agent_config.rewards_shaper = shaper
