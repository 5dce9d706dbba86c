"""A design's operating characteristics, as a protocol gives them."""

from collections.abc import Iterator

import pandas as pd

from misspec.analysis.performance.findings import per_cent, withheld
from misspec.analysis.performance.layout import NOTE, TITLE
from misspec.analysis.report.design import replicates_words
from misspec.analysis.report.document import Picture, Section, plot
from misspec.analysis.tables import Table
from misspec.analysis.trials.characteristics import Characteristics
from misspec.analysis.wording import in_words, number
from misspec.errors import counted

OF_A_DESIGN = ("futility_rate", "sample_size", "events", "duration")
_MOST_COMPARED, _MOST_FINDINGS = 4, 8
_NULL = "The null holds, so this is a type I error"


def _rates(result: Characteristics) -> pd.DataFrame:
    """Each rule's rate of success, and whether the cell `is null` or `is real` in every replicate."""
    keys = [*result.scenario_names, "method", "estimand"]
    kinds = result.ruled.groupby(keys, sort=False, dropna=False)[["is null", "is real"]].all().reset_index()
    return result.performance("decision_rate").merge(kinds, on=keys)


def _main_table(result: Characteristics, rates: pd.DataFrame) -> Table:
    is_one = rates["estimand"].nunique() == 1
    titles = "" if is_one else "Success: " + rates["estimand"].map(result.words)
    parts = [rates.assign(**{TITLE: titles, NOTE: rates["is null"].map({True: _NULL, False: ""})})]
    if rates.groupby("method")["estimand"].nunique().max() > 1:
        parts.append(result.across())
    if result.designs:
        stops_for_futility = any(any(design.futility) for design in result.designs.values())
        ends = result.evidence
        ends = ends[ends["measure"].isin(OF_A_DESIGN[not stops_for_futility :])]
        ends = ends[ends["method"].isin(list(result.designs))]
        parts.append(ends.drop_duplicates([*result.scenario_names, "method", "measure"]))
    rows = pd.concat(parts).drop(columns="estimand").fillna({TITLE: "", NOTE: ""})
    whose = f" of {rows['method'].iloc[0]}" if rows["method"].nunique() == 1 else ""
    return result.side_by_side(rows, f"Operating characteristics{whose}.")


def _by_look(result: Characteristics) -> Table:
    shares = result.stopping()
    is_seen = shares.groupby(["stopped_at", "stopped_for"])["value"].transform("any")
    shares = shares[is_seen & (shares["stopped_for"] != "neither")]
    shares = shares.sort_values(["stopped_for", "stopped_at"], ascending=[False, True], kind="stable")
    titles = shares["stopped_for"].str.capitalize() + " at look " + shares["stopped_at"].astype(str)
    rows = shares.assign(measure="share", **{TITLE: titles})
    return result.side_by_side(rows, "The trials that stop at each look.")


def _rate(result: Characteristics, row: pd.Series, is_one: bool) -> str:
    subject = "" if is_one else f" for {result.words(row['estimand'])}"
    scenario = result.describe_scenario(row)
    failures = f", counting {counted(row['failed'], 'failed fit')} as no success" if row["failed"] else ""
    return f"{per_cent(row)}{subject}{scenario and ' where '}{scenario}{failures}"


def _sentences(result: Characteristics, method: str, rates: pd.DataFrame) -> Iterator[str]:
    is_one, firm = rates["estimand"].nunique() == 1, rates[rates["caveat"] == ""].dropna(subset="value")
    nulls, subject = firm[firm["is null"]], f"With {method}, the"
    if len(nulls):
        highest = _rate(result, nulls.loc[nulls["value"].idxmax()], is_one)
        yield f"{subject} type I error is {'at most ' * (len(nulls) > 1)}{highest}."
        subject = "The"
    others = {"power": firm["is real"], "chance of success": ~firm["is null"] & ~firm["is real"]}
    for name, rows in ((name, firm[flags]) for name, flags in others.items() if flags.any()):
        places = dict.fromkeys([rows["value"].idxmin(), rows["value"].idxmax()])
        ends = [_rate(result, rows.loc[place], is_one) for place in places]
        yield f"{subject} {name} {'is' if len(ends) == 1 else 'runs from'} {' to '.join(ends)}."
        subject = "The"
    if len(nulls) and not is_one:
        whole = result.across("familywise_error")
        if len(whole := whole[(whole["method"] == method) & (whole["caveat"] == "")]):
            yield (
                f"The family-wise error is at most {_rate(result, whole.loc[whole['value'].idxmax()], True)}."
            )
    if method in result.designs and "sample_size" in result.outputs:
        sizes = result.performance("sample_size").query("method == @method and caveat == ''")["value"]
        if ends := list(filter(None, dict.fromkeys(map(number, (sizes.min(), sizes.max()))))):
            yield f"The mean sample size is {' to '.join(ends)}."
    yield from withheld(f"the rules of {method}", rates["caveat"])


def _comparison(rates: pd.DataFrame) -> Iterator[str]:
    """All the methods in one sentence. One with a cell in doubt is left to its own."""
    is_firm = ((rates["caveat"] == "") & rates["value"].notna()).groupby(rates["method"]).transform("all")
    firm = rates[is_firm]
    if not 1 < firm["method"].nunique() <= _MOST_COMPARED:
        return
    errors = firm[firm["is null"]].groupby("method", sort=False)["value"].max()
    powers = firm[firm["is real"]].groupby("method", sort=False)["value"].agg(["min", "max"])
    if len(errors):
        yield (
            "The type I error is at most "
            f"{in_words(f'{own:.1%} with {name}' for name, own in errors.items())}."
        )
    if len(powers):
        spans = {
            name: " to ".join(dict.fromkeys(f"{end:.1%}" for end in ends)) for name, ends in powers.iterrows()
        }
        yield f"The power is {in_words(f'{span} with {name}' for name, span in spans.items())}."
    if len(errors) or len(powers):
        yield f"Monte Carlo SEs are up to {firm['mcse'].max():.1%}."


def _pictures(result: Characteristics) -> Iterator[Picture]:
    """Against the value that has most levels, and any other that is a number. Otherwise, row by row."""
    each = f"Each point is from {replicates_words(result)}, and bars are 95% Monte Carlo intervals."
    numeric = [name for name in result.varying if pd.api.types.is_numeric_dtype(result.scenarios[name])]
    levels = result.scenarios[numeric].nunique()
    is_grid = len(result.scenarios) == result.scenarios[result.varying].nunique(dropna=False).prod()
    for name in levels.sort_values(ascending=False, kind="stable").index[:2] if is_grid else ():
        caption = f"The chance of success against {result.words(name)}. {each}"
        yield Picture(f"power-{name}", caption, plot("power", result, name))
    if not (numeric and is_grid):
        yield Picture("power", f"The chance of success. {each}", plot("overview", result, "decision_rate"))


def protocol_section(result: Characteristics) -> Section:
    """For a study that has rules."""
    rates = _rates(result)
    by_method = list(rates.groupby("method", sort=False))[:_MOST_FINDINGS]
    findings = [" ".join(_comparison(rates))]
    findings += [" ".join(_sentences(result, str(method), own)) for method, own in by_method]
    tables, pictures = [_main_table(result, rates)], list(_pictures(result))
    if any(len(design.success) > 1 for design in result.designs.values()):
        tables.append(_by_look(result))
        pictures.append(Picture("stopping", "Where the trials stop, and why.", plot("stopping", result)))
    return Section(
        "Operating characteristics", list(filter(None, findings)), tables=tables, pictures=pictures
    )
