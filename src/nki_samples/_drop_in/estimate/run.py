"""Run a program once, and sum its modelled calls into rows."""

import sys
import threading
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from math import prod
from typing import Any, ParamSpec

from nki_samples import functional
from nki_samples._drop_in.estimate import model
from nki_samples._drop_in.estimate.notes import Note, Notes, Step
from nki_samples._drop_in.estimate.report import Estimate, Row
from nki_samples._drop_in.estimate.spelling import spelling
from nki_samples._host.observers import observing
from nki_samples._host.spelling import spell_options, spell_shape
from nki_samples._operators.roofline import least_bytes
from nki_samples._runtime.backend import target

P = ParamSpec("P")

_one_at_a_time = threading.RLock()  # Noting changes settings of the whole process.


def estimate(function: Callable[P, object]) -> Callable[P, Estimate]:
    """Wrap a model or any function, to run it once and return its modelled time in our operators.

    That covers the calls of `functional`, and those that `use_kernels(indexing=True)` or
    `with_kernels` would take, forward and backward. Meta tensors and `jax.ShapeDtypeStruct` compute
    nothing. Print the result for a table.
    """
    if not callable(function):
        raise TypeError(f"function must be callable, got {type(function).__name__}")

    def estimated(*args: P.args, **kwargs: P.kwargs) -> Estimate:
        notes = _noted(function, args, kwargs)
        return Estimate(_rows(notes.notes), notes.left, *target())

    return estimated


def _noted(function: Callable[..., object], args: Any, kwargs: Any) -> Notes:
    notes = Notes()
    with _one_at_a_time, ExitStack() as stack:
        if "jax" in sys.modules:
            from nki_samples._drop_in.estimate import in_jax

            if in_jax.has_shapes((args, kwargs)):
                in_jax.note_traced(notes, function, args, kwargs)
                return notes
            args, kwargs = in_jax.as_jit_passes(function, (args, kwargs))
            stack.enter_context(in_jax.noting(notes))
        if "torch" in sys.modules:
            from nki_samples._drop_in.estimate import in_torch

            stack.enter_context(in_torch.noting(notes))
        stack.enter_context(observing(notes.observe))
        function(*args, **kwargs)
    return notes


def _rows(notes: list[Note]) -> list[Row]:
    steps = [step for note in notes for step in note.steps]
    times = model.times_ns([*steps, *map(_finite, steps)])
    rows: dict[str, Row] = {}
    counts: Counter[tuple[str, str]] = Counter()
    for note in notes:
        new = _empty_row(note, max(note.steps, key=lambda step: times[repr(step)]))
        key = f"{new.operator} {new.backward} {new.bench or note.steps}"
        row = rows.setdefault(key, new)
        # A gradient may come as several notes, each with another operator.
        counts[key, repr(note.steps)] += note.repeats
        row.count = max(row.count, counts[key, repr(note.steps)])
        if note.module and note.module not in row.modules:
            row.modules.append(note.module)
        for step in note.steps:
            row.roofline_ns += note.repeats * target().roofline_ns(least_bytes(*step))
            row.time_ns += note.repeats * times[repr(step)]
            row.finite_ns += note.repeats * times[repr(_finite(step))]
    found = sorted((row for row in rows.values() if row.time_ns), key=lambda row: -row.time_ns)
    forward = {_call_of(row): row.modules for row in found if not row.backward}
    for row in found:  # No module is running in the backward pass.
        row.modules = row.modules or forward.get(_call_of(row), [])
    return found


def _empty_row(note: Note, slowest: Step) -> Row:
    function, shapes, arguments = spelling(slowest, note.backward)
    dtype = next(iter(slowest.named.values())).dtype
    row = Row(note.name or function, note.backward, shapes[0], dtype, arguments)
    if function in functional.__all__:
        ordered = shapes[::-1] if function.startswith("embedding") else shapes
        options = spell_options(arguments | {"dtype": dtype})
        row.bench = " ".join([function, *map(spell_shape, ordered), options])
    if "rows" in slowest.named:
        row.arguments = {"lanes": prod(slowest.named["rows"].shape), **arguments}
    return row


def _call_of(row: Row) -> tuple[str, str]:
    """What the rows of a call and of its gradient have in common."""
    return row.operator, row.bench.replace(" return_indices=True", "")


def _finite(step: Step) -> Step:
    keyword = {"assume_finite": True} if "assume_finite" in step.named else {}
    return Step(step.operator, step.named | keyword)
