"""A study's methods section, from its record: aims, data, estimands, methods and measures."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from misspec.analysis.performance.rows import has_numbers
from misspec.analysis.performance.scores import Scores
from misspec.analysis.report.document import Code, Section
from misspec.analysis.trials.characteristics import Characteristics
from misspec.analysis.wording import brief, in_words, label
from misspec.definitions.rules import named_rules
from misspec.errors import counted

type Record = Mapping[str, Any]

_SHORT_SOURCE = 12  # lines
_MOST_ESTIMANDS = 20
_INTERVALS = {"hpd": "highest-density", "shortest": "shortest", "equal-tailed": "equal-tailed"}


def _data_sets(result: Scores, fits: pd.DataFrame) -> str:
    """`1,000 data sets`, or their range over the scenarios and methods."""
    counts = (
        fits[fits["status"] != "dropped"].groupby([*result.scenario_names, "method"], dropna=False).size()
    )
    least = f"{counts.min():,} to " if counts.min() < counts.max() else ""
    return least + counted(counts.max() if len(counts) else 0, "data set")


def replicates_words(result: Scores) -> str:
    """The denominator of a figure: the data sets that were answered."""
    return _data_sets(result, result.fits[has_numbers(result.fits)])


def size_words(result: Scores) -> str:
    """The study in one line."""
    scenarios = f" in each of {len(result.scenarios):,} scenarios" if len(result.scenarios) > 1 else ""
    return (
        f"{counted(len(result.methods), 'method')} and {counted(len(result.estimands), 'estimand')}, on "
        f"{_data_sets(result, result.fits).replace('data', 'simulated data')}{scenarios}."
    )


def _source(described: Record, has_words: bool) -> list[Code]:
    """Code is folded away, unless it is short and there is nothing else to go by."""
    if not (source := described.get("source")):
        return []
    is_open = not has_words and source.count("\n") < _SHORT_SOURCE
    return [
        Code(f"Source code of {described['name']}" if described["name"] else "Source code", source, is_open)
    ]


def _values_of(result: Scores, name: str) -> str:
    values = result.scenarios[name].drop_duplicates()
    if len(values) > 12 and pd.api.types.is_numeric_dtype(values):
        return f"{len(values):,} values from {label(values.min())} to {label(values.max())}"
    return in_words(map(label, values), 12)


def _described_scenario(result: Scores, record: Record) -> str:
    """The one in which the generator and the models were looked at. It is empty if there is no other."""
    values = record.get("scenarios", {}).get(record.get("generated", {}).get("scenario"), {})
    return result.describe_scenario(values, [name for name in result.varying if name in values])


def _data(result: Scores, record: Record) -> Section:
    generated = record.get("generated", {})
    words = generated.get("words") or record["generator"]
    count, sentences = len(result.scenarios), []
    if count > 1:
        is_grid = count == np.prod([result.scenarios[name].nunique(dropna=False) for name in result.varying])
        how = "one for each combination of" if is_grid and len(result.varying) > 1 else "which differ in"
        sentences.append(
            f"There are {count:,} scenarios, {how} {in_words(map(result.words, result.varying))}."
        )
    sentences.append(
        f"{'Each' if count > 1 else 'The study'} has {_data_sets(result, result.fits)}"
        f"{', and every method sees the same ones' * (len(result.methods) > 1)}."
    )
    if record.get("common_seeds"):
        sentences.append(
            f"Random numbers are shared across {in_words(map(result.words, record['common_seeds']))}."
        )
    if takes := generated.get("takes"):
        sentences.append(f"The generator takes the scenario's {in_words(takes, 12)}.")
    if fixed := generated.get("fixed"):
        sentences.append(f"It is run with {in_words(fixed, 12)}.")
    if data := generated.get("data"):
        sizes = in_words((f"{name} ({size})" for name, size in data.items()), 12)
        where = _described_scenario(result, record)
        sentences.append(
            f"With {where}, a data set holds {sizes}." if where else f"A data set holds {sizes}."
        )
    return Section(
        "Data",
        text=list(filter(None, [words and f"{words.rstrip('.')}.", " ".join(sentences)])),
        facts={
            _with_its_name(result.words(name), name): _values_of(result, name)
            for name in result.scenario_names
        },
        code=_source(generated, bool(words)),
    )


def _with_its_name(words: str, name: str) -> str:
    return words if words.startswith(name) and not words[len(name) :].strip("[") else f"{words} ({name})"


def _estimands(result: Scores) -> Section:
    keys = [*result.scenario_names, "estimand"]
    truths = result.estimates.groupby(keys, sort=False, dropna=False)["truth"].agg(["min", "max"])
    facts = {}
    for name, estimands in list(result.families.items())[:_MOST_ESTIMANDS]:
        own = truths[truths.index.isin(estimands, level=-1)]
        ends = " to ".join(dict.fromkeys(map(brief, (own["min"].min(), own["max"].max()))))
        if not ends:
            text = "There is no true value."
        elif (own["max"] > own["min"]).any():
            text = f"The true value differs between data sets, from {ends}."
        else:
            text = f"The true values run from {ends}." if " to " in ends else f"The true value is {ends}."
        if len(estimands) > 1:
            text = f"{len(estimands):,} elements: {in_words(map(result.words, estimands), 4)}. {text}"
        facts[_with_its_name(result.family_words(name), name)] = text
    others = len(result.families) - len(facts)
    return Section(
        "Estimands",
        text=[f"These are the first {len(facts)} of {len(result.families):,}."] * bool(others),
        facts=facts,
    )


def _model_part(described: Record, has_words: bool) -> tuple[list[str], dict[str, str], list[Code]]:
    """The sentences, the notation and the code of one function."""
    sentences = [f"It is run with {in_words(described['fixed'], 12)}."] if described["fixed"] else []
    notation = {role: "\n".join(lines) for role, lines in described.get("model", {}).items()}
    code = _source(described, has_words or bool(notation))
    if "Likelihood" not in notation and "~ Flat" in notation.get("Priors", ""):
        # A Potential then holds the prior too, so these lines say how it is computed and not what it means.
        lines = "\n".join(line for own in described["model"].values() for line in own)
        return sentences, {}, [Code("The variables of its PyMC model", lines), *code]
    if from_data := described.get("set_from_data"):
        subject = "prior of" if len(from_data) == 1 else "priors of"
        sentences.append(
            f"Each data set sets the {subject} {in_words(from_data)}, so these numbers are the first one's."
        )
    return sentences, notation, code


def _method(name: str, words: str, described: Sequence[Record], earlier: dict[str, str]) -> Section:
    """`earlier` has the method under which each function was first described."""
    text, facts, code, parts = [words], {}, [], []
    for own in described:
        first = earlier.setdefault(repr(own), name)
        if first != name:
            text.insert(0, f"It uses the {'model' if 'model' in own else 'function'} of {first}.")
            continue
        sentences, notation, source = _model_part(own, bool(words))
        if len(described) > 1:
            parts.append(Section(own["name"] or "A member", (), [" ".join(sentences)], notation, code=source))
        else:
            text, facts, code = [*text, *sentences], notation, source
    paragraph = " ".join(filter(None, text))
    if not (paragraph or facts or code or parts):
        paragraph = "No description of it was recorded."
    return Section(name, (), [paragraph] if paragraph else [], facts, code=code, parts=parts)


def method_sections(record: Record) -> list[Section]:
    models, earlier = record.get("models", {}), dict[str, str]()
    return [_method(name, words, models.get(name, ()), earlier) for name, words in record["methods"].items()]


def _methods(result: Scores, record: Record) -> Section:
    parts, text = method_sections(record), []
    if (where := _described_scenario(result, record)) and any(part.facts or part.parts for part in parts):
        text.append(f"A model is shown as it was built for the scenario with {where}.")
    return Section("Methods compared" if len(parts) > 1 else "Method", text=text, parts=parts)


def _measures(result: Characteristics, record: Record) -> Iterator[str]:
    present = set(result.evidence["measure"].unique())
    interval = f"{100 * result.level:g}% {_INTERVALS[record['interval']]} interval"
    nulls = ", ".join(f"{value:g} for {result.words(name)}" for name, value in record["nulls"].items())
    sentences = {
        "bias": (
            "Bias is the mean of the estimate less the truth, and RMSE the root of its mean square. A "
            "model's estimate is its posterior mean. The empirical SE is the SD of the errors over the "
            "data sets."
        ),
        "model_se": "The model SE is the root mean square of the SDs that a method gives.",
        "coverage": (
            "Coverage is the share of data sets whose interval holds the truth. A model's interval is its "
            f"posterior's {interval}. An interval rejects the null if it excludes "
            f"{f'{nulls}, or otherwise 0' if nulls else '0'}."
        ),
    }
    yield " ".join(text for measure, text in sentences.items() if measure in present)
    rules = [
        rule.describe(name) + (f" for {method}" if method else "")
        for method, name, rule in named_rules(result.decisions)
    ]
    if rules:
        yield f"A trial is a success if {'; '.join(rules)}."
    yield (
        "Each measure has its Monte Carlo standard error (SE), which is how far it would move in another "
        "run of this size. Every fit that has numbers is scored. Where the ok fits alone, those that "
        "passed every check, differ by more than that SE, a note gives their value and no finding rests on "
        "the measure. A failed fit rejects nothing and decides nothing, and is left out of the other "
        "measures."
    )


def design_section(result: Characteristics, record: Record) -> Section:
    subjects = in_words(map(result.family_words, result.families))
    whose = "each method" if len(result.methods) > 1 else f"the method {result.methods[0]}"
    aims = record["aims"] or f"To measure how well {whose} estimates {subjects}."
    measures = Section("Performance measures", text=list(filter(None, _measures(result, record))))
    parts = [
        Section("Aims", text=[aims]),
        _data(result, record),
        _estimands(result),
        _methods(result, record),
        measures,
    ]
    return Section("Design", parts=parts)
