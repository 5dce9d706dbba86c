"""Right censoring."""

import numpy as np


def censor(times: np.ndarray, limits: np.ndarray | float) -> dict[str, np.ndarray]:
    """`time` and `event` as they are seen when follow-up ends at `limits`. An event at the limit is seen."""
    return {"time": np.minimum(times, limits), "event": (times <= limits).astype(float)}
