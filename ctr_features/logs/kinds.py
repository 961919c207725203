"""What a file is, by its first bytes and whatever its name."""

import re
import shlex

from ctr_features.errors import BadInput, FeatureError

START_BYTES = 512
CODECS = {"gzip": ".gz", "bzip2": ".bz2", "zstd": ".zst"}
_READABLE = {
    "gzip": rb"\x1f\x8b",
    "bzip2": rb"BZh[1-9]1AY|BZh[1-9]\x17",
    "zstd": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18.{8}\x28\xb5\x2f\xfd",  # the second is pzstd's
    "parquet": rb"PAR1[\x00-\x1f]",
    "orc": rb"ORC.{0,60}[\x00\x02-\x08]",
}
# What each is, and the command that unpacks it.
_PACKED = {
    rb"PK\x03\x04.*(\[Content_Types\]|xl/|docProps|_rels/|opendocument)|\xd0\xcf\x11\xe0": ("a spreadsheet", None),
    rb"PK(\x03\x04|\x05\x06|\x07\x08)": ("a zip archive", "unzip"),
    rb".{257}ustar(\x0000|  \x00)": ("a tar archive", "tar -xf"),
    rb"\xfd7zXZ\x00": ("compressed with xz", "xz -dk"),
    rb"\x5d\x00\x00": ("compressed with lzma", "xz -dk --format=lzma"),
    rb"7z\xbc\xaf\x27\x1c": ("a 7z archive", "7z x"),
    rb"Rar!\x1a\x07": ("a rar archive", "unrar x"),
    rb"\x04\x22\x4d\x18|\x02\x21\x4c\x18": ("compressed with lz4", "lz4 -d"),
    rb"\x89LZO": ("compressed with lzo", "lzop -d"),
    rb"LZIP\x01": ("compressed with lzip", "lzip -dk"),
    rb"\x1f\x9d": ("compressed with `compress`", "uncompress"),
    rb"\xff\x06\x00\x00sNaPpY": ("compressed with snappy", "snzip -dk"),
    rb"Obj\x01": ("an Avro file", None),
    rb"ARROW1\x00\x00": ("an Arrow or Feather file", None),
}
# These have no mark of their own.
_PACKED_BY_SUFFIX = {
    "br": ("compressed with brotli", "brotli -d"),
    **{name: (f"compressed with Hadoop's {name}", "hadoop fs -text") for name in ("snappy", "lz4", "deflate")},
}
_UNPACKERS = {"gzip": "gzip -dc", "bzip2": "bzip2 -dc", "zstd": "zstd -dc"}


def file_kind(start: bytes, source: str) -> str:
    """One of `CODECS`, "parquet", "orc" or "text"."""
    if kind := _readable_kind(start):
        return kind
    _refuse_packed(start, source)
    return "text"


def check_is_text(unpacked_start: bytes, codec: str, source: str) -> None:
    _refuse_packed(unpacked_start, source)
    if kind := _readable_kind(unpacked_start):
        raise FeatureError(
            f"{source} is {kind} inside {codec}. Unpack it: {_UNPACKERS[codec]} {shlex.quote(source)} > unpacked"
        )


def unreadable(source: str) -> FeatureError:
    return BadInput(f"{source} is truncated or corrupt: it cannot be read to its end. Copy or export it again.")


def _readable_kind(start: bytes) -> str | None:
    return next((kind for kind, mark in _READABLE.items() if re.match(mark, start, re.DOTALL)), None)


def _refuse_packed(start: bytes, source: str) -> None:
    found = [form for mark, form in _PACKED.items() if re.match(mark, start[:START_BYTES], re.DOTALL)]
    if (suffix := source.rpartition(".")[2]) in _PACKED_BY_SUFFIX and re.search(rb"[\x00\x02-\x08\xf8-\xff]", start):
        found.append(_PACKED_BY_SUFFIX[suffix])
    if found:
        what, command = found[0]
        remedy = f"Unpack it first: {command} {shlex.quote(source)}" if command else "Save it as CSV or Parquet."
        raise FeatureError(f"{source} is {what}, which cannot be read. {remedy}")
