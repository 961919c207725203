"""The first lines of a text file."""

from itertools import islice

from ctr_features import limits
from ctr_features.errors import FeatureError

HEAD_LINES = 60
BOM = b"\xef\xbb\xbf"
NOT_UTF8 = "is not UTF-8 text. Save the file as UTF-8"
TOO_LONG = f"is longer than the limit of {limits.LINE_BYTES:,} bytes. Check that the file has line breaks"


def head_lines(head: bytes, is_whole: bool, source: str) -> list[str]:
    """The first lines, with their line breaks. A line that is not UTF-8 is reported later, as a bad row."""
    if head[:2] in (b"\xff\xfe", b"\xfe\xff") or head[:4096].count(0) > 8:
        raise FeatureError(f"{source} is UTF-16, or is not text at all. Save it as CSV in UTF-8.")
    lines = head.removeprefix(BOM).splitlines(keepends=True)
    if not is_whole and len(lines) == 1:
        raise FeatureError(f"{source}, line 1 {TOO_LONG}.")
    if not is_whole:
        lines.pop()
    filled = (number for number, line in enumerate(lines, 1) if is_filled(line.decode(errors="replace")))
    return [line.decode(errors="replace") for line in lines[: max(islice(filled, HEAD_LINES), default=0)]]


def is_filled(line: str) -> bool:
    return bool(line.strip(' \t,;"\r\n'))
