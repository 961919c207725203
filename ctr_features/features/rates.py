"""Fixed bins for a ratio, or for log-odds."""

import math

WIDEST_LOG_RATIO = 4


def log_edges(bin_width: float) -> list[float]:
    """Edges at equal steps, with 0 in the middle of a bin."""
    steps = math.ceil(WIDEST_LOG_RATIO / bin_width)
    return [round((step + 0.5) * bin_width, 9) for step in range(-steps, steps)]


def ratio_edges(bin_width: float) -> list[float]:
    return [round(math.exp(edge), 9) for edge in log_edges(bin_width)]
