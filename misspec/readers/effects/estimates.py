"""Reading estimates or ratios, each with a standard error from the best source that its row has."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.special import ndtri

from misspec.definitions.selection import Significance
from misspec.errors import InputError, counted, listing
from misspec.readers.effects.cells import fractions, last_places
from misspec.readers.effects.columns import HTP, layout_of
from misspec.readers.effects.effects import Effects
from misspec.readers.effects.p_values import PValues
from misspec.readers.effects.scale import check_differences, check_ratios, has_limits_of_a_ratio
from misspec.readers.files import plain
from misspec.readers.table import UserTable
from misspec.readers.tally import Tally

_SAMPLED = 20_000
_PLACEHOLDERS = 0.01  # the share of rows, in a table that no known program wrote, that may be impossible


def _rows_where(table: UserTable, column: str, values: set[str]) -> np.ndarray:
    cells = table.columns[table.names.index(column)].cast(pa.string())
    spellings = [text for text in cells.unique().to_pylist() if text and plain(text) in values]
    return pc.is_in(cells, pa.array(spellings, pa.string())).to_numpy()


def _only_variants(table: UserTable, tally: Tally) -> None:
    if (test := table.find(["TEST"])) and table.find(["ID", "SNP"]):
        if (additive := _rows_where(table, test, {"add", "add-wgr-lr", "add-wgr-firth"})).any():
            tally.leave_out(~additive, f"whose {test} is not ADD")
        elif (
            table.find(["#CHROM", "CHROM", "CHR"]) and len(kinds := table.text(test).drop_null().unique()) > 1
        ):
            raise InputError(
                f"Column {test!r} has {listing(kinds.to_pylist())} and no ADD, so it is not clear which rows "
                "are variants. Keep only those."
            )
    if extra := table.find(["EXTRA"]):
        tally.leave_out(_rows_where(table, extra, {"test_fail"}), "marked TEST_FAIL")
    if code := table.find(["ERRCODE"]):
        tally.leave_out(table.text(code).is_valid().to_numpy(), f"with an {code}")


class _Reader:
    def __init__(self, table: UserTable, columns: Mapping[str, str], test: Significance) -> None:
        self.table, self.columns, self.test = table, columns, test
        self.layout = layout_of(table)
        self.tally = Tally(table)
        self.sources: list[str] = []
        self.notes: list[str] = []
        self._in_per_cents: dict[str, bool] = {}
        _only_variants(table, self.tally)
        self.estimate = self._numbers("estimate")
        self.is_ratio = np.broadcast_to(False, len(table))
        if "ratio" in columns and (is_open := np.isnan(self.estimate)).any():
            self.is_ratio = is_open & ~np.isnan(ratios := self._numbers("ratio"))
            self.estimate = np.where(is_open, self._logs(ratios, "ratio", self.is_ratio), self.estimate)
        kinds = {"estimate": np.isfinite(self.estimate) & ~self.is_ratio, "ratio": self.is_ratio}
        roles = [role for role, rows in kinds.items() if rows.any()] or [r for r in kinds if r in columns]
        self.effect = " or ".join(columns[role] for role in roles)
        self.tally.leave_out(~np.isfinite(self.estimate), f"with no {self.effect}")
        self.is_sized = np.broadcast_to(True, len(table))
        role = next((role for role in ("log_p", "p") if role in columns), None)
        self.p = PValues.of(table, columns[role], role == "log_p") if role else None

    def _numbers(self, role: str) -> np.ndarray:
        if role not in self.columns:
            return np.broadcast_to(np.nan, len(self.table))
        values, is_per_cent = fractions(self.table, self.columns[role])
        if not np.isnan(values).all():
            self._in_per_cents[self.columns[role]] = is_per_cent
        if len(set(self._in_per_cents.values())) > 1:
            marked, bare = (listing(n for n, own in self._in_per_cents.items() if own == k) for k in (1, 0))
            raise InputError(f"{marked} is in per cents, and {bare} has no %. Write them in one way.")
        return values

    def _impossible(self, flags: np.ndarray, role: str, remedy: str) -> None:
        """A few are a program's placeholders for tests that failed. More are a wrong column."""
        count, name = (flags & self.tally.used).sum(), self.columns[role]
        if count <= (0.5 if self.layout else _PLACEHOLDERS) * self.tally.used.sum():
            self.tally.leave_out(flags, f"whose {name} is 0 or less")
        self.tally.refuse(flags, f"Column {name!r} is 0 or less", remedy)

    def _logs(self, values: np.ndarray, role: str, are_ratios: np.ndarray) -> np.ndarray:
        remedy = "A ratio is positive. If these are log ratios, name them with --estimate."
        self._impossible(are_ratios & (values <= 0), role, remedy)
        return np.where(are_ratios, np.log(values), values)

    def _positive(self, role: str) -> np.ndarray:
        values = self._numbers(role)
        if role == "se" and self.p and (is_zero := values == 0).any():
            # An SE that only rounds to 0 is known from the p-value.
            implied = np.abs(self.estimate) / self.p.sizes
            is_rounded = is_zero & (implied > 0) & (implied <= values[values > 0].min(initial=np.inf) / 2)
            values = np.where(is_rounded & (values > 0).any(), np.nan, values)
        self._impossible(
            values <= 0, role, "A standard error is positive: give more digits, or leave the cell empty."
        )
        return values

    def _from_limits(self, needed: np.ndarray, reach: float) -> np.ndarray:
        lower, upper = (
            self._logs(self._numbers(end), end, self.is_ratio & needed) for end in ("lower", "upper")
        )
        names = f"{self.columns['lower']!r} and {self.columns['upper']!r}"
        amiss = (lower > self.estimate) | (self.estimate > upper) | (lower > upper)
        if not self.p:
            amiss |= lower == upper
        self.tally.refuse(
            needed & amiss, f"{names} do not enclose {self.effect!r}", "Check their order and scale."
        )
        self.sources.append(f"comes from the limits {names}, which are {reach:.3g} SEs from it")
        return np.where(lower < upper, (upper - lower) / (2 * reach), np.nan)

    def _from_p(self, p: PValues, needed: np.ndarray, known: np.ndarray) -> np.ndarray:
        sides = self.test.sides
        z = p.z(needed, sides, self.tally)
        if sides == 1:
            self.tally.refuse(
                needed & (z * self.estimate < 0),
                f"The one-sided {p.column!r} contradicts the sign of {self.effect!r}",
                "It is below 0.5 just when the effect is positive.",
            )
        self.sources.append(f"comes from the {'two' if sides == 2 else 'one'}-sided p-value in {p.column!r}")
        se = np.where(needed, np.abs(self.estimate / z), known)
        return self._unrounded(se, z, needed & np.isfinite(z))

    def _unrounded(self, se: np.ndarray, z: np.ndarray, is_derived: np.ndarray) -> np.ndarray:
        """A weak row's estimate is mostly rounding, so it gets the most typical SE that it allows.

        Without the rows that round to no effect, a table would seem to hold far fewer nulls than it does.
        """
        is_unsized = is_derived & ((self.estimate == 0) | (z == 0))
        is_known = self.tally.used & ~is_unsized & (se > 0) & (se < np.inf)
        if not is_known.any():
            return se
        is_clear = is_known & (np.abs(self.estimate) > 2 * se)
        typical = np.median(se[is_clear if is_clear.any() else is_known])
        written = np.where(self.is_ratio, np.exp(self.estimate), np.abs(self.estimate))
        unit = last_places(written[is_known][:_SAMPLED]).min()
        rows = np.flatnonzero(is_unsized | (is_derived & ~self.test.passes(z) & (unit > 0)))
        half = unit / 2 / np.where(self.is_ratio[rows], written[rows], 1)
        least, most = ((np.abs(self.estimate[rows]) + side * half) / np.abs(z[rows]) for side in (-1, 1))
        allowed = np.clip(typical, least, most)
        se[rows] = np.where((allowed > 0) & (allowed < np.inf), allowed, typical)
        signs = np.where(
            self.estimate[rows] == 0, (-1.0) ** np.arange(len(rows)), np.sign(self.estimate[rows])
        )
        self.estimate = self.estimate.copy()
        self.estimate[rows] = z[rows] * se[rows] * (signs if self.test.sides == 2 else 1)
        self.is_sized = ~is_unsized
        if is_unsized.any():
            self.notes.append(
                f"In {counted(is_unsized.sum(), 'row')}, {self.effect!r} or its p-value rounds to no effect. "
                "They count towards the prior, and get no answer."
            )
        return se

    def _judged(self, p: PValues, se: np.ndarray) -> np.ndarray:
        sizes = self.estimate / se
        np.abs(sizes, out=sizes)  # on a whole scan, fresh memory costs more than arithmetic
        if not p.are_two_sided(sizes):
            self.notes.append(f"{p.column!r} is one-sided, and is used only where there is no SE.")
            return se
        # If only the SEs are coarse, weak rows are mended too, or their SEs would set them apart.
        sample = np.flatnonzero(np.isfinite(sizes[:_SAMPLED]) & (sizes[:_SAMPLED] != 0))
        estimate_unit, se_unit = (
            last_places(np.abs(own[sample])).min(initial=1) for own in (self.estimate, se)
        )
        least = 0.02 if se_unit > 30 * estimate_unit else 1.0
        if p.seem_to_agree(sizes):
            least = min(self.test.critical, 3.0)
        rows, corrected = p.judged(sizes, self.test, least, bool(self.layout), self.tally)
        if not len(rows):
            return se
        self.notes.append(
            f"{p.column!r} decides significance, and so corrects the SE of {counted(len(rows), 'row')}."
        )
        se = np.require(se, requirements="W")
        se[rows] = np.abs(self.estimate[rows]) / corrected
        return se

    def standard_errors(self, reach: float) -> np.ndarray:
        columns, scale = self.columns, " (on the log scale)" if self.is_ratio.any() else ""
        se = np.broadcast_to(np.nan, len(self.table))
        if "se" in columns:
            se = self._positive("se")
            self.sources.append(f"is {columns['se']!r}{scale}")
        if "variance" in columns and (needed := self.tally.used & np.isnan(se)).any():
            se = np.where(needed, np.sqrt(self._positive("variance")), se)
            self.sources.append(f"is the root of {columns['variance']!r}{scale}")
        if columns.keys() >= {"lower", "upper"} and (needed := self.tally.used & np.isnan(se)).any():
            se = np.where(needed, self._from_limits(needed, reach), se)
        if self.p and self.sources:
            se = self._judged(self.p, se)
        if self.p and (needed := self.tally.used & np.isnan(se)).any():
            se = self._from_p(self.p, needed, se)
        self.tally.leave_out(~(np.isfinite(se) & (se > 0)), "with nothing to give a standard error")
        return se

    def replication(self) -> tuple[np.ndarray, np.ndarray] | None:
        if "replication_se" not in self.columns:
            return None
        names = [self.columns[f"replication_{role}"] for role in ("estimate", "se")]
        self.notes.append(f"Replications are in {names[0]!r} and {names[1]!r}.")
        are_ratios = self.is_ratio & ("beta" not in plain(names[0]))
        again = self._logs(self._numbers("replication_estimate"), "replication_estimate", are_ratios)
        return again, self._positive("replication_se")


