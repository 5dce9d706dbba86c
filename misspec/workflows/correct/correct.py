"""`misspec correct`: the winner's curse in one result, a table of hits, or a whole scan."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy.special import log_ndtr, ndtri

from misspec.analysis.posterior.grid import GridPosterior
from misspec.analysis.posterior.sets import Sets
from misspec.analysis.report.document import Picture, Report, Reportable, Section, plot, provenance
from misspec.analysis.selection.effect_prior import EffectPrior
from misspec.analysis.selection.significance import Significance, effect_posterior
from misspec.analysis.tables import Table, number, with_interval, write_csv
from misspec.errors import InputError, check_choice, check_probability
from misspec.progress import progress_bar
from misspec.readers.effects import COLUMNS, Effects, read_effects
from misspec.readers.table import Source

_CHUNK, _NODES = 256, 128
_FEWEST_TO_LEARN = 20
_RUNAWAY = 0.5  # standard errors above a one-sided threshold
_REPLICATION_REACH = float(ndtri(0.975) + ndtri(0.8))  # the z for 80% power in a two-sided test at 0.05
_SHOWN, _REPORTED = 20, 300
_NAMES = ("rsid", "id", "snp", "markerid", "markername", "variant_id", "study", "name", "gene", "label")
_ASSUMPTIONS = {
    "redraw-both": (
        "effects and data arise together and the significant ones are kept (redraw-both), so the prior "
        "allows for the selection"
    ),
    "redraw-data": (
        "each effect was studied until it was significant (redraw-data), so the likelihood allows for the "
        "selection"
    ),
}


def _looks_complete(z: np.ndarray) -> bool:
    """Among all the tests, |z| is commonest near zero. A table that was filtered has a hole there."""
    z = z[:: len(z) // 10**6 + 1]
    counts = np.bincount(np.minimum(np.abs(z), 50).astype(np.int8), minlength=2)
    most = counts[:50].max()
    return counts[0] >= max(0.1 * len(z), most - 3 * np.sqrt(counts[0] + most))


@dataclass(repr=False)
class Correction(Reportable):
    """`table` has the significant rows as they came, with the answers beside them."""

    table: pd.DataFrame
    understood: list[str]
    test: Significance
    prior: EffectPrior
    selection: str
    level: float
    is_ratio: bool

    @property
    def scale(self) -> str:
        return "log ratio" if self.is_ratio else "effect"

    def posterior(self, rows: np.ndarray) -> GridPosterior:
        """The exact Bayesian posteriors of some rows, by position. `.hpd_set()` gives a set as a value."""
        estimate, se = (
            self.table[name].to_numpy()[np.atleast_1d(rows)] for name in ("naive_estimate", "naive_se")
        )
        return effect_posterior(
            estimate, se, self.prior, self.test if self.selection == "redraw-data" else None
        )

    def _findings(self) -> Iterator[str]:
        table = self.table
        if table.empty:
            yield f"No row is significant at alpha = {self.test.alpha:g}, so there is nothing to correct."
            return
        kept = [
            f"{(table[name] / table['naive_estimate']).median():.0%}"
            for name in ("conditional_mean", "bayes_mean")
        ]
        typical = "" if len(table) == 1 else "typically "
        yield (
            f"{len(table):,} significant at alpha = {self.test.alpha:g}. The conditional mean {typical}keeps "
            f"{kept[0]} of the naive {self.scale}, and the Bayesian mean {kept[1]}."
        )
        yield (
            "The expected number of null effects among them is "
            f"{number((1 - table['prob_nonnull']).sum(), 2)}, and of wrong signs "
            f"{number(table['prob_wrong_sign'].sum(), 2)}."
        )
        naive, bayes = (
            number(table[name].median(), 2) for name in ("replication_size_naive", "replication_size_bayes")
        )
        yield (
            f"For 80% power at 0.05, a replication {typical}needs {bayes} times the original sample, where "
            f"the naive estimate suggests {naive}."
        )
        if noted := int((table["note"] != "").sum()):
            yield f"In {noted:,} of them, {table['note'][table['note'] != ''].iloc[0]}."

    def _shown(self, most: int) -> Table:
        table = self.table.iloc[np.argsort(-self.table["naive_z"].abs().to_numpy(), kind="stable")[:most]]
        name = next((c for wanted in _NAMES for c in table if str(c).strip().casefold() == wanted), None)
        columns: dict[str, Any] = (
            {str(name): table[name].tolist()} if name else {"row": table["row"].tolist()}
        )
        columns["z"] = [f"{z:.2f}" for z in table["naive_z"]]
        suffix = "_ratio" * self.is_ratio
        for title, point in (("naive", "estimate"), ("conditional", "mean"), ("combined", "mean")):
            if f"{title}_{point}" in table:
                columns[title] = list(
                    map(
                        with_interval,
                        *(table[f"{title}_{part}{suffix}"] for part in (point, "lower", "upper")),
                    )
                )
        columns |= {
            "Bayesian": list(map(number, table["bayes_mean" + suffix])),
            "HPD set": table["bayes_set" + suffix].tolist(),
        }
        columns["P(non-null)"] = [f"{p:.3f}" for p in table["prob_nonnull"]]
        part = f" The {most} strongest of {len(self.table):,} rows." * (len(self.table) > most)
        return Table(
            pd.DataFrame(columns),
            f"{'Ratios' if self.is_ratio else 'Estimates'} with {100 * self.level:g}% intervals.{part}",
        )

    def _display(self) -> Section:
        return Section(
            "", list(self._findings()), self.understood, tables=[self._shown(_SHOWN)] * bool(len(self.table))
        )

    def _report(self) -> Report:
        methods = {
            "Naive": "The estimate as reported, with its usual interval.",
            "Conditional": (
                "A flat prior and the likelihood given significance: the posterior mean and HPD interval. "
                "It needs no belief about effects, and is wide near the threshold."
            ),
            "Bayesian": (
                "The posterior mean and HPD set under the prior above. A set that includes zero's point "
                "mass may come in pieces."
            ),
            "Computation": "Each posterior is integrated numerically, so there are no chains to diagnose.",
        }
        sections = [Section("Data and methods", list(self._findings()), self.understood, methods)]
        if len(self.table):
            pictures = [
                Picture("corrected", "Corrected against naive effects.", plot("corrected", self)),
                Picture(
                    "posteriors",
                    "Bayesian posteriors, from the weakest result to the strongest.",
                    plot("spike_slab", self),
                ),
            ]
            sections.append(Section("Corrected results", tables=[self._shown(_REPORTED)], pictures=pictures))
        return Report("Correction for the winner's curse", sections, provenance(None))

    def _write_tables(self, folder: Path) -> None:
        write_csv(self.table, folder / "corrected.csv")


def _flat_prior_columns(
    z: np.ndarray, se: np.ndarray, test: Significance, level: float
) -> dict[str, np.ndarray]:
    size, factor = np.abs(z), np.sign(z) * se
    mean, *ends = test.flat_prior_summary(size, level).T * factor
    reach = ndtri((1 + level) / 2)
    pairs = {
        "naive": [(z - reach) * se, (z + reach) * se],
        "conditional": ends[:2],
        "conditional_tail": ends[2:],
        "inversion": np.array(test.inversion(size, level)) * factor,
    }
    columns = {
        "naive_estimate": z * se,
        "naive_se": se,
        "naive_z": z,
        "conditional_mean": mean,
        "conditional_mode": test.mode(size) * factor,
    }
    columns["conditional_compromise"] = (mean + columns["conditional_mode"]) / 2
    return columns | {
        f"{name}_{side}": pick(*pair)
        for name, pair in pairs.items()
        for side, pick in (("lower", np.minimum), ("upper", np.maximum))
    }


def _bayes_columns(
    effects: Effects,
    rows: np.ndarray,
    prior: EffectPrior,
    adjust: Significance | None,
    test: Significance,
    level: float,
) -> dict[str, Any]:
    estimate, se = effects.estimate[rows], effects.se[rows]
    posterior = effect_posterior(estimate, se, prior, adjust, nodes=_NODES)
    sets, (below, above) = posterior.hpd(level), posterior.mass(np.zeros(len(rows)))
    columns = {
        "bayes_mean": posterior.mean,
        "bayes_lower": sets.lower,
        "bayes_upper": sets.upper,
        "bayes_set": sets.texts(),
    }
    columns |= {"prob_nonnull": 1 - posterior.atom, "prob_wrong_sign": np.where(estimate > 0, below, above)}
    if effects.is_ratio:
        columns["bayes_set_ratio"] = Sets(np.exp(sets.lower), np.exp(sets.upper), np.exp(sets.gaps)).texts()
    if effects.replication:
        again, again_se = (values[rows] for values in effects.replication)
        given = np.isfinite(again + again_se)
        replication = np.where(given, again, estimate), np.where(given, again_se, se)
        flat, bayes = (
            effect_posterior(estimate, se, None, test, replication),
            effect_posterior(estimate, se, prior, adjust, replication),
        )
        ends = flat.hpd(level)
        combined = {
            "combined_mean": flat.mean,
            "combined_lower": ends.lower,
            "combined_upper": ends.upper,
            "combined_bayes_mean": bayes.mean,
            "combined_prob_nonnull": 1 - bayes.atom,
        }
        columns |= {name: np.where(given, values, np.nan) for name, values in combined.items()}
    return columns


@np.errstate(all="ignore")
def _answers(
    effects: Effects,
    hits: np.ndarray,
    prior: EffectPrior,
    selection: str,
    test: Significance,
    level: float,
    progress: bool,
) -> pd.DataFrame:
    se, adjust = effects.se[hits], test if selection == "redraw-data" else None
    z, parts = effects.estimate[hits] / se, []
    with progress_bar(len(hits), progress, "row") as bar:
        for chunk in np.array_split(hits, len(hits) // _CHUNK + 1):
            parts.append(_bayes_columns(effects, chunk, prior, adjust, test, level))
            bar.update(len(chunk))
    columns = (
        {"row": effects.rows(hits) + 1}
        | _flat_prior_columns(z, se, test, level)
        | {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    )
    log_p = np.minimum(log_ndtr(-np.abs(z)) + np.log(test.sides), -1)
    log_bound = -1 - log_p - np.log(-log_p)
    columns |= {"bayes_factor_bound": np.exp(log_bound), "log10_bayes_factor_bound": log_bound / np.log(10)}
    for name, column in (
        ("naive", "naive_estimate"),
        ("conditional", "conditional_mean"),
        ("bayes", "bayes_mean"),
    ):
        columns[f"replication_size_{name}"] = (
            _REPLICATION_REACH * se / np.maximum(columns[column] * np.sign(z), 0)
        ) ** 2
    if effects.is_ratio:
        scaled = ("_estimate", "_mean", "_mode", "_compromise", "_lower", "_upper")
        columns |= {
            f"{name}_ratio": np.exp(values) for name, values in columns.items() if name.endswith(scaled)
        }
    runaway = (test.sides == 1) & (z - test.critical < _RUNAWAY)
    columns["note"] = np.where(
        runaway,
        "z is just above a one-sided threshold, where the conditional answers run off towards minus infinity",
        "",
    )
    return pd.DataFrame(columns)


def _one_result(values: Mapping[str, Any]) -> tuple[pd.DataFrame, dict[str, str]]:
    if not values:
        raise InputError(
            "Give a table, or one result, such as --estimate 0.3 --se 0.12 or --ratio 1.3 --lower 1.1 "
            "--upper 1.54."
        )
    return pd.DataFrame({role: [str(value)] for role, value in values.items()}), {
        role: role for role in values
    }


def correct(
    data: Source | None = None,
    alpha: float = 0.05,
    *,
    sides: int = 2,
    prior: EffectPrior | None = None,
    table: Literal["all", "hits"] | None = None,
    selection: Literal["redraw-both", "redraw-data"] = "redraw-both",
    level: float = 0.95,
    ci_level: float = 0.95,
    progress: bool = True,
    **given: Any,
) -> Correction:
    """Correct the significant rows of a DataFrame or a file, or one result.

    `estimate` or `ratio`, with `se`, `lower` and `upper`, `p` or `log_p`, and `replication_estimate` with
    `replication_se`, name columns that are not recognised. Without `data`, they are one result's numbers.
    `table` says whether the rows are all the tests or only hits, which is otherwise judged from their z.
    `encoding`, `sheet` and `decimal` describe the file.
    """
    test = Significance(alpha, sides)
    check_probability("The level", level)
    check_choice("kind of table", table or "all", ("all", "hits"))
    check_choice("selection mechanism", selection, _ASSUMPTIONS)
    for name in given:
        check_choice("option", name, [*COLUMNS, "encoding", "sheet", "decimal"])
    stated = {role: value for role, value in given.items() if role in COLUMNS and value is not None}
    source, stated = _one_result(stated) if data is None else (data, stated)
    effects = read_effects(
        source,
        stated,
        ci_level,
        sides,
        **{name: value for name, value in given.items() if name not in COLUMNS},
    )
    z = effects.estimate / effects.se
    hits = np.flatnonzero(test.passes(z))
    if data is None and sides == 1 and not len(hits):
        raise InputError(
            f"z = {z[0]:.3f} is not above the one-sided threshold {test.critical:.3f}, where the flat-prior "
            "posterior is improper."
        )
    complete = table == "all" or (table is None and len(z) >= _FEWEST_TO_LEARN and _looks_complete(z))
    if table == "all" and len(hits) == len(z):
        raise InputError(
            "Every row is significant, so these cannot be all the tests, and no prior can be learnt from "
            "them."
        )
    origin = "is the one given" if prior else "is learnt from them" if complete else "is the default"
    prior = prior or (EffectPrior.learn(effects.estimate, effects.se) if complete else EffectPrior.default())
    taken = (
        "all the tests"
        if complete
        else "hits alone"
        if len(z) >= _FEWEST_TO_LEARN or len(hits) == len(z)
        else "hits alone, being too few to learn from"
    )
    understood = [
        *effects.understood[data is None :],  # one result has no rows to count
        (
            f"A row is significant if {'|z|' if sides == 2 else 'z'} > {test.critical:.3f}, where z is the "
            f"{'log ratio' if effects.is_ratio else 'effect'} over its SE."
        ),
        f"The rows are taken for {taken}. The prior {origin}: {prior}.",
        f"The Bayesian answers assume that {_ASSUMPTIONS[selection]}.",
    ]
    answers, own = (
        _answers(effects, hits, prior, selection, test, level, progress),
        effects.table.rows(effects.rows(hits)),
    )
    own = own.rename(columns={name: f"{name}_input" for name in own if name in answers})
    return Correction(
        pd.concat([own, answers.set_axis(own.index)], axis=1),
        understood,
        test,
        prior,
        selection,
        level,
        effects.is_ratio,
    )
