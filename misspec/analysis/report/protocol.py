"""A design's operating characteristics, as a protocol gives them."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from misspec.analysis.performance.findings import withheld
from misspec.analysis.performance.scores import CELL, HEADER, cell_text
from misspec.analysis.report.document import Picture, Section, plot
from misspec.analysis.tables import Table, number, with_error
from misspec.analysis.trials.characteristics import Characteristics
from misspec.errors import counted

_HEADERS = {
    "familywise_error": "Any false success",
    "any_power": "Any true success",
    "all_power": "All true successes",
    "futility_rate": "Futility",
    "sample_size": "Mean sample size",
    "events": "Mean events",
    "duration": "Mean duration",
}
_MOST_FINDINGS = 8


def _rates(result: Characteristics) -> pd.DataFrame:
    """Each rule's rate of success, and whether the cell `is null` or `is real` in every replicate."""
    keys = [*result.scenario_names, "method", "estimand"]
    kinds = result.ruled.groupby(keys, sort=False, dropna=False)[["is null", "is real"]].all().reset_index()
    return result.performance("decision_rate").merge(kinds, on=keys)


def _per_cent(row: dict) -> str:
    return cell_text(row | {name: 100 * row[name] for name in ("value", "mcse", "ok_value")})


def _cells(rows: pd.DataFrame, headers: Any, texts: Any) -> pd.DataFrame:
    return rows.assign(**{HEADER: headers, CELL: texts})


def _main_table(result: Characteristics, rates: pd.DataFrame) -> Table:
    is_one = rates["estimand"].nunique() == 1
    marks = rates["is null"].map({True: " *", False: ""})
    headers = "Success" if is_one else "Success: " + rates["estimand"]
    parts = [_cells(rates, headers, list(map(_per_cent, rates.to_dict("records"))) + marks)]
    if rates.groupby("method")["estimand"].nunique().max() > 1:
        whole = result.across()
        parts.append(
            _cells(whole, whole["measure"].map(_HEADERS), list(map(_per_cent, whole.to_dict("records"))))
        )
    if result.designs:
        ends = result.performance()
        ends = ends[ends["measure"].isin(list(_HEADERS)) & ends["method"].isin(list(result.designs))]
        if not any(any(design.futility) for design in result.designs.values()):
            ends = ends[ends["measure"] != "futility_rate"]
        ends = ends.drop_duplicates([*result.scenario_names, "method", "measure"])
        cells = [
            (_per_cent if "rate" in row["measure"] else cell_text)(row) for row in ends.to_dict("records")
        ]
        parts.append(_cells(ends, ends["measure"].map(_HEADERS), cells))
    caption = "Per cent of trials, with Monte Carlo SEs in brackets."
    return result.side_by_side(
        pd.concat(parts), caption + " * The null holds, so this is a type I error." * marks.any()
    )


def _by_look(result: Characteristics) -> Table:
    shares = result.stopping()
    shares = shares[
        shares.groupby(["stopped_at", "stopped_for"])["value"].transform("any")
        & (shares["stopped_for"] != "neither")
    ]
    shares = shares.sort_values(["stopped_for", "stopped_at"], ascending=[False, True], kind="stable")
    headers = shares["stopped_for"].str.capitalize() + " at look " + shares["stopped_at"].astype(str)
    cells = list(map(with_error, 100 * shares["value"], 100 * shares["mcse"]))
    return result.side_by_side(_cells(shares, headers, cells), "Per cent of trials that stop at each look.")


def _rate(result: Characteristics, row: pd.Series, is_one: bool) -> str:
    where = " and ".join(filter(None, ["" if is_one else row["estimand"], result.describe_scenario(row)]))
    notes = [f"MCSE {row['mcse']:.1%}"]
    notes += [f"the {counted(row['failed'], 'failed fit')} decided nothing"] if row["failed"] else []
    return f"{row['value']:.1%}{' for ' * bool(where)}{where} ({'; '.join(notes)})"


def _sentences(result: Characteristics, method: str, rates: pd.DataFrame) -> Iterator[str]:
    is_one, firm = rates["estimand"].nunique() == 1, rates[rates["caveat"] == ""].dropna(subset="value")
    nulls, clauses = firm[firm["is null"]], []
    if len(nulls):
        bound = "is" if len(nulls) == 1 else "is at most"
        clauses.append(
            f"the type I error {bound} {_rate(result, nulls.loc[nulls['value'].idxmax()], is_one)}"
        )
    others = {"the power": firm["is real"], "the chance of success": ~firm["is null"] & ~firm["is real"]}
    for name, rows in ((name, firm[flags]) for name, flags in others.items() if flags.any()):
        ends = [
            _rate(result, rows.loc[i], is_one)
            for i in dict.fromkeys([rows["value"].idxmin(), rows["value"].idxmax()])
        ]
        clauses.append(f"{name} is {ends[0]}" if len(ends) == 1 else f"{name} runs from {' to '.join(ends)}")
    if clauses:
        yield f"With {method}, {', and '.join(clauses)}."
    if len(nulls) and not is_one:
        whole = result.across("familywise_error")
        if len(whole := whole[(whole["method"] == method) & (whole["caveat"] == "")]):
            yield (
                f"Its family-wise error is at most {_rate(result, whole.loc[whole['value'].idxmax()], True)}."
            )
    if method in result.designs and "sample_size" in result.outputs:
        sizes = result.performance("sample_size").query("method == @method")["value"]
        yield (
            f"Its mean sample size is {' to '.join(dict.fromkeys(map(number, (sizes.min(), sizes.max()))))}."
        )
    yield from withheld(f"the rules of {method}", rates["caveat"])


def protocol_section(result: Characteristics) -> Section:
    """For a study that has rules."""
    rates = _rates(result)
    by_method = list(rates.groupby("method", sort=False))[:_MOST_FINDINGS]
    findings = [" ".join(_sentences(result, str(method), own)) for method, own in by_method]
    tables, pictures = [_main_table(result, rates)], []
    numeric = [name for name in result.varying if pd.api.types.is_numeric_dtype(result.scenarios[name])]
    for name in sorted(numeric, key=lambda name: -result.scenarios[name].nunique())[:2]:
        caption = f"The chance of success against {name}, with 95% Monte Carlo intervals."
        pictures.append(Picture(f"power-{name}", caption, plot("power", result, name)))
    if any(len(design.success) > 1 for design in result.designs.values()):
        tables.append(_by_look(result))
        pictures.append(Picture("stopping", "Where the trials stop, and why.", plot("stopping", result)))
    return Section(
        "Operating characteristics", list(filter(None, findings)), tables=tables, pictures=pictures
    )
