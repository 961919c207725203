"""A stream of bytes as lines of text."""

import bz2
import gzip
import zlib
from collections.abc import Iterable, Iterator
from io import BufferedReader
from itertools import chain
from typing import Any

from ctr_features import limits
from ctr_features.errors import FeatureError
from ctr_features.logs.heads import BOM, TOO_LONG
from ctr_features.logs.kinds import CODECS, START_BYTES, check_is_text, file_kind, unreadable

_CHUNK = 4 << 20
_LONGEST_SKIPPABLE = 16 * limits.LINE_BYTES  # a shorter line past the limit is a bad row like any other


def text_chunks(stream: BufferedReader, source: str) -> Iterator[bytes]:
    """Whole lines, unpacked, as they arrive."""
    kind = file_kind(stream.peek(START_BYTES), source)
    if kind in ("parquet", "orc"):
        raise FeatureError(f"{source} is {kind}, which cannot be streamed. Use `ctr-features transform`.")
    blocks = _blocks(_unpacked(stream, kind), source)
    first = next(blocks, b"")
    if kind in CODECS:
        check_is_text(first, kind, source)
    return whole_lines(chain([first], blocks), source)


def whole_lines(blocks: Iterable[bytes], source: str) -> Iterator[bytes]:
    """The same bytes with no BOM, cut only where a line ends."""
    rest, is_first = b"", True
    for block in blocks:
        if end := block.rfind(b"\n") + 1 or block.rfind(b"\r", 0, -1) + 1:  # a final \r may be half of \r\n
            lines = b"".join([rest, memoryview(block)[:end]])
            yield lines.removeprefix(BOM) if is_first else lines
            rest, is_first = block[end:], False
        elif len(rest := rest + block) > _LONGEST_SKIPPABLE:
            raise FeatureError(f"{source} has a line that {TOO_LONG}.")
    yield rest.removeprefix(BOM) if is_first else rest


def text_lines(chunks: Iterable[bytes]) -> Iterator[str]:
    """With their line breaks. A byte that is not UTF-8 becomes a lone surrogate, which no valid line has."""
    for chunk in chunks:
        for line in chunk.splitlines(keepends=True):
            yield line.decode(errors="surrogateescape")


def _unpacked(stream: BufferedReader, kind: str) -> Any:
    if kind == "zstd":
        import pyarrow as pa  # not at the top, as a cluster's driver may lack it

        return pa.CompressedInputStream(stream, "zstd")
    return {"gzip": gzip.open, "bzip2": bz2.open}[kind](stream) if kind in CODECS else stream  # type: ignore[operator]


def _blocks(stream: Any, source: str) -> Iterator[bytes]:
    try:
        while block := stream.read1(_CHUNK):
            yield block
    except (EOFError, OSError, zlib.error):
        raise unreadable(source) from None
