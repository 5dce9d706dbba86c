"""How a real study observed its subjects, so that simulated ones can be observed alike."""

import numpy as np

from misspec.analysis.kaplan_meier import kaplan_meier
from misspec.definitions.censoring import censor
from misspec.readers.survival import SurvivalData


class Observation:
    """Follow-up comes from each arm's reverse Kaplan-Meier curve, and visits from the intervals seen."""

    def __init__(self, data: SurvivalData) -> None:
        self._entry = data.entry
        self._last = data.follow_up
        self._arm = data.arm
        lengths = middles(data.time, data.upper) - (0 if data.entry is None else data.entry)
        self._follow_ups = []
        for rows in data.arm_rows:
            reverse = kaplan_meier(lengths[rows], ~data.had_event[rows])
            self._follow_ups.append(
                (np.append(reverse["time"], lengths.max()), np.append(1 - reverse["survival"], 1))
            )
        self._spacings = None if data.upper is None else (data.upper - data.time)[np.isfinite(data.upper)]

    def _lengths(self, uniforms: np.ndarray, arm: np.ndarray) -> np.ndarray:
        found = np.empty(uniforms.shape)
        for place, (lengths, shares) in enumerate(self._follow_ups):
            found[..., arm == place] = lengths[np.searchsorted(shares, uniforms[..., arm == place])]
        return found

    def observe(
        self, rng: np.random.Generator, times: np.ndarray, subjects: np.ndarray | slice = slice(None)
    ) -> dict[str, np.ndarray]:
        """`time`, `event` and, with interval censoring, `upper`, for the true `times` of some subjects."""
        start = 0 if self._entry is None else self._entry[subjects]
        limits = np.minimum(start + self._lengths(rng.random(times.shape), self._arm[subjects]), self._last)
        if self._spacings is None or not len(self._spacings):
            return censor(times, limits)
        # Visits are evenly spaced from a random first one, whatever the event's time.
        # With a spacing of 0, the event is seen when it happens.
        spacing = rng.choice(self._spacings, times.shape)
        phase = rng.random(times.shape)

        @np.errstate(all="ignore")
        def visit_before(t: np.ndarray) -> np.ndarray:
            return np.where(
                spacing > 0, start + (np.floor((t - start) / spacing - phase) + phase) * spacing, t
            )

        last = visit_before(limits)
        lower = visit_before(times)
        seen = times <= last
        return {
            "time": np.maximum(np.where(seen, lower, last), start),
            "event": (seen & (spacing == 0)).astype(float),
            "upper": np.where(seen, lower + spacing, np.inf),
        }


def middles(time: np.ndarray, upper: np.ndarray | None) -> np.ndarray:
    """Times with each bounded interval reduced to its middle."""
    return time if upper is None else np.where(np.isfinite(upper), (time + upper) / 2, time)
