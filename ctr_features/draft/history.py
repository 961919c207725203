"""Chooses the keys whose history a draft follows."""

from collections.abc import Mapping, Sequence
from typing import Any

from ctr_features.draft import names
from ctr_features.draft.columns import FEW_VALUES, Guess


def history_keys(guesses: Sequence[Guess], cells: Mapping[str, Sequence[Any]]) -> list[list[str]]:
    """Who sees, what is shown, and the two together. Where the names do not tell, the ids with the most values."""
    sizes = {each.column.name: len(set(cells[each.column.name])) for each in guesses if each.role == "category"}
    ids = [name for name, size in sizes.items() if size > FEW_VALUES and names.names_an_entity(name)]
    # The shorter name is the thing itself: `article_id`, and not `page_article_id`.
    ids.sort(key=lambda name: (len(set(names.words(name)) - {"id"}), -sizes[name]))
    named = [next((name for name in ids if names.has_word(name, words)), None) for words in (names.WHO, names.WHAT)]
    chosen = list(dict.fromkeys([*filter(None, named), *sorted(ids, key=lambda name: -sizes[name])]))[:2]
    return [[name] for name in chosen] + ([chosen] if len(chosen) == 2 else [])
