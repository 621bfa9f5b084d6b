import io
import shlex
import shutil

import pytest
import torch
import yaml
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from flowrl.checkpoints.locate import starter_folder
from flowrl.envs.so101.settings import SO101Config
from flowrl.evaluation.settings import ScoringConfig
from flowrl.reports.lerobot_command import lerobot_eval_command
from support.commands import run_command, toy_arguments, train
from support.models import flowrl_actions, load


def test_what_a_run_leaves(tiny, tmp_path, capsys):
    run = tmp_path / "Zoë's run, [1]"
    summary = train(tiny, run, "run.keep=1", "eval.zero_noise=true", 'env.instruction=Prends le "cube": l\'été, $HOME')
    assert summary["train_episodes"] == 32
    assert min(summary["wall_seconds"], summary["peak_memory_gb"]) > 0
    for result in (summary["baseline"], summary["final"]):
        assert result["ci95"][0] <= result["successes"] / result["episodes"] <= result["ci95"][1]

    held_out = {p["iteration"]: p["held_out/success"] for p in summary["history"] if "held_out/success" in p}
    assert list(held_out) == [0, 2, 4]
    assert held_out[int((run / "best").resolve().name)] == max(held_out.values())
    assert set((run / "steps").iterdir()) == {(run / "last").resolve(), (run / "best").resolve()}
    assert torch.load(run / "last/rl_state.pt", weights_only=True)["format_version"] == 4
    assert yaml.safe_load((run / "config.yaml").read_text())["env"]["instruction"] == 'Prends le "cube": l\'été, $HOME'

    events = EventAccumulator(str(run)).Reload()
    assert {
        *("train/success", "held_out/success", "train/episode_length", "loss/policy", "loss/value", "kl/step_2"),
        *("update/clip_fraction", "critic/explained_variance", "sigma/step_2", "time/encode", "time/update"),
    } <= set(events.Tags()["scalars"])
    assert [event.step for event in events.Scalars("train/success")] == [1, 2, 3, 4]
    assert max(event.value for event in events.Scalars("update/first_kl")) < 1e-6
    videos = [Image.open(io.BytesIO(event.encoded_image_string)) for event in events.Images("held_out/video")]
    assert [video.is_animated for video in videos] == [True] * 3

    output = capsys.readouterr()
    assert "4/4" in output.err
    assert "validation=" in output.err
    assert output.out.count("95% interval") == 3
    command = shlex.split(output.out.splitlines()[-1])
    assert command[command.index("lerobot-eval") + 1] == f"--policy.path={run / 'last'}"


def test_zero_iterations_saves_the_starting_policy(tiny, tmp_path, adapter):
    summary = train(tiny, tmp_path / "run", "train.iterations=0")
    assert summary["final"] == summary["baseline"]
    assert (flowrl_actions(load(tmp_path / "run")) == flowrl_actions(adapter)).all()


def test_the_noise_schedule_and_calibration(tiny, tmp_path):
    options = ("noise.calibrate=true", "noise.calibration_episodes=4", "noise.final_scale=0.0625", "noise.learn=false")
    summary = train(tiny, tmp_path / "run", "noise.last=0.1", *options)
    sigmas = [event.value for event in EventAccumulator(str(tmp_path / "run")).Reload().Scalars("sigma/step_2")]
    assert sigmas == pytest.approx([summary["noise_scale"] * sigma for sigma in (0.1, 0.05, 0.025, 0.0125)])
    assert summary["train_episodes"] == 32 + 3 * 4


def test_multirun_gives_each_job_a_folder(tiny, tmp_path):
    arguments = toy_arguments(tiny, "null", "train.iterations=0", "seed=1,2")
    assert run_command("train", ["--multirun", *arguments]) == 0
    assert sorted(yaml.safe_load(file.read_text())["seed"] for file in tmp_path.glob("checkpoints/*/config.yaml")) == [
        1,
        2,
    ]


@pytest.mark.parametrize(
    "name",
    ["train", "eval", "check", "compare", "demos", "starter", "classifier", "quantize", "score", "export", "diff"],
)
def test_help(name, capsys):
    assert run_command(name, ["--help"]) == 0
    assert f"== flowrl.{name} ==" in capsys.readouterr().out


