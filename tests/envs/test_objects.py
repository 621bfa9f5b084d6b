"""An object is what its file says: as it is rendered, as it collides, and as it is measured."""

import itertools
from pathlib import Path

import numpy as np
import pytest
import trimesh
from PIL import Image

from flowrl.base.errors import FlowRLError
from flowrl.envs.so101 import photographs
from flowrl.envs.so101.extents import disagreement
from flowrl.envs.so101.tasks import meshes
from support.tasks import CUBE, HERE, make, successes, write

SIDES = np.array([0.025, 0.02, 0.03])
INTO = {"object": "thing", "inside": "holder", "released": True}


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def block(sides=SIDES, at=(0, 0, 0)):
    return trimesh.creation.box(sides).apply_translation(at)


def mjcf(body, assets="", rest=""):
    text = f"<mujoco><asset>{assets}</asset><worldbody><body>{body}</body></worldbody>{rest}</mujoco>"
    Path("part.xml").write_text(text)
    return {"mjcf": "part.xml"}


def mesh(name, content, **options):
    content.export(name, **options)
    return {"mesh": name}


def scanned():
    """One mesh to render, and eight uneven ones to collide with."""
    block().export("whole.obj")
    assets = '<mesh file="whole.obj"/>'
    geoms = '<geom type="mesh" mesh="whole" contype="0" conaffinity="0" group="2"/>'
    for number, corner in enumerate(itertools.product((-1, 1), repeat=3)):
        points = block(SIDES / 2, SIDES / 4 * corner).vertices
        points[np.abs(points) < 1e-9] = np.random.default_rng(number).uniform(-1e-3, 1e-3, 12)
        trimesh.convex.convex_hull(points).export(f"{number}.obj")
        assets += f'<mesh file="{number}.obj"/>'
        geoms += f'<geom type="mesh" mesh="{number}" group="3"/>'
    return mjcf(geoms, assets)


def inside_out():
    inverted = block()
    inverted.invert()
    return mesh("PART.STL", inverted, file_type="stl")


def halves():
    return trimesh.Scene([block(SIDES * (1, 1, 0.5), (0, 0, height)) for height in (-0.0075, 0.0075)])


FILES = {
    "ascii stl": lambda: mesh("part.stl", block(), file_type="stl_ascii"),
    "inside out": inside_out,
    "obj of two objects": lambda: mesh("part.obj", halves()),
    "ply": lambda: mesh("part.ply", block(at=(1, 2, 3))),
    "glb, which has y up": lambda: mesh("part.glb", block(SIDES[[0, 2, 1]])),
    "scanned": scanned,
    "with a keyframe and a motor": lambda: mjcf(
        '<freejoint name="free"/><geom type="box" size=".0125 .01 .015"/>',
        rest='<actuator><motor joint="free"/></actuator><keyframe><key qpos="0 0 .1 1 0 0 0" ctrl="0"/></keyframe>',
    ),
    "turned": lambda: mjcf(
        '<geom type="box" size=".01 .0125 .015" euler="0 0 90"/><geom size=".0099" euler="30 45 10"/>'
    ),
}


@pytest.mark.parametrize("kind", FILES)
def test_it_has_its_size_stands_on_the_table_and_is_lifted(kind):
    file = write(FILES[kind]() | {"start": HERE})
    env = make(file).unwrapped
    np.testing.assert_allclose(2 * env.extents["thing"].half, SIDES, atol=5e-4)
    assert disagreement(env.model, "thing") is None
    still = env.reset(seed=0)[0]["agent_pos"]
    env.render_on_step = False
    for _ in range(10):
        env.step(still)
    assert env.middle("thing")[2] == pytest.approx(SIDES[2] / 2, abs=1e-3)
    assert successes(file, starts=2) == 2


def test_a_mesh_is_rendered_as_the_same_box_is():
    things = (inside_out(), {"shape": "box", "size": SIDES.tolist()})
    views = [make(write(thing | {"color": "red", "start": HERE}), image_size=128).reset(seed=0)[0] for thing in things]
    ours, theirs = (view["pixels"]["front"].astype(int) for view in views)
    red = theirs[..., 0] > 2 * theirs[..., 1]
    assert red.sum() > 20
    assert np.median(np.abs(ours - theirs)[red]) < 10


