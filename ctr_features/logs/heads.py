"""The start of a file."""

import re
from itertools import islice

from ctr_features import limits
from ctr_features.errors import FeatureError

HEAD_LINES = 60
NOT_UTF8 = "is not UTF-8 text. Save the file as UTF-8"
TOO_LONG = f"is longer than the limit of {limits.LINE_BYTES:,} bytes. Check that the file has line breaks"
_MAGIC = {"gzip": rb"\x1f\x8b", "bzip2": rb"BZh[1-9]", "parquet": rb"PAR1[\x00-\x1f]", "orc": rb"ORC[\x00-\x1f]"}


def file_kind(start: bytes) -> str:
    """By its first bytes, whatever its name."""
    return next((kind for kind, pattern in _MAGIC.items() if re.match(pattern, start)), "text")


def head_lines(head: bytes, is_whole: bool, source: str, most: int = HEAD_LINES) -> list[str]:
    """The first lines, as far as the `most`th filled one. A line that is not UTF-8 is reported later, as a bad row."""
    if head[:2] in (b"\xff\xfe", b"\xfe\xff") or head[:4096].count(0) > 8:
        raise FeatureError(f"{source} is UTF-16, a spreadsheet or other binary data. Save it as CSV in UTF-8.")
    lines = head.removeprefix(b"\xef\xbb\xbf").splitlines()
    if not is_whole and len(lines) == 1:
        raise FeatureError(f"{source}, line 1 {TOO_LONG}.")
    texts = [line.decode(errors="replace") for line in (lines if is_whole else lines[:-1])]
    ends = islice((number for number, text in enumerate(texts, 1) if is_filled(text)), most)
    return texts[: max(ends, default=0)]


def is_filled(line: str) -> bool:
    return bool(line.strip(' \t,;"'))
