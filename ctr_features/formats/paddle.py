"""The text of PaddlePaddle's CTR example: deep indices, a tab, wide `index:value` tokens, a tab, the label."""

from collections.abc import Collection, Sequence

from ctr_features import sql
from ctr_features.errors import FeatureError
from ctr_features.formats.base import Outline, RowSql, Spelling, TextFormat, Token, run_of_tokens_sql, vector_text_sql
from ctr_features.model.fields import Pair, vector

_BARE = Spelling(" ", 0, has_value=False)


def _deep_and_wide(groups: Collection[str]) -> tuple[str, str]:
    """A recipe with one group feeds it to both parts."""
    if len(groups) == 1:
        return (only := next(iter(groups))), only
    if set(groups) != {"deep", "wide"}:
        raise FeatureError(
            f"The paddle format holds one group, or the groups 'deep' and 'wide', but the recipe has "
            f"{sorted(groups)}. Set each feature's `group`, or choose another --format."
        )
    return "deep", "wide"


class Paddle(TextFormat):
    extension = "txt"

    @staticmethod
    def check(fields: Sequence[Outline], ids: Sequence[str]) -> None:
        deep, _ = _deep_and_wide({field.group for field in fields})
        for field in fields:
            if field.group == deep and field.has_values:
                raise FeatureError(
                    f"The paddle format's deep part has no values, so it cannot hold the field {field.name!r}. "
                    "Put that feature in the group 'wide' and the others in 'deep', or choose another --format."
                )

    def line_sql(self, row: RowSql, label: str) -> str:
        deep, wide = map(self.group, _deep_and_wide(self.model.widths))
        if deep[0].indexing == "dense":
            deep_part = run_of_tokens_sql(row, deep, _BARE, starts_bare=True)
        else:
            indices = f"sort_array({sql.call('array', map(row.index, deep))})"
            deep_part = [f"concat_ws(' ', CAST({indices} AS ARRAY<STRING>))"]
        label_part = f"CASE {label} WHEN 0 THEN '\t0' WHEN 1 THEN '\t1' ELSE '' END"
        return row.concat([*deep_part, "'\t'", *vector_text_sql(row, wide, 0, starts_bare=True), label_part])

    def line(self, pieces: Sequence[Sequence[Pair]], label: int | None) -> str:
        deep, wide = (self.group_pairs(pieces, name) for name in _deep_and_wide(self.model.widths))
        parts = _BARE.tokens(sorted(deep))[1:], Spelling(" ", 0).tokens(vector(wide))[1:]
        return "\t".join(parts if label is None else (*parts, str(label)))

    def read_line(self, line: str) -> list[Token]:
        deep, wide = _deep_and_wide(self.model.widths)
        tokens = line.split()
        if len(tokens) > 1 and ":" not in tokens[-1] and ":" in line:
            tokens.pop()  # the label
        return [Token(token, wide if ":" in token else deep, int(token.split(":")[0])) for token in tokens]

    def read_index(self, index: int) -> list[Token]:
        return [Token(f"{index} ({name})", name, index) for name, width in self.model.widths.items() if index < width]

    def side_files(self) -> dict[str, str]:
        deep, wide = (self.model.widths[name] for name in _deep_and_wide(self.model.widths))
        # Paddle's reader splits on newlines and asserts two lines, so there is no final one.
        return {"data.meta.txt": f"dnn_input_dim: {deep}\nlr_input_dim: {wide}"}
