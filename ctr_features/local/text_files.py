"""Reads a text file in blocks."""

from collections.abc import Iterator
from functools import partial
from itertools import islice

from ctr_features.job.files import Source
from ctr_features.local.storage import LocalStorage
from ctr_features.logs.kinds import unreadable
from ctr_features.logs.layout import Layout
from ctr_features.logs.streams import text_lines, whole_lines
from ctr_features.model.schema import Spec
from ctr_features.serving.raw_rows import Reading
from ctr_features.serving.text_blocks import TextBlocks

BLOCK_BYTES = 16 << 20


class TextFile:
    def __init__(self, source: Source, spec: Spec) -> None:
        self.source, self.layout = source, source.layout(spec)
        self._reader = TextBlocks(source.name, self.layout, spec.columns)

    def readings(self) -> Iterator[Reading]:
        top = self.layout.top if isinstance(self.layout, Layout) else 0
        return self._reader.readings(self._blocks(), lambda _: islice(text_lines(self._blocks()), top, None))

    def _blocks(self) -> Iterator[bytes]:
        try:
            with LocalStorage().open(self.source.path, self.source.codec) as stream:
                yield from whole_lines(iter(partial(stream.read, BLOCK_BYTES), b""), self.source.name)
        except OSError:
            raise unreadable(self.source.name) from None
