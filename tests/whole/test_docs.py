"""The manual's commands and examples, in each page's order, at small sizes."""

import json
import re
import shlex
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import tables
from flowrl import api
from support.commands import run_command
from support.processes import forked

ROOT = Path(__file__).parents[2]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
ENV = ["env.workers=0", "env.batch=2"]
TRAIN = [*ENV, "train.iterations=1", "train.episodes=8", "eval.episodes=1", "eval.validation_episodes=0"]
SMALL = {
    "train": TRAIN,
    "algo=coach": [
        "algo.practice_rounds=1",
        "algo.practice_episodes=4",
        "algo.practice_noise=0.05",
        "algo.teach_steps=1",
    ],
    "env=twin": ["algo.replay_episodes=8"],
    "algo=imitate": ["algo.teach_steps=1"],
    "env=metaworld": ["env.max_steps=80"],
    "eval": [*ENV, "eval.episodes=1"],
    "robustness": [*ENV, "episodes=1"],
    "export": ["eval.episodes=1"],
    "demos": ["episodes=1"],
    "task=block.yaml": ["tolerance=0.05"],
    "classifier": [*ENV, "episodes=12", "test_episodes=2", "steps=1"],
    "starter": ["backbone_episodes=3", "backbone_steps=1", "episodes=1", "expert_steps=1"],
    "compare": [f"shared={shlex.join(TRAIN)}", "seeds=[0]"],
}
# These need a download or the reader's own files, so their settings are only composed.
ELSEWHERE = re.compile("recipe=|checkpoints/real|checkpoints/full|you/|outputs/sft|robometer")


class InThisThread(ThreadPoolExecutor):
    map = staticmethod(map)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_its_links_lead_somewhere(page):
    text = page.read_text()
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)(?:#([^)]*))?\)", text):
        linked = page.parent / target if target else page
        assert linked.exists()
        headings = re.findall("^#+ (.*)", linked.read_text(), re.MULTILINE) if anchor else []
        assert not anchor or anchor in {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in headings}


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_its_commands_run(page, tmp_path, monkeypatch, capsys):
    text, settings, run = page.read_text(), api.settings, subprocess.run

    def in_this_process(command, **options):
        if "flowrl.train" in command:
            return subprocess.CompletedProcess(command, run_command("train", command[3:]))
        return run(command, **options)

    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "mine", raising=False)
    if "flowrl.compare" in text:
        monkeypatch.setattr("flowrl.commands.compare.ThreadPoolExecutor", InThisThread)
    monkeypatch.setattr("subprocess.run", in_this_process)
    monkeypatch.setattr(api, "settings", lambda *given: settings(*given, *TRAIN, *SMALL["algo=coach"]))
    for before, language, block in re.findall(r"([^\n]*)\s*```(\w+)\n(.*?)```", text, re.DOTALL):
        if named := re.search(r"[Ii]n `(\S+\.(?:py|yaml))`", before):
            Path(named[1]).parent.mkdir(parents=True, exist_ok=True)
            Path(named[1]).write_text(textwrap.dedent(block))
        elif language == "python" and "flowrl.api" in block:
            exec(block, {})
        for name, line in re.findall(r"-m flowrl\.(\w+)(.*)", block.replace("\\\n", " ")):
            arguments = shlex.split(line, comments=True)
            if "env=twin" in arguments and not Path("twin").exists():  # to-the-arm.md makes one, and runs this
                continue
            small = [setting for word in (name, *arguments) for setting in SMALL.get(word, [])]
            small += ["episodes=4"] * ("dir=datasets/desk" in arguments)  # a twin needs a few
            code = run_command(name, [*arguments, *(["--cfg=job"] if ELSEWHERE.search(line) else small)])
            assert code == 0 or (name, code) == ("diff", 1), line
    if page.name == "tutorial.md":
        command = capsys.readouterr().out.splitlines()[-1]
        assert "lean" in command
        forked(f"{command} --output_dir=out", tmp_path / "elsewhere")
        assert json.loads((tmp_path / "elsewhere/out/eval_info.json").read_text())["overall"]["n_episodes"] == 1


@pytest.mark.parametrize("page", tables.PAGES, ids=lambda page: page.name)
def test_its_tables_are_those_of_the_committed_results(page):
    assert page.read_text() == tables.refreshed(page), "Run python benchmarks/tables.py."


def test_a_figure_that_was_changed_by_hand_is_noticed(tmp_path):
    page = tmp_path / "README.md"
    page.write_text((ROOT / "README.md").read_text().replace("% |", "1% |"))
    assert tables.refreshed(page) == (ROOT / "README.md").read_text() != page.read_text()
