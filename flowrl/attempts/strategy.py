"""The strategy's settings and its loop."""

import enum
import queue
import random
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

from lerobot.inference import SyncInferenceConfig
from lerobot.robots import episode_ended
from lerobot.robots.sim_robot import SimRobot
from lerobot.rollout.configs import RolloutStrategyConfig
from lerobot.rollout.strategies.core import RolloutStrategy
from lerobot.utils.cycle_timer import CycleTimer
from lerobot.utils.keyboard_input import create_key_listener

from flowrl.attempts.controls import Controls, Driver, with_another_policy
from flowrl.attempts.recorder import COLUMNS, Recorder
from flowrl.attempts.verdict import verdict
from flowrl.base import seeds
from flowrl.base.errors import require
from flowrl.base.files import write_atomically

_KEYS = "enter: start; space: pause, take over, hand back; s: success; f: failure; backspace: discard; esc: stop"
_PATIENCE = 0.1  # seconds between looks at Ctrl-C, while waiting for a key


class Ending(enum.Enum):
    """Of an attempt, by its key."""

    SUCCESS = "s"
    FAILURE = "f"
    DISCARD = "backspace"
    STOP = "esc"


@RolloutStrategyConfig.register_subclass("attempts")
@dataclass
class AttemptsConfig(RolloutStrategyConfig):
    dataset_mode: ClassVar[str] = "required"
    supports_sim_robot: ClassVar[bool] = True

    other: str | None = None  # a second checkpoint. Each scene is then played by both, in a shuffled order.
    first_seed: int | None = None  # of a simulated robot's episodes. Unset, they are random training ones.

    def extra_dataset_features(self) -> dict[str, dict]:
        return dict(COLUMNS)


class Attempts(RolloutStrategy):
    """A simulated robot starts and judges its attempts by itself. The dataset is never uploaded."""

    config: AttemptsConfig

    def __init__(self, config: AttemptsConfig) -> None:
        super().__init__(config)
        self._keys: queue.Queue[str] = queue.Queue()
        self._listener: Any = None
        self._contexts: list[Any] = []

    def setup(self, ctx: Any) -> None:
        self._context = ctx
        self._settings = ctx.runtime.cfg
        self._robot = ctx.hardware.robot_wrapper
        self._is_simulated = isinstance(self._robot.inner, SimRobot)
        require(self._settings.interpolation_multiplier == 1, "Attempts are recorded at --interpolation_multiplier=1.")
        self._listener = create_key_listener(lambda key: self._keys.put(key.lower()), controls_help=_KEYS)
        require(self._listener or self._is_simulated, "Judging attempts needs a keyboard. Run this in a terminal.")
        self._init_engine(ctx)
        self._contexts.append(ctx)
        if self.config.other:
            self._contexts.append(with_another_policy(ctx, self.config.other))
            self._contexts[-1].policy.inference.start()

    def run(self, ctx: Any) -> None:
        outcomes: list[list[bool]] = [[] for _ in self._contexts]
        for scene, checkpoint, is_repeat in self._order():
            ending = Ending.DISCARD
            while ending is Ending.DISCARD:
                ending, was_taken_over = self._attempt(scene, checkpoint, is_repeat)
            if ending is Ending.STOP:
                break
            outcomes[checkpoint].append(ending is Ending.SUCCESS and not was_taken_over)
        names = [str(self._settings.policy.pretrained_path), *filter(None, [self.config.other])]
        text = verdict(names, outcomes)
        write_atomically(ctx.data.dataset.root / "verdict.txt", f"{text}\n")
        print(f"{text}\nThe attempts are in {ctx.data.dataset.root}")

    def teardown(self, ctx: Any) -> None:
        try:
            if self._listener:
                self._listener.stop()
            for other in self._contexts[1:]:
                other.policy.inference.stop()
            ctx.data.dataset.finalize()
        finally:
            self._teardown_hardware(ctx.hardware, ctx.runtime.cfg.return_to_initial_position)

    def _order(self) -> Iterator[tuple[int, int, bool]]:
        """For each attempt: its scene's seed, its checkpoint, and whether that scene has just been played."""
        count = len(self._contexts)
        first = random.choice(seeds.TRAINING[:: 10**6]) if self.config.first_seed is None else self.config.first_seed
        for scene in range(first, first + max(1, self._settings.dataset.num_episodes // count)):
            for turn, checkpoint in enumerate(random.sample(range(count), count)):
                yield scene, checkpoint, turn > 0

    def _attempt(self, scene: int, checkpoint: int, is_repeat: bool) -> tuple[Ending, bool]:
        """Returns how it ended, and whether it was taken over. Whatever ends it, its frames are saved."""
        if self._is_simulated:
            self._robot.inner.start_episode(scene)
        else:
            print(f"Set {'the same' if is_repeat else 'a new'} scene, and press enter.")
            if self._wait_for("enter") != "enter":
                return Ending.STOP, False
        data = self._context.data
        recorder = Recorder(data.dataset, data.dataset_features, self._settings.task, checkpoint)
        controls = Controls(self._contexts[checkpoint])
        ending = Ending.STOP
        try:
            ending = self._play(controls, recorder)
        finally:
            controls.pause()
            if ending is Ending.DISCARD:
                recorder.discard()
            else:
                recorder.save(None if ending is Ending.STOP else ending is Ending.SUCCESS)
        if not self._is_simulated and ending is not Ending.STOP:
            self.return_to_initial_position(self._context.hardware)
        return ending, recorder.was_taken_over

    def _play(self, controls: Controls, recorder: Recorder) -> Ending:
        settings = self._settings
        timer = CycleTimer(settings.fps, 1)
        has_to_wait = (
            not self._is_simulated or self._listener or not isinstance(settings.inference, SyncInferenceConfig)
        )
        most_frames = (settings.duration or settings.dataset.episode_time_s) * settings.fps
        controls.give_to_the_policy()
        while recorder.frames < most_frames or controls.driver is not Driver.POLICY:
            timer.tick(new_cycle=True)
            key = None if self._keys.empty() else self._keys.get()
            if self._context.runtime.shutdown_event.is_set() or controls.has_failed:
                return Ending.STOP
            if key in Ending:
                return Ending(key)
            if key == "space":
                controls.pass_on()
                print(controls.driver.value)
                timer.restart()
            raw = self._robot.get_observation()
            observation = self._context.processors.robot_observation_processor(raw)
            if action := controls.act(raw, observation):
                recorder.add(observation, action, by_hand=controls.driver is Driver.OWNER)
            if episode_ended(self._robot.inner):
                return Ending.SUCCESS if self._robot.inner.latest.is_success[0] else Ending.FAILURE
            if has_to_wait:
                timer.wait()
        controls.pause()
        if self._is_simulated:
            return Ending.FAILURE
        print("The time is up. Press s for a success, or f for a failure.")
        return Ending(self._wait_for(*(ending.value for ending in Ending)))

    def _wait_for(self, *keys: str) -> str:
        """One of these, or the key that stops."""
        while not self._context.runtime.shutdown_event.wait(_PATIENCE):
            while not self._keys.empty():
                if (key := self._keys.get()) in (*keys, Ending.STOP.value):
                    return key
        return Ending.STOP.value
