"""An operator's call in the words of `functional`, which are those that its user knows."""

from math import prod
from typing import Any, NamedTuple

from nki_samples._drop_in.estimate.notes import Step


class Spelling(NamedTuple):
    """A call of `functional`, of which a step is the forward pass or part of the gradient."""

    function: str
    shapes: tuple[tuple[int, ...], ...]  # of its arrays, the data first
    arguments: dict[str, Any]


def spelling(step: Step, backward: bool) -> Spelling:
    name, named = step.operator.name, step.named
    if name == "resample":
        return _resampling(named)
    if name.startswith("max_pool"):
        return _max_pooling(named, with_indices=name.endswith("indices") and not backward)
    if name.startswith("grid_sample"):
        return _sampling(named)
    if name == "embedding_bag":
        return _bags(named)
    shapes = tuple(named[array].shape for array in step.operator.arrays)
    if backward and name == "scatter":  # A gather and a scatter are each other's gradient.
        return Spelling("gather", shapes[:2], {})
    if backward and name == "gather":
        return Spelling("scatter", (*shapes, (*shapes[1], shapes[0][1])), {})
    if name in ("scatter", "scatter_"):
        return Spelling(name, shapes, {"op": named["op"], **_given(unique_indices=named["unique"])})
    return Spelling(name, shapes, {})


def _resampling(named: dict[str, Any]) -> Spelling:
    dims = len(named["sizes"])
    mode, antialias, _ = named["mode"].partition("-antialiased")
    if mode == "area":
        function, arguments = f"adaptive_avg_pool{dims}d", {"output_size": named["sizes"]}
    elif mode == "pool":
        function, arguments = f"avg_pool{dims}d", _window(named)
        arguments |= {} if named["count_include_pad"] else {"count_include_pad": False}
        arguments |= _given(divisor_override=named["divisor"])
    else:
        prefix = "" if mode.startswith("nearest") else ("", "bi", "tri")[dims - 1]
        scales = named["scales"]
        function = "interpolate"
        arguments = {"scale_factor": scales} if scales and all(scales) else {"size": named["sizes"]}
        arguments |= {"mode": prefix + mode}
        arguments |= _given(align_corners=named["align_corners"], antialias=bool(antialias))
    return Spelling(function, (_input_shape(named),), arguments | _keywords(named))


def _max_pooling(named: dict[str, Any], with_indices: bool) -> Spelling:
    function = f"max_pool{len(named['sizes'])}d"
    if named["kernel_size"]:
        arguments = _window(named)
    else:
        function, arguments = f"adaptive_{function}", {"output_size": named["sizes"]}
    arguments |= _keywords(named) | _given(return_indices=with_indices)
    return Spelling(function, (_input_shape(named),), arguments)


def _sampling(named: dict[str, Any]) -> Spelling:
    shape = named["input"].shape if "input" in named else _input_shape(named)
    arguments = {name: named[name] for name in ("mode", "padding_mode", "align_corners")}
    return Spelling("grid_sample", (shape, named["grid"].shape), arguments | _keywords(named))


def _bags(named: dict[str, Any]) -> Spelling:
    """As bags of one length."""
    lanes, bags = prod(named["rows"].shape), max(named["bounds"].shape[0] - 1, 1)
    shapes = named["table"].shape, (bags, max(lanes // bags, 1))
    return Spelling("embedding_bag", shapes, _given(mode=named["op"] == "max" and "max"))


def _window(named: dict[str, Any]) -> dict[str, Any]:
    dilation = named.get("dilation") or (1,) * len(named["sizes"])
    fields = [named[name] for name in ("lengths", "sizes", "kernel_size", "stride", "padding")]
    past_the_end = any(
        (size - 1) * stride + (taps - 1) * step >= length + 2 * pad
        for length, size, taps, stride, pad, step in zip(*fields, dilation, strict=True)
    )
    return {name: named[name] for name in ("kernel_size", "stride")} | _given(
        padding=any(named["padding"]) and named["padding"],
        dilation=max(dilation) > 1 and dilation,
        ceil_mode=past_the_end,
    )


def _input_shape(named: dict[str, Any]) -> tuple[int, ...]:
    """That of the forward pass, with two axes beside the spatial ones, as `functional` wants."""
    shape, dims = next(iter(named.values())).shape, len(named["lengths"])
    if named["channels_last"]:
        return (prod(shape[: -dims - 1]), *named["lengths"], shape[-1])
    *batch, channels = shape[:-dims] or (1,)
    return (prod(batch), channels, *named["lengths"])


def _keywords(named: dict[str, Any]) -> dict[str, Any]:
    return _given(channels_last=named["channels_last"], assume_finite=named.get("assume_finite"))


def _given(**arguments: Any) -> dict[str, Any]:
    return {name: value for name, value in arguments.items() if value}
