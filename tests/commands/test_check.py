import re

import pytest

from flowrl.config import build
from flowrl.envs.gym.settings import GymConfig
from flowrl.training.preflight import software_rendering_warning
from support.commands import run_command, toy_arguments
from support.models import save_smolvla, unit_stats


def test_the_report(capsys):
    assert run_command("check", ["episodes=4", "env.workers=0", "policy.device=cpu"]) == 0
    report = dict(line.split(":", 1) for line in capsys.readouterr().out.splitlines())
    step, frame = map(float, re.findall(r"([\d.]+) ms per", report["Simulator"]))
    assert min(step, frame) > 0
    assert report["Simulator state"].split() == ["17", "numbers"]
    assert "no OpenGL" not in report["Renderer"]
    assert "/4, 95% interval" in report["Success without noise"]
    assert "/4, 95% interval" in report["Success with noise"]
    assert "/4, 95% interval" in report["Flow from zero noise"]
    assert float(report["Ratio before updates"].split()[1]) < 1e-3
    assert float(report["Actions out of range"].strip(" %")) < 10
    assert float(report["Expected time"].split()[0]) > 0
    assert float(report["Expected memory"].split()[0]) > 0.3


def test_warnings_about_a_hopeless_start_and_clipped_actions(tmp_path, capsys):
    import torch

    stats = unit_stats() | {"action": {"mean": torch.full((2,), -5.0), "std": torch.full((2,), 0.1)}}
    policy = save_smolvla(tmp_path / "model", stats=stats)
    assert run_command("check", toy_arguments(policy, "run", "episodes=4")) == 0
    report = capsys.readouterr().out
    assert "too rare to learn from" in report
    assert "Actions out of range:  100.0%" in report


def test_a_policy_that_always_succeeds_has_nothing_to_gain(tmp_path, capsys):
    import torch

    stats = unit_stats() | {"action": {"mean": torch.full((2,), 2.0), "std": torch.full((2,), 0.1)}}
    assert run_command("check", toy_arguments(save_smolvla(tmp_path / "model", stats=stats), "run", "episodes=4")) == 0
    assert "nothing to gain" in capsys.readouterr().out


@pytest.mark.parametrize("command", ["check", "train"])
@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        ("{cameras:[left,right]}", "The checkpoint has ['top']; the env has ['left', 'right']"),
        ("{sizes:[4,2]}", "a state of 3 and an action of 2 numbers; the env has 4 and 2"),
        ("{size:32}", "64 x 64 in the checkpoint and 32 x 32 in the env"),
        ("{success_key:solved}", "reports no success: its info has only ['solved']"),
    ],
)
def test_an_env_that_does_not_fit_is_refused(tiny, refused, command, kwargs, message):
    assert message in refused(command, *toy_arguments(tiny, "run", f"+env.kwargs={kwargs}"))


@pytest.mark.parametrize(
    ("instruction", "warning"),
    [("Go on. " * 30, "truncates the instruction"), ("gym_toy/Toy-v0", "the env's id"), ("Go.", None)],
)
def test_an_instruction_that_the_policy_will_not_get_is_pointed_out(tiny, capsys, instruction, warning):
    assert run_command("check", toy_arguments(tiny, "run", "episodes=1", f"env.instruction={instruction}")) == 0
    said = capsys.readouterr().err
    assert warning in said if warning else "instruction" not in said


def test_the_noise_is_reported_as_calibrated(tiny, capsys):
    settings = ("episodes=2", "noise.calibrate=true", "noise.calibration_episodes=6")
    assert run_command("check", toy_arguments(tiny, "run", *settings)) == 0
    assert ", scaled by " in capsys.readouterr().out


def test_a_mapping_makes_it_fit(tiny):
    kwargs = "+env.kwargs={cameras:[left,right],size:32,success_key:solved}"
    mapping = ("+policy.cameras={top:right}", "env.success=solved", "policy.allow_small_images=true")
    assert run_command("check", toy_arguments(tiny, "run", "episodes=2", kwargs, *mapping)) == 0


def test_wrong_units_are_refused_either_way(tmp_path, refused):
    assert "env.units" in refused("check", "env.units=radians", "env.workers=0")
    in_radians = save_smolvla(tmp_path / "model", cameras=("front",), sizes=(6, 6))
    assert "env.units" in refused("check", f"policy.path={in_radians}", "env.workers=0")


def test_the_renderer_of_someone_elses_simulator_is_found():
    pytest.importorskip("imageio")
    env = GymConfig(
        id="InvertedPendulum-v5", cameras={"top": "render"}, state=["observation"], success="terminated", workers=1
    )
    with build.pool(env) as pool:
        assert pool.spec.renderer
        assert pool.spec.render_seconds > 0


def test_shaping_needs_a_potential(tiny, refused):
    assert "potential()" in refused("check", *toy_arguments(tiny, "run", "reward.shaping=1"))


def test_software_rendering_is_only_a_fault_beside_a_gpu():
    assert "libnvidia-gl" in software_rendering_warning("llvmpipe (LLVM 15.0.6, 256 bits)", has_gpu=True)
    assert software_rendering_warning("llvmpipe (LLVM 15.0.6, 256 bits)", has_gpu=False) is None
    assert software_rendering_warning("NVIDIA GeForce RTX 3060/PCIe/SSE2", has_gpu=True) is None
