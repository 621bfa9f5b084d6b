"""A lerobot plugin with a leader arm that holds one pose."""

from dataclasses import dataclass

from lerobot.teleoperators import Teleoperator, TeleoperatorConfig

from flowrl.envs.so101.env import SO101Env

POSE = dict(zip(SO101Env.joint_names, [20.0, -30.0, 20.0, 80.0, 0.0, 30.0], strict=True))


@TeleoperatorConfig.register_subclass("still_leader")
@dataclass
class StillLeaderConfig(TeleoperatorConfig):
    pass


class StillLeader(Teleoperator):
    config_class = StillLeaderConfig
    name = "still_leader"
    action_features = feedback_features = dict.fromkeys(POSE, float)
    is_connected = is_calibrated = True

    def get_action(self):
        return dict(POSE)

    def connect(self, *_):
        pass

    calibrate = configure = send_feedback = disconnect = connect