@np.errstate(all="ignore")
def read_estimates(
    table: UserTable, columns: Mapping[str, str], is_stated: bool, ci_level: float, test: Significance
) -> Effects:
    """`columns` has names by role, and the estimate's `is_stated` if the user gave it."""
    reach = float(ndtri((1 + ci_level) / 2))
    if layout_of(table) == HTP and not is_stated and has_limits_of_a_ratio(table, columns, 1e-4):
        columns = {"ratio" if role == "estimate" else role: name for role, name in columns.items()}
    reader = _Reader(table, columns, test)
    if reader.is_ratio.any():
        check_ratios(table, columns, reach)
    else:
        check_differences(table, columns, is_stated)
    se, replication = reader.standard_errors(reach), reader.replication()
    used = reader.tally.used
    layout = f"The layout is {reader.layout}. " if reader.layout else ""
    scale = ", with ratios corrected on the log scale" if reader.is_ratio.any() else ""
    understood = [
        *reader.tally.summary(),
        f"{layout}The effect is {reader.effect!r}{scale}. Its SE {', or else '.join(reader.sources)}.",
        *reader.notes,
    ]
    kept = slice(None) if used.all() else used
    estimate, is_ratio, is_sized = reader.estimate[kept], reader.is_ratio[kept], reader.is_sized[kept]
    replication = replication and (replication[0][kept], replication[1][kept])
    return Effects(table, used, estimate, se[kept], is_ratio, is_sized, understood, replication)