def tray():
    walls = [block((0.003, 0.08, 0.025), (side * 0.0385, 0, 0.0125)) for side in (-1, 1)]
    walls += [block((0.08, 0.003, 0.025), (0, side * 0.0385, 0.0125)) for side in (-1, 1)]
    return mesh("tray.obj", trimesh.util.concatenate([block((0.08, 0.08, 0.003), (0, 0, 0.0015)), *walls]))


def cup():
    outline = [[0, 0], [0.04, 0], [0.045, 0.03], [0.042, 0.03], [0.037, 0.003], [0, 0.003]]
    trimesh.creation.revolve(outline, sections=16).export("cup.stl")
    return mjcf('<geom type="mesh" mesh="cup"/>', '<mesh file="cup.stl"/>')


@pytest.mark.slow
@pytest.mark.parametrize("holder", [tray, cup])
def test_a_hollow_mesh_is_hollow(holder):
    file = write(goal=INTO, others={"holder": holder() | {"fixed": True, "start": {"x": 0.18, "y": 0.13}}})
    assert successes(file, starts=2) == 2


@pytest.mark.parametrize(
    ("thing", "message"),
    [
        (lambda: mesh("part.stl", block(1000 * SIDES)), "scale: 0.001"),
        (lambda: mesh("part.stl", block((0.02, 0.02, 1e-7))), "is flat"),
        (lambda: Path("part.stl").write_bytes(b"\1" * 90) and {"mesh": "part.stl"}, r"part\.stl"),
        (lambda: Path("part.step").write_text("ISO") and {"mesh": "part.step"}, "Export it"),
        (lambda: mesh("part.stl", trimesh.creation.icosphere(3, 0.01)), "1,280 faces"),
        (lambda: mjcf('<geom size=".01" contype="0" conaffinity="0"/>'), "it would fall"),
        (lambda: mjcf('<geom size=".01"/></body><body pos="1 0 0"><geom size=".01"/>'), "several objects"),
    ],
)
def test_a_file_that_gives_no_such_object_is_refused(thing, message, monkeypatch):
    monkeypatch.setattr(meshes, "MAX_FACES", 1000)
    with pytest.raises(FlowRLError, match=message):
        make(write(thing() | {"start": HERE}))


def test_an_object_that_is_not_where_it_is_seen_is_pointed_out():
    thing = mjcf('<geom type="box" size=".012 .012 .012" group="3"/><geom size=".03" contype="0" conaffinity="0"/>')
    assert "18 mm from where it collides" in make(write(thing | {"start": HERE})).unwrapped.try_task()[0]


@pytest.mark.parametrize("name", ["cloth", "backdrop", "table", "distractor_0", "pattern_1", "on", "007"])
def test_an_object_may_have_any_ordinary_name(name):
    Path("task.yaml").write_text(
        f"instruction: Lift the {{object}}.\nobjects:\n  {name}: {{shape: Box, size: 0.025, start: {{x: 0.2, y: 0}}}}\n"
        f"goal: {{object: {name}, lifted: 0.04}}\n"
    )
    assert successes("task.yaml", starts=1, randomize={"textures": 1, "distractors": 2}) == 1


@pytest.mark.parametrize("size", [[0.032, 0.016, 0.011], [0.1, 0.012, 0.012], [0.01, 0.01, 0.01]])
def test_the_expert_lifts_bricks_and_pens(size):
    assert successes(write(CUBE | {"size": size})) == 4


@pytest.mark.parametrize(
    ("pixels", "colour"),
    [(np.full((8, 8), 32896, np.uint16), 128), (np.zeros((8, 8, 4), np.uint8), 255)],
    ids=["16 bits", "transparent"],
)
def test_a_photograph_looks_as_it_does_in_a_viewer(pixels, colour):
    Image.fromarray(pixels).save("desk.png")
    assert (np.asarray(photographs.read_photo(str(Path("desk.png").resolve()))) == colour).all()


def test_a_large_photograph_is_decoded_once_and_a_huge_one_refused(monkeypatch):
    Image.new("RGB", (4400, 2200), "tan").save("desk.jpg")
    opened, open_image = [], Image.open
    monkeypatch.setattr(Image, "open", lambda *given: opened.append(given) or open_image(*given))
    for _ in range(3):
        make(write(), desk={"table": "desk.jpg"})
    assert len(opened) == 1
    monkeypatch.setattr(photographs, "MAX_PIXELS", 5_000_000)
    with pytest.raises(FlowRLError, match="10 megapixels"):
        photographs.read_photo(str(Path("desk.jpg").rename("other.jpg")))