@pytest.mark.parametrize(
    "encode",
    [
        str.encode,
        lambda text: f"# Mine\n{text}".encode(),
        lambda text: f"---\n{text}".encode(),
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    ],
)
def test_a_users_yaml_is_read_however_it_was_saved(tmp_path, capsys, encode):
    (tmp_path / "mine/preset").mkdir(parents=True)
    (tmp_path / "mine/preset/mine.yaml").write_bytes(
        encode("# @package _global_\nalgo:\n  lr: 3e-4\nenv:\n  instruction: café\n")
    )
    assert run_command("train", ["--config-dir=mine", "preset=mine", "--cfg=job"]) == 0
    config = yaml.safe_load(capsys.readouterr().out)
    assert (config["algo"]["lr"], config["env"]["instruction"]) == (0.0003, "café")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"lr: 0,001", "algo.lr"),
        (b"lr: 1\n\tclip: 1", "line 5"),
        ("lr: 1".encode("utf-16"), "UTF-8"),
        (b"rate: 1", "rate"),
    ],
)
def test_a_broken_yaml_names_the_cause(tmp_path, refused, content, cause):
    (tmp_path / "mine/algo").mkdir(parents=True)
    (tmp_path / "mine/algo/mine.yaml").write_bytes(b"defaults:\n  - ppo\n  - _self_\n" + content)
    assert cause in refused("train", "--config-dir=mine", "algo=mine")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("algo.rate=1", "algo.rate"),
        ("noise=pink", "smooth"),
        ("algo.lr=fast", "algo.lr"),
        ("algo.lr=-1", "from 0 to 1"),
        ("algo.lr=nan", "algo.lr=nan"),
        ("algo.ratio=token", "element, step, chunk"),
        ("train.episodes=1000000000", "100,000"),
        ("env.workers=100000", "256"),
        ("env.image_size=99999", "4,096"),
        ("env.image_size=2048 env.batch=4096", "the limit here"),
        ("algo=grpo train.episodes=12", "multiple of"),
        ("policy.device=cuda:99", "not on this machine"),
        ("run.resume=true", "run.dir"),
        ("env=gym", "Set env.id"),
        ("env=gym env.id=Nothing-v0 env.workers=1", "Nothing"),
        ("env.units=turns env.workers=0", "degrees, range, radians"),
        ("policy.n_action_steps=17 env.workers=0", "at most the chunk size, 16"),
    ],
)
def test_impossible_settings_are_refused(tmp_path, refused, arguments, message):
    assert message in refused("train", *arguments.split())
    assert not list(tmp_path.glob("checkpoints/*"))


def test_a_used_folder_is_never_overwritten(tiny, tmp_path, refused):
    train(tiny, tmp_path / "run", "train.iterations=0")
    assert "run.resume=true" in refused("train", *toy_arguments(tiny, tmp_path / "run"))
    shutil.copytree(tiny, tmp_path / "other")
    assert "not a flowrl run" in refused("train", *toy_arguments(tiny, tmp_path / "other", "run.resume=true"))
    assert {file.name for file in (tmp_path / "other").iterdir()} == {file.name for file in tiny.iterdir()}


def test_lerobot_reads_the_printed_command_as_it_was_meant(tmp_path):
    import draccus

    from flowrl.envs.lerobot_configs import SO101EnvConfig

    text, poses = 'Prends le "cube": l\'été #1; $(rm x)', {"front": {"fovy": 60}}
    env = SO101Config(instruction=text, camera_poses=poses, image_size=[48, 96], cameras=["wrist"], units="range")
    flags = shlex.split(lerobot_eval_command(starter_folder(), env, ScoringConfig()))
    ours = [flag.replace("--env.", "--") for flag in flags if flag.startswith("--env.")][2:]
    parsed = draccus.parse(SO101EnvConfig, args=ours)
    assert (parsed.instruction, parsed.camera_poses, parsed.cameras, parsed.units) == (text, poses, ["wrist"], "range")
    assert parsed.gym_kwargs["image_size"] == (48, 96)
