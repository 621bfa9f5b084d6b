"""What the user types arrives as it was meant, and a run knows its own settings."""

import json
import os
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import yaml

from flowrl import api
from flowrl.base.errors import FlowRLError
from flowrl.config.schema import write_run
from support.commands import run_command, toy_arguments, train
from support.processes import forked

INSTRUCTION = "Go ${on}, \\${now}"


@pytest.fixture(scope="module")
def finished(tiny, tmp_path_factory):
    run = tmp_path_factory.mktemp("saved") / "run"
    escaped = "'Go \\${on}, \\\\\\${now}'"
    train(tiny, run, "run.keep=9", f"env.instruction={escaped}", "env.max_steps=7", "algo.clip=0.1", "noise=sde")
    return run


@pytest.fixture
def run(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "run", symlinks=True)


def contents(run):
    return {file: file.read_bytes() for file in run.rglob("*") if file.is_file()}


@pytest.mark.parametrize(
    ("argument", "message"),
    [("+algo.kl_targt=0.1", "algo.kl_targt. The nearest is algo.kl_target"), ("+sead=1", "nearest is seed")],
)
def test_a_setting_that_nothing_reads_is_refused(argument, message):
    with pytest.raises(FlowRLError, match=message):
        api.settings(argument)


@pytest.mark.parametrize(
    ("text", "message"), [("algo:\n  clip: 0.1\n", "# @package _global_"), ("# @package _global_\nsead: 1\n", "sead")]
)
def test_so_is_one_in_a_file_and_a_preset_without_its_first_line(tmp_path, refused, text, message):
    (tmp_path / "mine/preset").mkdir(parents=True)
    (tmp_path / "mine/preset/mine.yaml").write_text(text)
    assert message in refused("train", "preset=mine", "--config-dir", "mine", "seed=1")


@pytest.mark.parametrize(("group", "text"), [("env", ""), ("env", "batch: 4"), ("algo", "clip: 0.1")])
def test_a_groups_file_has_to_name_what_it_builds_on(tmp_path, refused, group, text):
    (tmp_path / "mine" / group).mkdir(parents=True)
    (tmp_path / "mine" / group / "mine.yaml").write_text(text)
    assert "defaults: [NAME, _self_]" in refused("train", "--config-dir=mine", f"{group}=mine")


def test_nested_values_keep_their_types_and_text_stays_text():
    nested = ["+env.kwargs={size:3}", "env.kwargs.a=1", "+env.kwargs.path=2.5", "env.kwargs.name=café (1)"]
    env = api.settings("env=gym", "env.id=X", "env.instruction=12", *nested).env
    assert (env.kwargs, env.instruction) == ({"size": 3, "a": 1, "path": 2.5, "name": "café (1)"}, "12")


@pytest.mark.parametrize(
    ("typed", "meant"), [("Lift it, gently", ["Lift it, gently"]), ("'Up, now','Down'", ["Up, now", "Down"])]
)
def test_a_sweep_does_not_split_a_sentence(monkeypatch, typed, meant):
    jobs = []
    monkeypatch.setattr("flowrl.commands.check.run", lambda config: jobs.append((config.env.instruction, config.seed)))
    assert run_command("check", ["--multirun", f"env.instruction={typed}", "seed=1,2"]) == 0
    assert jobs == [(instruction, seed) for instruction in meant for seed in (1, 2)]


def test_hydras_other_flags_still_work(capsys):
    assert run_command("train", ["--cfg=job", "--package=algo", "algo=grpo"]) == 0
    assert "group_size: 8" in capsys.readouterr().out


def test_a_bare_resume_of_a_finished_run_changes_nothing(run):
    before = contents(run)
    assert run_command("train", [f"run.dir={run}", "run.resume=true"]) == 0
    assert contents(run) == before


def test_a_resume_changes_only_what_is_named_whatever_the_defaults_are_now(run):
    before = yaml.safe_load((run / "config.yaml").read_text())
    assert (
        run_command("train", [f"run.dir={run}", "run.resume=true", "algo=ppo", "env.cameras={}", "train.iterations=5"])
        == 0
    )
    after = yaml.safe_load((run / "config.yaml").read_text())
    assert after == before | {"train": before["train"] | {"iterations": 5}, "run": after["run"]}
    assert (after["env"]["instruction"], len(list((run / "steps").iterdir()))) == (INSTRUCTION, 6)


def test_eval_and_export_take_the_runs_env_and_keep_before_and_after_on_the_same_starts(run, tiny, capsys):
    summary = json.loads((run / "summary.json").read_text())
    assert run_command("eval", [f"policy.path={run}", "dir=scored"]) == 0
    assert json.loads(Path("scored/eval.json").read_text())["policy"] == summary["final"]

    assert run_command("export", [f"policy.path={run}", "env.batch=4", "eval.episodes=9", "dir=out"]) == 0
    report = json.loads(Path("out/export.json").read_text())
    assert (report["instruction"], report["before_rl"]["episodes"], report["stock"]["episodes"]) == (INSTRUCTION, 9, 9)
    assert json.loads(Path("out/config.json").read_text())["device"] == "cuda"


def test_eval_says_when_two_policies_execute_different_lengths(run, tiny, capsys):
    shorter = shutil.copytree(tiny, "shorter") and Path("shorter/config.json")
    shorter.write_text(json.dumps(json.loads(shorter.read_text()) | {"n_action_steps": 2}))
    assert run_command("eval", [f"policy.path={run}", "baseline=shorter"]) == 0
    assert "n_action_steps is 2 in the baseline and 4 in the policy" in capsys.readouterr().out


