"""PyTensor's `scan` as a Python loop, each of whose steps serves a whole batch of points."""

from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any

import numpy as np


def _steps(array: np.ndarray, example: np.ndarray) -> list[Any]:
    return list(array if array.ndim == example.ndim else array.swapaxes(0, 1))


def _stacked(steps: list[Any], ndim: int) -> np.ndarray:
    """The inverse of `_steps`. The first steps may lack the batch axis."""
    shape = max((step.shape for step in steps), key=len)
    if len(shape) == ndim:
        return np.array(steps)
    array = np.empty((len(steps), *shape), np.result_type(steps[0], steps[-1]))
    for i, step in enumerate(steps):
        array[i] = step
    return array.swapaxes(0, 1)


class Loop:
    """`link` gives the routine of one step, from examples of its varying inputs and the values of
    the rest. `is_known` says which of the scan's own inputs depend on the data alone.
    """

    def __init__(
        self, op: Any, examples: Sequence[Any], is_known: Sequence[bool], link: Callable[..., Any]
    ) -> None:
        self.info = info = op.info
        self.examples, self.length = examples, int(examples[0])
        self.taps = [tuple(tap - min(taps) for tap in taps) for taps in info.tap_array]
        # Where each step writes: a gradient's loop in several places, and any other in the next.
        written = [*info.mit_mot_out_slices, *[(0,)] * (info.n_mit_sot + info.n_sit_sot)]
        self.writes = [
            (k, place - min(taps))
            for k, (places, taps) in enumerate(zip(written, info.tap_array, strict=True))
            for place in places
        ]
        self.reads = [(k, tap) for k, taps in enumerate(self.taps) for tap in taps]
        sequences, states, carried, lengths, others = self._parts(examples)
        is_whole = all(place + self.length <= len(states[k]) for k, place in self.writes)
        if info.as_while or not (is_known[0] and self.length and is_whole):
            raise NotImplementedError("a loop whose length is not fixed")
        assert all(length == self.length for length in lengths)
        self.varying = [i for i, known in enumerate(self._parts(is_known)[4]) if not known]
        first = [s[0] for s in sequences] + [states[k][tap] for k, tap in self.reads] + carried
        self.routine = link(first, others, self.varying)
        self.ndims = [np.ndim(x) for x in self.routine(*first, *(others[i] for i in self.varying))]

    def _parts(self, inputs: Sequence[Any]) -> list[list[Any]]:
        info, rest = self.info, iter(inputs[1:])
        counts = (info.n_seqs, len(info.tap_array), info.n_untraced_sit_sot, info.n_nit_sot, None)
        return [list(islice(rest, count)) for count in counts]

    def __call__(self, *inputs: Any) -> Any:
        sequences, states, carried, _, others = self._parts(inputs)
        examples = self._parts(self.examples)
        sequences = list(map(_steps, sequences, examples[0]))
        states = list(map(_steps, states, examples[1]))
        others = [others[i] for i in self.varying]
        first, last = len(self.writes), len(self.writes) + self.info.n_nit_sot
        routine, reads, writes, collected = self.routine, self.reads, self.writes, []
        for t in range(self.length):
            now = [sequence[t] for sequence in sequences] + [states[k][t + i] for k, i in reads]
            results = routine(*now, *carried, *others)
            for (k, i), result in zip(writes, results, strict=False):
                states[k][t + i] = result
            collected.append(results[first:last])
            carried = results[last:]
        outputs = [_stacked(s, like.ndim - 1) for s, like in zip(states, examples[1], strict=True)]
        outputs += map(_stacked, map(list, zip(*collected, strict=True)), self.ndims[first:last])
        outputs += carried
        return outputs if len(outputs) > 1 else outputs[0]
