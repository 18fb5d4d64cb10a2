"""Each operation, described once and without a framework. `base.Operator` says how."""

from nki_samples._operators.indexing import elementwise, indices, rows
from nki_samples._operators.max_pool import operator as max_pool
from nki_samples._operators.resample import operator as resample
from nki_samples._operators.sample import bag_operator as bags
from nki_samples._operators.sample import operator as sample

#: What the frameworks register.
OPERATORS = (
    resample.RESAMPLE,
    *max_pool.OPERATORS,
    *sample.OPERATORS,
    *bags.OPERATORS,
    *rows.OPERATORS,
    *elementwise.OPERATORS,
    indices.CHECK_RANGE,
)
