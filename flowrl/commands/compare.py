"""The command `flowrl.compare`."""

import hashlib
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from flowrl.algorithms.settings import OfflineConfig
from flowrl.base import threads
from flowrl.base.errors import FlowRLError, require
from flowrl.base.files import fingerprint, write_atomically
from flowrl.checkpoints.locate import locate
from flowrl.config import cli
from flowrl.config.commands import CompareConfig
from flowrl.config.identity import essentials
from flowrl.config.schema import TrainingConfig, as_yaml
from flowrl.reports import comparison
from flowrl.reports.summary import Summary
from flowrl.simulation.env_files import env_fingerprint

_REFUSED = 2  # a command's exit code
_SAME_FOR_ALL = re.compile(r"[+~]*(seed|env|train|eval|run)[.=]")


@dataclass(frozen=True)
class Job:
    name: str
    seed: int
    arguments: list[str]
    folder: Path
    fingerprint: str  # of its settings as they come out, files included, and of its starting policy


def run(config: CompareConfig) -> dict[str, comparison.Recipe]:
    folder = Path(config.dir).expanduser()
    jobs = plan(config, folder)
    folder.mkdir(parents=True, exist_ok=True)
    for job in jobs:
        stamp = Path(f"{job.folder}.fingerprint")
        # A release with new settings changes the fingerprint too, so the run itself has the last word.
        is_same = not (job.folder.exists() and stamp.exists()) or stamp.read_text() == job.fingerprint
        require(
            is_same or _resume(job, []) != _REFUSED,
            f"The recipe {job.name!r}, its env or its starting policy has changed since {job.folder} was trained. "
            "Delete that folder, or choose another dir.",
        )
        write_atomically(stamp, job.fingerprint)
    share = max(1, threads.cores() // config.parallel)
    limits = [f"policy.threads={share}", f"env.workers={share if share > 1 else 0}"] if config.parallel > 1 else []
    with ThreadPoolExecutor(config.parallel) as executor:
        summaries = list(executor.map(lambda job: _train(job, limits), jobs))

    runs: dict[str, dict[int, Summary]] = {}
    for job, summary in zip(jobs, summaries, strict=True):
        if summary is not None:
            runs.setdefault(job.name, {})[job.seed] = summary
    results = {name: comparison.summarise(by_seed) for name, by_seed in runs.items()}
    if results:
        recipes = {name: recipe.as_dict() for name, recipe in results.items()}
        write_atomically(folder / "results.json", {"shared": config.shared, "recipes": recipes})
        write_atomically(folder / "table.md", comparison.table(results))
        comparison.plot(results, folder / "curves.png")
        print(f"{comparison.table(results)}\nThe table, results.json and curves.png are in {folder}")
    unfinished = [f"{job.folder}.log" for job, summary in zip(jobs, summaries, strict=True) if summary is None]
    require(not unfinished, f"Some runs did not finish. See {', '.join(unfinished)}, then repeat this command.")
    return results


def plan(config: CompareConfig, folder: Path) -> list[Job]:
    """A run's folder is named after its arguments, so a changed recipe never reuses old results."""
    recipes: dict[str, list[str]] = {}
    for recipe in config.recipes:
        named = re.fullmatch(r"([^=:]+):(.*)", recipe, re.DOTALL)
        name, arguments = (named[1].strip(), _split(named[2])) if named else (recipe or "default", _split(recipe))
        require(name not in recipes, f"Two recipes are called {name!r}. Give one a name: 'other: {recipe}'.")
        unfair = [argument for argument in arguments if _SAME_FOR_ALL.match(argument)]
        require(
            not unfair, f"The recipe {name!r} sets {unfair}, which has to be the same for all. Move it to `shared`."
        )
        recipes[name] = [*_split(config.shared), *arguments]
    shared = cli.parse("train", _split(config.shared))
    # An algorithm or a preset may bring a budget of its own.
    budget = [
        f"{group}.{key}={value}" for group in ("train", "eval") for key, value in vars(getattr(shared, group)).items()
    ]
    prints = {name: _fingerprint(name, [*arguments, *budget], shared) for name, arguments in recipes.items()}
    jobs = []
    for seed in config.seeds:
        for name, arguments in recipes.items():
            slug = re.sub(r"\W+", "-", name)[:40]
            digest = hashlib.sha256(repr(arguments).encode()).hexdigest()[:8]
            jobs.append(Job(name, seed, [*arguments, *budget], folder / f"{slug}_{digest}_seed{seed}", prints[name]))
    return jobs


def _fingerprint(name: str, arguments: list[str], shared: TrainingConfig) -> str:
    own = cli.parse("train", arguments)
    require(not isinstance(own.algo, OfflineConfig), f"The recipe {name!r} measures no success. Compare it on the arm.")
    same_env = essentials(own.env) == essentials(shared.env)
    require(same_env, f"The recipe {name!r} changes the env, which has to be the same for all. Move that to `shared`.")
    start = locate(own.policy.path, own.policy.revision)
    files = env_fingerprint(own.env) or ""
    return hashlib.sha256((as_yaml(own) + fingerprint([start]) + files).encode()).hexdigest()


def _split(arguments: str) -> list[str]:
    try:
        return shlex.split(arguments)
    except ValueError as error:
        raise FlowRLError(f"Cannot read {arguments!r}: {error}. Quote it as you would in a shell.") from error


def _train(job: Job, limits: list[str]) -> Summary | None:
    """Each run gets a process of its own, so that its peak memory is its own."""
    summary = job.folder / "summary.json"
    if not summary.exists():
        print(f"Training {job.name}, seed {job.seed}\n", end="", flush=True)  # one write, as threads share stdout
        _resume(job, limits)
    return Summary.read(job.folder) if summary.exists() else None


def _resume(job: Job, limits: list[str]) -> int:
    """Returns the exit code."""
    run = [f"seed={job.seed}", f"run.dir={job.folder}", "run.resume=true"]
    command = [sys.executable, "-m", "flowrl.train", *limits, *job.arguments, *run]
    with open(f"{job.folder}.log", "a") as log:
        return subprocess.run(command, stdout=log, stderr=log).returncode
