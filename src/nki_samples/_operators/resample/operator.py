"""Resizing and average pooling as one linear operator, whose gradient is itself, transposed."""

from typing import Any

from nki_samples._operators.base import Apply, Array, Call, Spec, Stackable, launchers
from nki_samples._operators.records import flattened
from nki_samples._operators.resample.operation import Operation, check_limit


class Resample(Stackable):
    name = "resample"

    @flattened(Operation, optional=("channels_last", "assume_finite"))
    def run(self, input: Array, operation: Operation) -> Array:
        return launchers("resample.run").resample(input, operation.settled())

    def results(self, input: Array, *fields: Any) -> Spec:
        return Spec(Operation(*fields).result_shape(input.shape), input.dtype)

    def gradient(self, apply: Apply, call: Call, grad: Array) -> dict[str, Array]:
        return {"input": apply(self, grad, *call.record(Operation).gradient())}

    def vmap(self, apply: Apply, size: int, *arguments: Any) -> Array:
        input, *fields = arguments
        check_limit(input, Operation(*fields), "the mapped axis")
        return super().vmap(apply, size, *arguments)


RESAMPLE = Resample()