@pytest.mark.slow
def test_the_printed_command_runs_elsewhere_for_a_local_env_module_after_a_move(tiny, tmp_path, monkeypatch, capsys):
    toy = Path(__file__).parents[1] / "support/toy.py"
    (tmp_path / "my_sim.py").write_text(toy.read_text().replace('register("', 'register("Mine'))
    monkeypatch.syspath_prepend(tmp_path)
    train(tiny, tmp_path / "first", "env.id=my_sim:MineToy-v0", "train.iterations=0", "eval.episodes=2")
    shutil.move("first", "moved: here")
    assert run_command("train", ["run.dir=moved: here", "run.resume=true"]) == 0
    forked(f"{capsys.readouterr().out.splitlines()[-1]} --output_dir=out", tmp_path / "elsewhere")
    assert json.loads((tmp_path / "elsewhere/out/eval_info.json").read_text())["overall"]["n_episodes"] == 2


@pytest.mark.slow
def test_a_disk_without_links_gets_a_whole_run(tiny, tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise PermissionError(1, "Operation not permitted")

    monkeypatch.setattr(os, "symlink", refuse)
    train(tiny, tmp_path / "copied", "train.iterations=1")
    train(tiny, tmp_path / "copied", "train.iterations=2", "run.resume=true")
    assert not (tmp_path / "copied/last").is_symlink()
    assert run_command("diff", ["a=copied/last", "b=copied/steps/000002"]) == 0


def test_a_requeued_slurm_job_finds_its_run_and_a_lone_process_waits_for_nobody(tiny, tmp_path, monkeypatch, capsys):
    for name, value in {"SLURM_JOB_ID": "7", "SLURM_PROCID": "0", "RANK": "1", "WORLD_SIZE": "4"}.items():
        monkeypatch.setenv(name, value)
    for restarts in "01":
        monkeypatch.setenv("SLURM_RESTART_COUNT", restarts)
        assert run_command("train", toy_arguments(tiny, "null", "train.iterations=1")) == 0
    assert len(list(tmp_path.glob("checkpoints/*"))) == capsys.readouterr().err.count("Resuming after") == 1


def test_the_full_size_preset_follows_the_algorithm_and_a_resumed_run_keeps_what_it_began_with(tmp_path):
    assert api.settings("preset=full_size").algo.lr == 1e-3
    assert api.settings("preset=full_size", "algo=coach").algo.bf16
    then = api.settings("algo=coach", "preset=twelve_gb")  # what that command meant in an earlier release
    write_run(tmp_path, then)
    now = api.settings("algo=coach", "preset=full_size", f"run.dir={tmp_path}", "run.resume=true")
    assert (now.algo, now.policy, now.train) == (then.algo, then.policy, then.train)


@pytest.mark.parametrize(("preset", "usual"), [("full_size", 16), ("small_policy", None)])
def test_a_preset_lets_a_slow_arm_decide_twice_a_second(preset, usual):
    def executed(*settings):
        return api.settings("algo=coach", f"preset={preset}", *settings).policy.n_action_steps

    assert executed() == executed("env.desk.fps=60") == executed("env=pusht") == usual
    assert (executed("env.desk.fps=15"), executed("env.desk.fps=15", "policy.n_action_steps=12")) == (8, 12)


def test_a_preset_that_builds_on_full_size_follows_the_algorithm_too():
    Path("mine/preset").mkdir(parents=True)
    Path("mine/preset/big.yaml").write_text("# @package _global_\ndefaults: [full_size, _self_]\nenv: {batch: 5}\n")
    ours = api.settings("preset=big", "algo=coach", config_dir="mine")
    assert (ours.algo, ours.env.batch) == (api.settings("preset=full_size", "algo=coach").algo, 5)
    assert api.settings("preset=big", config_dir="mine").algo.lr == 1e-3


@pytest.mark.parametrize(
    ("arguments", "target"),
    [("", None), ("algo=grpo noise=sde", 0.015), ("noise=sde", 0.01), ("noise=sde algo.kl_target=0.025", 0.025)],
)
def test_each_pairing_brings_its_own_kl_target(arguments, target):
    assert api.settings(*arguments.split()).algo.kl_target == target


@pytest.mark.parametrize("algo", ["ppo", "grpo"])
@pytest.mark.parametrize("noise", ["smooth", "reinflow", "sde"])
def test_only_smooth_noise_has_self_imitation_and_no_budget_passes_30000_episodes(algo, noise):
    config = api.settings(f"algo={algo}", f"noise={noise}")
    assert bool(config.algo.self_imitation) == (noise == "smooth") != bool(config.algo.shape_anchor)
    assert config.train.iterations * config.train.episodes <= 30_000
    full_size = api.settings(f"algo={algo}", f"noise={noise}", "preset=full_size")
    assert getattr(full_size.noise, "steps", None) == ([-1] if noise == "smooth" else None)


def test_the_plain_preset_gives_smooth_noise_the_trust_region_of_the_pure_schemes():
    plain, pure = api.settings("preset=plain").algo, api.settings("noise=reinflow").algo
    assert plain == replace(pure, hold_weight=plain.hold_weight)
