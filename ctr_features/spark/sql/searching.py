"""A binary search, in SQL."""

from ctr_features.spark import sql


def last_at_most(array: str, value: str, most_items: int) -> str:
    """The place of the last item that is not above the value, in a rising array. -1 if there is none."""
    strides = sql.integers(2**power for power in reversed(range(most_items.bit_length())))
    return (
        f"aggregate({strides}, -1, (last, stride) -> IF(get({array}, last + stride) <= {value}, last + stride, last))"
    )
