"""Where the indices go that updates have added.

A model's own fields lie end to end at their present sizes. In an output no index may move, so there each field stays
where the first fit put it, and what each update adds follows all that came before.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from ctr_features.model.fields import Field


def appended(fields: Sequence[Field], growth: Sequence[Mapping[str, int]], as_one_range: bool) -> list[Field]:
    """`growth` has, for each update, how many indices it added to each field."""
    groups = list(dict.fromkeys(field.group for field in fields))
    sizes = {field.name: field.size - sum(added.get(field.name, 0) for added in growth) for field in fields}
    range_of = {field.name: groups[0] if as_one_range else field.group for field in fields}
    ends: Counter[str] = Counter()
    offsets, stretches = {}, {field.name: list[list[int]]() for field in fields}
    for field in sorted(fields, key=lambda field: groups.index(field.group)):
        offsets[field.name] = ends[range_of[field.name]]
        ends[range_of[field.name]] += sizes[field.name]
    for added in growth:
        for name in filter(added.__contains__, sizes):
            stretches[name].append([sizes[name], ends[range_of[name]]])
            sizes[name] += added[name]
            ends[range_of[name]] += added[name]
    return [replace(f, group=range_of[f.name], offset=offsets[f.name], stretches=stretches[f.name]) for f in fields]
