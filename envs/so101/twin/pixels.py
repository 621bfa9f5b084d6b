"""Tells the arm, each object and the background apart in a camera's frames. It learns that from a rough estimate."""

from typing import Any

import cv2
import numpy as np
from scipy.ndimage import gaussian_filter

from flowrl.envs.so101.twin.scene import BACKGROUND, FIRST_OBJECT

_BINS = 32  # for each channel
_FLOOR = 0.02 / _BINS**3  # so that no colour is impossible
_FRAMES_FOR_A_MEDIAN = 60
_FEWEST_CLEAR = 4
_STRIDE = 3  # pixels, when colours are counted
_CHANGED = 28  # of 255, in some channel
_SHADOW_DEPTH = (0.45, 1.0)
_SHADOW_TINT = 0.06


class Classifier:
    """A histogram of colours for each label. A fixed camera's background also has one of changes from its usual colour.

    Args:
        labels: Those of the `frames`' pixels, (frames, height, width).
        margin: By how many pixels those may be off.
    """

    def __init__(self, frames: np.ndarray, labels: np.ndarray, count: int, margin: int, is_fixed: bool) -> None:
        clear = np.stack([clear_of_things(each, margin) for each in labels])
        self._background: Any = None
        self._seen: Any = None
        if is_fixed:
            self._background, self._seen = empty_desk(frames, clear)
        frames, labels, clear = (each[:, ::_STRIDE, ::_STRIDE] for each in (frames, labels, clear))
        bins = _bin(frames)
        masks = [clear if label == BACKGROUND else labels == label for label in range(count)]
        self._colors = np.stack([_histogram(bins[mask]) for mask in masks], axis=1)
        if self._background is not None:
            # An object that hardly moves between recordings is part of the usual picture.
            self._seen &= self._colors[_bin(self._background)].argmax(-1) < FIRST_OBJECT
            self._changes = _histogram(_change_bin(frames, self._background[::_STRIDE, ::_STRIDE])[clear])

    def among(self, labels: np.ndarray) -> np.ndarray:
        """Which labels occur along the last axis, or are the background. One that is elsewhere may share a colour."""
        kinds = np.arange(self._colors.shape[1])
        return (labels[..., None] == kinds).any(-2, keepdims=True) | (kinds == BACKGROUND)

    def probabilities(
        self, frame: np.ndarray, rows: np.ndarray, columns: np.ndarray, among: np.ndarray | bool = True
    ) -> np.ndarray:
        """Of each label, along a new last axis."""
        colors = frame[rows, columns]
        likelihoods = self._colors[_bin(colors)] * among
        if self._background is not None and self._seen is not None:
            of_the_change = self._changes[_change_bin(colors, self._background[rows, columns])]
            likelihoods[..., BACKGROUND] = np.where(
                self._seen[rows, columns], of_the_change, likelihoods[..., BACKGROUND]
            )
        return likelihoods / likelihoods.sum(-1, keepdims=True)

    def label(self, frame: np.ndarray, stride: int = 1) -> np.ndarray:
        rows, columns = np.mgrid[: frame.shape[0] : stride, : frame.shape[1] : stride]
        return self.probabilities(frame, rows, columns).argmax(-1)


def clear_of_things(labels: np.ndarray, margin: int) -> np.ndarray:
    return cv2.dilate(labels, np.ones((2 * margin + 1,) * 2, np.uint8)) == BACKGROUND


def empty_desk(frames: np.ndarray, clear: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each pixel's median over the frames in which it is `clear`, and whether there were any. The rest is filled in."""
    some = np.random.default_rng(0).permutation(len(frames))[:_FRAMES_FOR_A_MEDIAN]
    counts = clear[some].sum(0)
    ordered = np.sort(np.where(clear[some][..., None], frames[some], np.uint8(255)), axis=0, kind="stable")
    median = np.take_along_axis(ordered, (counts // 2)[None, ..., None], axis=0)[0]
    seen = counts >= _FEWEST_CLEAR
    return cv2.inpaint(median, (~seen).astype(np.uint8), 3, cv2.INPAINT_TELEA), seen


def moving_parts(frames: np.ndarray) -> np.ndarray:
    """Where each frame differs from the median one, other than by a shadow."""
    usual = np.median(frames, axis=0).astype(np.float32)
    masks = []
    for frame in frames:
        ratio = (frame + np.float32(8)) / (usual + 8)
        depth = ratio.mean(-1)
        is_shadow = (_SHADOW_DEPTH[0] < depth) & (depth < _SHADOW_DEPTH[1]) & (ratio.std(-1) < _SHADOW_TINT * depth)
        masks.append((np.abs(frame - usual).max(-1) > _CHANGED) & ~is_shadow)
    return np.stack(masks)


def _bin(colors: np.ndarray) -> np.ndarray:
    levels = colors.astype(np.int32) // (256 // _BINS)
    return (levels[..., 0] * _BINS + levels[..., 1]) * _BINS + levels[..., 2]


def _change_bin(colors: np.ndarray, usual: np.ndarray) -> np.ndarray:
    return _bin((colors.astype(np.int16) - usual + 132).clip(0, 255))


def _histogram(bins: np.ndarray) -> np.ndarray:
    counts = np.bincount(bins, minlength=_BINS**3).astype(np.float32).reshape((_BINS,) * 3)
    return gaussian_filter(counts, 0.7).ravel() / max(1, len(bins)) + np.float32(_FLOOR)
