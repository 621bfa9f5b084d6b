"""The SO-101's joints, and their units."""

import functools
from pathlib import Path
from xml.etree import ElementTree

from flowrl.simulation.units import JointUnits

JOINTS = ("shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll", "gripper")


@functools.cache
def arm_units(name: str) -> JointUnits:
    """For the arm with the maker's joint ranges. This needs no MuJoCo."""
    joints = ElementTree.parse(Path(__file__).with_name("arm.xml")).iter("joint")
    ranges = {joint.get("name"): joint.get("range", "").split() for joint in joints}
    return JointUnits(name, {joint: list(map(float, ranges[joint])) for joint in JOINTS})
