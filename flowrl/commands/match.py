"""The command `flowrl.match`."""

from flowrl.base.errors import require
from flowrl.base.files import fresh_folder, staged, write_atomically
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
    if config.task:
        folder = fresh_folder(config.dir, "outputs", "twin").resolve()
        with staged(folder) as partial:
            twin = fit_twin(dataset, config.task, env, config.episodes, config.tolerance, partial, folder)
            write_atomically(partial / "match.json", twin.as_dict())
        print(twin)
        require(not twin.misfits, f"{' '.join(twin.misfits)} No env was written, so use another dir for that.")
        return twin
    folder = fresh_folder(config.dir, "outputs", "match")
    with staged(folder) as partial:
        match, picture = compare(dataset, env, config.episode, config.frame, config.cameras)
        picture.save(partial / "match.png")
        write_atomically(partial / "match.json", match.as_dict())
    print(f"{match}\nThe recording, the simulation, and one over the other: {folder / 'match.png'}")
    return match
