"""Small datasets of the SO-101, as lerobot writes them, and ways to damage them."""

import functools
import json
import shutil

import gymnasium
import numpy as np
import pandas as pd
from lerobot.configs.video import RGBEncoderConfig
from lerobot.datasets.lerobot_dataset import LeRobotDataset

from flowrl.envs.demonstrations import demonstrate
from flowrl.envs.so101.units import JOINTS

CAMERAS = ["observation.images.front", "observation.images.wrist"]
NUMBERS = ("observation.state", "action")


@functools.cache
def _picking(seed):
    return demonstrate(gymnasium.make("flowrl/SO101Pick-v0", disable_env_checker=True), seed)


def record(root, video=True, episodes=3):
    joints = {"dtype": "float32", "shape": (6,), "names": [f"{joint}.pos" for joint in JOINTS]}
    camera = {"dtype": "video" if video else "image", "shape": (64, 64, 3), "names": ["height", "width", "channels"]}
    features = {key: dict(joints) for key in NUMBERS} | {key: dict(camera) for key in CAMERAS}
    encoder = RGBEncoderConfig("h264", preset="ultrafast")
    dataset = LeRobotDataset.create("local/test", 30, features, root, use_videos=video, rgb_encoder=encoder)
    for shown in map(_picking, range(episodes)):
        for step in range(len(shown)):
            frame = {camera: images[0] for camera, images in shown.images([step]).items()}
            frame |= {"observation.state": shown.states[step], "action": shown.actions[step]}
            dataset.add_frame(frame | {"task": shown.instructions[step]})
        dataset.save_episode(parallel_encoding=False)
    dataset.finalize()
    return root


def edit_info(root, change):
    info = json.loads((root / "meta/info.json").read_text())
    change(info)
    (root / "meta/info.json").write_text(json.dumps(info))


def edit_table(root, folder, change):
    (file,) = (root / folder).rglob("[!.]*.parquet")
    change(pd.read_parquet(file)).to_parquet(file)


def edit_joints(root, change):
    def convert(rows):
        return rows.assign(**{key: [np.float32(change(joints)) for joints in rows[key]] for key in NUMBERS})

    edit_table(root, "data", convert)


def reorder(root, order):
    edit_joints(root, lambda joints: joints[list(order)])
    names = [f"main_{JOINTS[number]}" for number in order]
    edit_info(root, lambda info: [info["features"][key].update(names={"motors": names}) for key in NUMBERS])


def reword(root, instruction):
    pd.DataFrame({"task_index": [0], "task": [instruction]}).to_parquet(root / "meta/tasks.parquet")


def drop_rows(root, frames):
    """From every episode, as a tool that trims idle time does: the timestamps and the videos stay."""

    def drop(rows):
        rows = rows[~rows.frame_index.isin(frames)].reset_index(drop=True)
        return rows.assign(frame_index=rows.groupby("episode_index").cumcount(), index=rows.index)

    edit_table(root, "data", drop)
    lengths = pd.read_parquet(root / "data").groupby("episode_index").size().to_numpy()
    ends = {"length": lengths, "dataset_from_index": lengths.cumsum() - lengths, "dataset_to_index": lengths.cumsum()}
    edit_table(root, "meta/episodes", lambda table: table.assign(**ends))
    edit_info(root, lambda info: info.update(total_frames=int(lengths.sum())))


def switch_task(root, frame, instruction):
    tasks = pd.Index(["Pick up the cube.", instruction], name="task")
    pd.DataFrame({"task_index": [0, 1]}, tasks).to_parquet(root / "meta/tasks.parquet")
    edit_table(root, "data", lambda rows: rows.assign(task_index=(rows.frame_index >= frame).astype("int64")))
    edit_info(root, lambda info: info.update(total_tasks=2))


def to_format_2(root):
    """Only its first episode, which the videos begin with."""
    (table,) = (root / "data").rglob("*.parquet")
    rows = pd.read_parquet(table).query("episode_index == 0")
    rows.to_parquet(table.with_name("episode_000000.parquet"))
    table.unlink()
    for camera in CAMERAS:
        (root / "videos/chunk-000" / camera).mkdir(parents=True)
        next((root / "videos" / camera).rglob("*.mp4")).rename(
            root / "videos/chunk-000" / camera / "episode_000000.mp4"
        )
    shutil.rmtree(root / "meta/episodes")
    (root / "meta/tasks.parquet").unlink()
    (root / "meta/tasks.jsonl").write_text('{"task_index": 0, "task": "Pick up the cube."}\n')
    (root / "meta/episodes.jsonl").write_text(json.dumps({"episode_index": 0, "length": len(rows)}) + "\n")
    videos = "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4"
    edit_info(root, lambda info: info.update(codebase_version="v2.1", video_path=videos))


def _late_video(root):
    def delay(table):
        table.loc[1, [column for column in table if column.endswith("_timestamp")]] += 60
        return table

    edit_table(root, "meta/episodes", delay)


def _in_episode_1(change):
    def damage(rows):
        hit = (rows.episode_index == 1) & (rows.frame_index == 5)
        return rows.assign(action=[change if is_hit else old for old, is_hit in zip(rows.action, hit, strict=True)])

    return lambda root: edit_table(root, "data", damage)


# What a crashed recorder or a merge can do to episode 1 alone.
ONE_EPISODE = {
    "late video": _late_video,
    "no rows": lambda root: edit_table(root, "data", lambda rows: rows[rows.episode_index != 1]),
    "cut short": lambda root: edit_table(root, "data", lambda r: r[(r.episode_index != 1) | (r.frame_index < 9)]),
    "twice": lambda root: edit_table(root, "data", lambda rows: pd.concat([rows, rows[rows.episode_index == 1]])),
    "not listed": lambda root: edit_table(root, "meta/episodes", lambda table: table[table.episode_index != 1]),
    "nan": _in_episode_1(np.full(6, np.nan, np.float32)),
    "five joints": _in_episode_1(np.zeros(5, np.float32)),
}
