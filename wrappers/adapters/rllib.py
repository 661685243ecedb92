"""Curricula for RLlib and other programs on Ray. See `docs/distributed.md`."""

import os
import pickle
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any
from unittest.mock import patch

import gymnasium as gym
from gymnasium.vector import AutoresetMode

from gym_atlas.utils import validation
from gym_atlas.utils.extras import explain_missing_module
from gym_atlas.wrappers.adapters.manual_reset import validate_copies
from gym_atlas.wrappers.curricula import Curriculum
from gym_atlas.wrappers.curriculum import CurriculumWrapper
from gym_atlas.wrappers.distributed.remote import RemoteCurriculum, RequestHandler, serialise_object

with explain_missing_module("pip install 'ray[rllib]'"):
    import ray

_OBJECT_STORE_BYTES = 2**28
_ACTORS: dict[str, Any] = {}  # Ray terminates an actor when its original handle is released


class _Actor(RequestHandler):
    def __init__(self, curriculum: bytes) -> None:
        super().__init__(pickle.loads(curriculum))  # Ray would deserialise arrays as read-only


class RayCurriculum(RemoteCurriculum):
    """A proxy for a copy of a curriculum that runs in a Ray actor.

    The actor lives until `close` is called or this process exits. Copies of the proxy look it up
    by name, so a checkpoint that contains one can still be loaded after the actor has exited.

    Args:
        curriculum: The curriculum to copy into the actor.

    Raises:
        RuntimeError: If Ray is not initialised.
    """

    def __init__(self, curriculum: Curriculum) -> None:
        super().__init__(curriculum)
        if not ray.is_initialized():
            raise RuntimeError("start Ray before making a RayCurriculum: ray.init() or local_ray()")
        self._name, self._is_owner = f"curriculum-{uuid.uuid4().hex}", True
        self._namespace = ray.get_runtime_context().namespace
        actor_class: Any = ray.remote(_Actor)
        actor_class = actor_class.options(name=self._name, num_cpus=0)  # leaves all CPUs to runners
        _ACTORS[self._name] = actor_class.remote(serialise_object(curriculum))
        self.apply(lambda _: None)  # raises now if the actor fails to start

    def close(self) -> None:
        """Terminate the actor. On a copy of the proxy, do nothing."""
        if self._is_owner:
            with suppress(ValueError):
                ray.kill(self._get_actor())
            _ACTORS.pop(self._name, None)

    def _exchange(self, request: bytes) -> bytes:
        try:
            return ray.get(self._get_actor().handle_request.remote(request))  # type: ignore[no-any-return]
        except (ray.exceptions.RayActorError, ValueError) as error:
            raise ConnectionError(
                "the RayCurriculum cannot be reached: it has been closed, or its actor or the "
                "process that created it has exited"
            ) from error

    def _get_actor(self) -> Any:
        if not ray.is_initialized():  # `ray.get_actor` would start Ray
            raise ValueError("Ray is not running")
        return ray.get_actor(self._name, self._namespace)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_is_owner": False}


def env_creator(env_id: str, curriculum: Curriculum) -> Callable[[Mapping[str, Any]], Any]:
    """Return an environment factory for Ray's `register_env`.

    Args:
        env_id: The Gymnasium environment ID.
        curriculum: The curriculum of every environment, usually a `RayCurriculum`.

    Returns:
        A function that takes RLlib's `env_config` as keyword arguments for `gym.make`, and returns
        the environment in a `CurriculumWrapper`. With
        `gym_env_vectorize_mode="vector_entry_point"`, each runner gets one native vector
        environment. The function raises ValueError for a device other than the CPU, an autoreset
        mode other than next-step, or `copy=False`.
    """

    def create_env(config: Mapping[str, Any]) -> Any:
        validation.validate_choice("device", str(config.get("device", "cpu")), ["cpu"])
        if "num_envs" not in config:
            return CurriculumWrapper(gym.make(env_id, **config), curriculum)
        envs = gym.make_vec(env_id, **config)
        if (mode := envs.metadata["autoreset_mode"]) is not AutoresetMode.NEXT_STEP:
            raise ValueError(
                f"RLlib needs next-step autoreset, got {mode}: omit autoreset_mode in env_config"
            )
        validate_copies(envs)
        return CurriculumWrapper(envs, curriculum)

    return create_env


@contextmanager
def local_ray(num_cpus: int) -> Iterator[None]:
    """Run a small Ray instance on the loopback interface, without contacting any other address.

    The arguments of `ray.init` are not sufficient for that. Ray finds its address from the route
    to a public DNS server, and queries cloud metadata servers even with the dashboard and usage
    statistics disabled.

    Args:
        num_cpus: The number of CPUs that Ray may schedule.

    Raises:
        ValueError: If `num_cpus` is not a positive integer.
        RuntimeError: If Ray is already running.
    """
    from ray._private import node, ray_constants

    num_cpus = validation.validate_integer("num_cpus", num_cpus, 1)
    if ray.is_initialized():
        raise RuntimeError("Ray is running already: call ray.shutdown() before local_ray")
    variables = {ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "0", "RAY_USAGE_STATS_ENABLED": "0"}
    with (
        patch.dict(os.environ, variables),
        patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),  # it was read at import
        patch.object(node.Node, "start_api_server"),  # the process that queries cloud metadata
        patch.object(node.Node, "start_monitor"),  # the autoscaler, which can export metrics
    ):
        try:
            ray.init(
                "local",
                num_cpus=num_cpus,
                resources={"TPU": 0},  # a TPU's details would come from a metadata server
                object_store_memory=_OBJECT_STORE_BYTES,
                include_dashboard=False,
                _system_config={
                    "enable_metrics_collection": False,
                    "enable_worker_prestart": False,
                },
            )
            yield
        finally:
            ray.shutdown(wait_for_processes=True)
