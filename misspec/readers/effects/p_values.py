"""A table's own p-values: a source of standard errors, and the judge of those that it has."""

from dataclasses import dataclass
from decimal import Decimal

import numpy as np
from scipy.special import ndtr, ndtri, ndtri_exp

from misspec.definitions.selection import Significance
from misspec.errors import InputError
from misspec.readers.effects.cells import last_places
from misspec.readers.table import UserTable
from misspec.readers.tally import Tally

_TOLERANCE = 0.01
_FAR_RATIO, _FAR_GAP = 4.0, 3.0  # between two z that cannot be of one test
_FILLED = 0.9  # a column with more of its cells filled has a gap only where the test failed
_SAMPLED = 20_000


@dataclass
class PValues:
    """`values` are as written, and NaN where a cell is empty or, like "<0.001", no number."""

    table: UserTable
    column: str
    is_log: bool
    values: np.ndarray
    unreadable: np.ndarray

    @classmethod
    def of(cls, table: UserTable, column: str, is_log: bool) -> PValues:
        values, unreadable = table.parse(column)
        # Some programs write log10 p and some minus that, and p is at most 1.
        return cls(table, column, is_log, np.abs(values) if is_log else values, unreadable)

    def _z(self, values: np.ndarray, sides: int) -> np.ndarray:
        if self.is_log:
            return -ndtri_exp(-np.maximum(values, 0) * np.log(10) - np.log(sides))
        return -ndtri(values / sides)

    @property
    def sizes(self) -> np.ndarray:
        """Each |z|, if they are two-sided."""
        return self._z(self.values, 2)

    def z(self, needed: np.ndarray, sides: int, tally: Tally) -> np.ndarray:
        """For rows that have nothing else. A p as small as 1e-400 is read from its text."""
        name = f"Column {self.column!r}"
        is_unreadable = np.isin(np.arange(len(needed)), self.unreadable)
        tally.refuse(
            needed & is_unreadable, f"{name} is not a number", "Give the SE, or the p-value in full."
        )
        z = np.full(len(needed), np.nan)
        z[needed] = self._z(self.values[needed], sides)
        if self.is_log:
            return z
        remedy = "If it holds -log10 p, name it with --log-p."
        tally.refuse(
            needed & ((self.values < 0) | (self.values > 1)), f"{name} is not between 0 and 1", remedy
        )
        tiny = np.flatnonzero(needed & (self.values < 1e-300))
        texts = self.table.text(self.column, tiny).to_pylist()
        logs = [float(Decimal(text.replace(",", ".").replace("−", "-")).ln()) for text in texts]
        z[tiny] = -ndtri_exp(np.array(logs) - np.log(sides))
        tally.refuse(
            z == np.inf,
            f"{name} is 0, with no standard error to go by,",
            "Give the SE, or the p-value in full, such as 1e-400.",
        )
        return z

    def are_two_sided(self, sizes: np.ndarray) -> bool:
        """Whether that reading fits the rows' own |z| at least as well as a one-sided one."""
        step = len(sizes) // _SAMPLED + 1
        values, sizes = self.values[::step], sizes[::step]
        misses = np.abs([self._z(values, 2) - sizes, np.abs(self._z(values, 1)) - sizes])
        both, one = np.median(np.nan_to_num(misses, nan=0, posinf=0)[:, np.isfinite(sizes + values)], axis=1)
        return not one < both / 4

    def seem_to_agree(self, sizes: np.ndarray) -> bool:
        """With nearly all of a long table's |z|, so that only possible hits need a closer look."""
        step = len(sizes) // _SAMPLED + 1
        misses = np.abs(self._z(self.values[::step], 2) - sizes[::step])
        return step > 1 and np.mean(misses > _TOLERANCE * np.maximum(sizes[::step], 1)) < 0.002

    def _allow(self, rows: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """Whether some rows' p-values could be those of |z| = `sizes`, once rounded or capped."""
        values = self.values[rows]
        half = last_places(values) / 2
        ends = self._z(values - half, 2), self._z(values + half, 2)
        least, most = np.fmin(*ends), np.fmax(*ends)
        extreme = (np.nanmax if self.is_log else np.nanmin)(self.values)
        is_usual_cap = not self.is_log and (extreme in (1e-3, 1e-4, 1e-16, 2e-16) or extreme < 1e-299)
        is_cap = is_usual_cap or 2.2e-16 <= extreme < 2.23e-16 or (values == extreme).sum() > 1
        return (least <= sizes) & ((sizes <= most) | (is_cap & (values == extreme)))

    def judged(
        self, sizes: np.ndarray, test: Significance, least: float, is_a_programs: bool, tally: Tally
    ) -> tuple[np.ndarray, np.ndarray]:
        """The rows whose |z| their p-value corrects, and to what. Rows that contradict theirs are left out.

        Below a |z| of `least`, the estimate's rounding says more than the p-value does.
        """
        weakest = 2 * ndtr(-least)
        is_missing = np.isnan(self.values)
        is_missing[self.unreadable] = False
        if is_a_programs or is_missing[tally.used].mean() < 1 - _FILLED:
            tally.leave_out(is_missing & (sizes > test.critical), f"with no {self.column} beside a large z")
        is_small = self.values > -np.log10(weakest) if self.is_log else self.values < weakest
        rows = np.flatnonzero(tally.used & np.isfinite(sizes) & (is_small | (sizes > least)))
        own, given = sizes[rows], self._z(self.values[rows], 2)
        differs = (np.abs(own - given) > _TOLERANCE * own) | (
            (own > test.critical) != (given > test.critical)
        )
        differs &= (given >= 0) & (given < np.inf)
        differs[differs] = ~self._allow(rows[differs], own[differs])
        larger, smaller = np.maximum(own, given), np.minimum(own, given)
        is_far = differs & (larger > _FAR_RATIO * smaller) & (larger > smaller + _FAR_GAP)
        if is_far.sum() > max(4, (larger > _FAR_GAP).sum() / 2):
            raise InputError(
                f"Column {self.column!r} contradicts most of the large estimates, as an adjusted p-value "
                "would. Name the standard error with --se, or the limits with --lower and --upper, to go by "
                "those alone."
            )
        contradicts = np.zeros(len(sizes), bool)
        contradicts[rows[is_far]] = True
        tally.leave_out(contradicts, f"whose {self.column} contradicts their z")
        is_refined = differs & ~is_far & (own > 0) & (given > 0) & ((smaller > least) | (larger > 2))
        return rows[is_refined], given[is_refined]
