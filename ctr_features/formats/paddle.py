"""The text of PaddlePaddle's CTR example: deep indices, a tab, wide `index:value` tokens, a tab, the label."""

from collections.abc import Collection, Sequence

from ctr_features.errors import FeatureError
from ctr_features.formats.base import Label, LinePart, Outline, TextFormat, Token, TokenFormat
from ctr_features.model.model import Model


def deep_and_wide(groups: Collection[str]) -> tuple[str, str]:
    """The groups of the deep part and of the wide part. A recipe with one group feeds it to both."""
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
    def laid_out(model: Model) -> Model:
        return model.by_group

    @staticmethod
    def check(fields: Sequence[Outline], ids: Sequence[str]) -> None:
        deep, _ = deep_and_wide({field.group for field in fields})
        for field in fields:
            if field.group == deep and field.has_values:
                raise FeatureError(
                    f"The paddle format's deep part has no values, so it cannot hold the field {field.name!r}. "
                    "Put that feature in the group 'wide' and the others in 'deep', or choose another --format."
                )

    def parts(self) -> list[LinePart]:
        deep, wide = deep_and_wide(self.model.widths)
        return [
            *self.sorted_parts(deep, TokenFormat(" ", 0, has_value=False), starts_bare=True),
            "\t",
            *self.sorted_parts(wide, TokenFormat(" ", 0), starts_bare=True),
            Label(no_click="\t0", click="\t1", unknown=""),
        ]

    def read_line(self, line: str) -> list[Token]:
        deep, wide = deep_and_wide(self.model.widths)
        tokens = line.split()
        if len(tokens) > 1 and ":" not in tokens[-1] and ":" in line:
            tokens.pop()  # the label
        return [Token(token, wide if ":" in token else deep, int(token.split(":")[0])) for token in tokens]

    def read_index(self, index: int) -> list[Token]:
        return [Token(f"{index} ({name})", name, index) for name, width in self.model.widths.items() if index < width]

    def side_files(self) -> dict[str, str]:
        deep, wide = (self.model.widths[name] for name in deep_and_wide(self.model.widths))
        # Paddle's reader splits on newlines and asserts two lines, so there is no final one.
        return {"data.meta.txt": f"dnn_input_dim: {deep}\nlr_input_dim: {wide}"}
