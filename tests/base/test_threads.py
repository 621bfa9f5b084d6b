import pytest
import torch

from flowrl.base import threads

CGROUPS = {
    "version 2": ("0::/", {"cpu.max": "250000 100000"}, 3),
    "no limit": ("0::/", {"cpu.max": "max 100000"}, 32),
    "a parent's": ("0::/jobs/mine", {"jobs/cpu.max": "200000 100000", "jobs/mine/cpu.max": "max 100000"}, 2),
    "under one core": ("0::/", {"cpu.max": "10000 100000"}, 1),
    "version 1, in a container that sees only its own folder": (
        "5:memory:/docker/a\n4:cpu,cpuacct:/docker/a\n0::/",
        {"cpu,cpuacct/cpu.cfs_quota_us": "400000", "cpu,cpuacct/cpu.cfs_period_us": "100000"},
        4,
    ),
    "version 1, no limit": ("4:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 32),
}


@pytest.fixture(autouse=True)
def _large_machine(tmp_path, monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(32))
    monkeypatch.setattr(threads, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(threads, "_CGROUPS", tmp_path)


@pytest.mark.parametrize(("own", "files", "expected"), CGROUPS.values(), ids=CGROUPS)
def test_a_cgroups_quota_limits_the_workers_and_torchs_threads(tmp_path, own, files, expected):
    for name, content in (files | {"own": own}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    assert threads.cores() == expected
    with threads.limited(8):
        threads.fit_to_cores()
        assert torch.get_num_threads() == min(8, expected)


@pytest.mark.parametrize(("name", "value"), [("SLURM_CPUS_PER_TASK", "4"), ("LOCAL_WORLD_SIZE", "8")])
def test_ranks_on_one_machine_share_its_cores(monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    assert threads.cores() == 4
