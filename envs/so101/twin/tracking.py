"""Follows corners from one picture to another."""

import cv2
import numpy as np

STILL = 0.5  # pixels
_CORNERS = 120
_ROUND_TRIP = 0.4  # pixels by which a point may miss its start, when it is followed back


def grey(frame: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY)


def follow(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """(2, points, 2): corners of the first picture, and where they are in the second."""
    start = cv2.goodFeaturesToTrack(first, _CORNERS, qualityLevel=0.002, minDistance=12)
    if start is None:
        return np.empty((2, 0, 2))
    end, _, _ = cv2.calcOpticalFlowPyrLK(first, second, start, start.copy(), winSize=(17, 17))
    back, found, _ = cv2.calcOpticalFlowPyrLK(second, first, end, end.copy(), winSize=(17, 17))
    is_sure = (np.linalg.norm(back - start, axis=-1) < _ROUND_TRIP) & (found > 0)
    return np.stack([start[is_sure], end[is_sure]]).astype(float)
