import pkgutil
import re
import subprocess
import sys
from pathlib import Path

import pytest

from flowrl import api
from flowrl.config.choices import CHOICES, Choice
from flowrl.config.schema import as_yaml, read_run
from support.toy import toy


def test_a_run_in_an_env_of_ones_own(tiny, tmp_path):
    config = api.settings(f"policy.path={tiny}", "algo=imitate", "env.workers=0", "eval.episodes=4", "run.loggers=[]")
    config.train.iterations, config.algo.teach_steps, config.eval.validation_episodes = 1, 2, 0
    summary = api.train(config, make_env=toy())
    assert (summary.train_episodes, summary.final.episodes) == (64, 4)
    assert not list(tmp_path.glob("checkpoints/*/events.*"))


@pytest.mark.parametrize(
    "choices",
    ["algo=coach env=so101_place", "algo=grpo noise=sde env=pusht reward=robometer", "algo=imitate preset=full_size"],
)
def test_a_runs_settings_are_read_back_as_they_were(tmp_path, choices):
    config = api.settings(*choices.split())
    config.run.dir = "${not} a reference ???"
    (tmp_path / "config.yaml").write_text(as_yaml(config))
    assert read_run(tmp_path) == config


def test_the_manuals_plug_in_is_found_by_its_entry_point_and_trains(tmp_path, monkeypatch):
    manual = (Path(__file__).parents[1] / "docs/api.md").read_text()
    Path("my_sim.py").write_text(re.search(r"In `my_sim.py`:\s+```python\n(.*?)```", manual, re.DOTALL)[1])
    Path("my_sim-1.dist-info").mkdir()
    Path("my_sim-1.dist-info/METADATA").write_text("Name: my_sim\nVersion: 1\n")
    Path("my_sim-1.dist-info/entry_points.txt").write_text("[flowrl.envs]\nmine = my_sim:MyConfig\n")
    assert "== env=mine ==" in subprocess.check_output([sys.executable, "-m", "flowrl.train", "--help"], text=True)

    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(CHOICES["env"], "mine", Choice(pkgutil.resolve_name("my_sim:MyConfig")))
    short = ["env.workers=0", "env.batch=2", "train.iterations=1", "train.episodes=2", "eval.validation_episodes=0"]
    summary = api.train(api.settings("env=mine", *short, "eval.episodes=1", "run.dir=run"))
    assert "--env.units=degrees" in summary.lerobot_command
    assert type(api.settings("run.dir=run", "run.resume=true").env).__name__ == "MyConfig"
