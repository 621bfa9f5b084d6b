"""A command that is stopped at any moment can be run again, and deletes nothing but its own."""

import contextlib
import itertools
import os
import sys

import pytest

from flowrl.base import files
from flowrl.base.errors import FlowRLError

NAMES = {"config.json", "task.yaml", "env"}


def command(folder, meanwhile=lambda: None):
    with files.staged(files.fresh_folder(str(folder), "", "")) as partial:
        (partial / "env").mkdir()
        for name in ("config.json", "task.yaml", "env/twin.yaml"):
            (partial / name).write_text("ours")
        meanwhile()


def killed_at(line, folder):
    """Whether it died, just before so many lines of `files` had run."""
    if child := os.fork():
        return os.waitpid(child, 0)[1] != 0
    lines = itertools.count()

    def trace(frame, event, _):
        if event == "line" and next(lines) == line:
            os._exit(9)
        return trace if frame.f_code.co_filename == files.__file__ else None

    sys.settrace(trace)
    try:
        command(folder)
    finally:
        os._exit(0)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_after_a_kill_at_any_line_the_result_is_whole_or_the_command_runs_again(tmp_path):
    for line in itertools.count(0, 2):
        folder = tmp_path / str(line)
        if not killed_at(line, folder):
            break
        if not (folder / "config.json").exists():
            command(folder)
        assert set(os.listdir(folder)) - {".partial"} == NAMES
    assert line > 50


@pytest.mark.parametrize("name", ["notes.txt", "task.yaml"])
@pytest.mark.parametrize("is_stopped", [True, False])
def test_what_the_user_saves_there_meanwhile_stays(tmp_path, name, is_stopped):
    def save():
        (tmp_path / name).write_text("theirs")
        if is_stopped:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt) if is_stopped else contextlib.nullcontext():
        command(tmp_path, save)
    contents = [file.read_text() for file in tmp_path.rglob("*.*")]
    assert sorted(contents) == ["ours"] * 3 * (not is_stopped) + ["theirs"]


def test_two_commands_do_not_share_a_folder(tmp_path):
    def second():
        with pytest.raises(FlowRLError, match="Another command is writing"):
            command(tmp_path)

    command(tmp_path, second)
    assert set(os.listdir(tmp_path)) == NAMES
