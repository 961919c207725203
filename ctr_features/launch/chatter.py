"""The JVM prints some lines whatever its logging is set to. They are held back, and shown only if it fails."""

import re
from typing import IO

_USUAL = re.compile(r"incubator modules|log4j profile|log level|logging level|got rank|^Picked up |^\s*$")


def unusual_lines(held: IO[bytes]) -> list[str]:
    """The lines worth showing, from the file that was a JVM's standard error."""
    held.seek(0)
    return [line for line in held.read().decode(errors="replace").splitlines() if not _USUAL.search(line)]
