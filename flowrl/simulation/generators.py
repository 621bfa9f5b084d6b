"""Some envs sample from numpy's or Python's global generator, which all the envs in a process would share."""

import random

import numpy as np


class GlobalGenerators:
    """While this is entered, both are one episode's own. So the episode follows from its seed, on any worker."""

    def __init__(self, seed: int) -> None:
        self._numpy: np.random.BitGenerator = np.random.MT19937(seed)
        self._python = random.Random(seed).getstate()

    def __enter__(self) -> None:
        self._swap()

    def __exit__(self, *_: object) -> None:
        self._swap()

    def _swap(self) -> None:
        numpy = np.random.get_bit_generator()
        python = random.getstate()
        np.random.set_bit_generator(self._numpy)
        random.setstate(self._python)
        self._numpy = numpy
        self._python = python
