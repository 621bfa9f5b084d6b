"""Who moves the arm during an attempt: the policy, nobody, or the owner with a leader arm."""

import enum
from dataclasses import replace
from pathlib import Path
from typing import Any

from lerobot.common.control_utils import follower_smooth_move_to, teleop_smooth_move_to, teleop_supports_feedback
from lerobot.configs import PreTrainedConfig
from lerobot.inference import RTCInferenceConfig, create_inference_engine
from lerobot.policies.factory import get_policy_class, make_pre_post_processors
from lerobot.processor import bind_relative_anchor, transition_to_robot_action
from lerobot.rollout.context import PolicyContext
from lerobot.rollout.strategies.core import send_next_action
from lerobot.utils.action_interpolator import ActionInterpolator

from flowrl.checkpoints.checkpoint import BACKBONE
from flowrl.checkpoints.locate import locate


class Driver(enum.Enum):
    POLICY = "The policy drives."
    NOBODY = "Paused. Hold the leader arm, and press space to take over."
    OWNER = "You drive. Press space to hand back."


class Controls:
    """`context` is lerobot's, for one policy."""

    def __init__(self, context: Any) -> None:
        self._context = context
        self._engine = context.policy.inference
        self._robot = context.hardware.robot_wrapper
        self._leader = context.hardware.teleop
        self._interpolator = ActionInterpolator(multiplier=1)
        self._last_action: dict[str, float] | None = None
        self.driver = Driver.NOBODY

    @property
    def has_failed(self) -> bool:
        return bool(self._engine.failed)

    def act(self, raw: dict[str, Any], observation: dict[str, Any]) -> dict[str, float] | None:
        """Send one action, and return it. There is none in a pause, or while the policy is late."""
        action = None
        if self.driver is Driver.POLICY:
            self._engine.notify_observation(observation)
            step = send_next_action(observation, raw, self._context, self._interpolator)
            action = None if step is None else transition_to_robot_action(step)
        elif self.driver is Driver.OWNER:
            action = self._leaders_action(raw)
            self._robot.send_action(self._context.processors.robot_action_processor((action, raw)))
        self._last_action = action or self._last_action
        return action

    def pass_on(self) -> None:
        """To the next driver."""
        if self.driver is Driver.POLICY:
            self.pause()
            if self._leader and self._last_action and teleop_supports_feedback(self._leader):
                teleop_smooth_move_to(self._leader, self._last_action)
        elif self.driver is Driver.NOBODY and self._leader:
            self._give_to_the_owner()
        else:
            self.give_to_the_policy()

    def give_to_the_policy(self) -> None:
        if self._leader and teleop_supports_feedback(self._leader):
            self._leader.disable_torque()
        self._interpolator.reset()
        self._engine.reset()
        self._engine.resume()
        self.driver = Driver.POLICY

    def pause(self) -> None:
        self._engine.pause()
        self.driver = Driver.NOBODY

    def _give_to_the_owner(self) -> None:
        """The arm must not jump to where the leader is, so it goes there slowly unless the leader has come to it."""
        self._context.processors.teleop_action_processor.reset()
        raw = self._robot.get_observation()
        if teleop_supports_feedback(self._leader) and self._last_action:
            self._leader.disable_torque()
        else:
            target = self._leaders_action(raw)
            follower_smooth_move_to(self._robot, self._last_action or {key: raw[key] for key in target}, target)
        self.driver = Driver.OWNER

    def _leaders_action(self, raw: dict[str, Any]) -> dict[str, float]:
        return self._context.processors.teleop_action_processor((self._leader.get_action(), raw))


def with_another_policy(context: Any, path: str) -> Any:
    """lerobot's `context`, with the same robot and settings, for the checkpoint at `path`."""
    settings = context.runtime.cfg
    folder: Path = locate(path)
    config = PreTrainedConfig.from_pretrained(folder)
    config.device = settings.device
    if (folder / BACKBONE).is_dir():
        config.vlm_model_name = str(folder / BACKBONE)
    if isinstance(settings.inference, RTCInferenceConfig):
        config.rtc_config = settings.inference.rtc
    policy = get_policy_class(config.type).from_pretrained(folder, config=config).to(settings.device).eval()
    steps = {
        "device_processor": {"device": settings.device},
        "rename_observations_processor": {"rename_map": settings.rename_map},
    }
    pre, post = make_pre_post_processors(config, pretrained_path=str(folder), preprocessor_overrides=steps)
    bind_relative_anchor(policy, pre)
    engine = create_inference_engine(
        settings.inference,
        policy=policy,
        preprocessor=pre,
        postprocessor=post,
        robot_wrapper=context.hardware.robot_wrapper,
        dataset_features=context.data.dataset_features,
        ordered_action_keys=context.data.ordered_action_keys,
        task=settings.task,
        fps=settings.fps,
        device=settings.device,
        shutdown_event=context.runtime.shutdown_event,
    )
    return replace(context, policy=PolicyContext(policy, pre, post, engine))
