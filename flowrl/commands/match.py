"""The command `flowrl.match`."""

from flowrl.base.errors import require
from flowrl.base.files import emptied_on_failure, fresh_folder, write_atomically
from flowrl.config.commands import MatchConfig
from flowrl.data.recordings import open_dataset
from flowrl.envs.so101.settings import SO101Config
from flowrl.envs.so101.twin.comparison import Match, compare
from flowrl.envs.so101.twin.fit import fit_twin
from flowrl.envs.so101.twin.report import TwinReport
from flowrl.simulation.env_files import with_absolute_paths


def run(config: MatchConfig) -> Match | TwinReport:
    env = config.env
    require(isinstance(env, SO101Config), "Only the so101 envs can be matched to a desk. Choose one of them.")
    assert isinstance(env, SO101Config)
    env = with_absolute_paths(env)
    dataset = open_dataset(config.dataset, "dataset")
    report: Match | TwinReport
    if config.task:
        folder = fresh_folder(config.dir, "outputs", "twin").resolve()
        with emptied_on_failure(folder):
            report = fit_twin(dataset, config.task, env, config.episodes, folder)
        print(report)
    else:
        report, picture = compare(dataset, env, config.episode, config.frame, config.cameras)
        folder = fresh_folder(config.dir, "outputs", "match")
        picture.save(folder / "match.png")
        print(f"{report}\nThe recording, the simulation, and one over the other: {folder / 'match.png'}")
    write_atomically(folder / "match.json", report.as_dict())
    return report
