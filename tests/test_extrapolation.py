"""Splines, life tables, waning, registries, weights and averages, against closed forms and other packages."""

import numpy as np
import openpyxl
import pandas as pd
import pytensor.tensor as pt
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, optimize, stats

import misspec
import published_extrapolations as published
from misspec import InputError, SurvivalModel, Truth
from misspec.analysis.workbook import write_workbook
from misspec.cli import main
from misspec.definitions.population import People
from misspec.inference.compiler.graph import ModelGraph
from misspec.models import Curves, spline
from misspec.models.math.numeric import evaluate, python_function
from misspec.workflows.survival.plan import make_plan
from test_arms import fit, row, trial

AGES = np.arange(111)
RATES = {"female": 2e-5 * np.exp(0.095 * AGES), "male": 5e-5 * np.exp(0.09 * AGES)}
TABLE = pd.concat([pd.DataFrame({"age": AGES, "sex": sex, "mx": mx}) for sex, mx in RATES.items()])
FLAT = pd.DataFrame({"age": AGES, "mx": 0.1})
TWO_ARMS = trial(Truth("exponential", rate=[0.6, 0.3]), 400, 3)
HOSTILE = "=HYPERLINK(1)"


def plan(data, time="time", **options):
    usual = misspec.fit.__wrapped__.__kwdefaults__
    return make_plan(usual | {"data": data, "time": time, "event": "event"} | options)


def area(survival, end, *breaks):
    return integrate.quad(survival, 0, end, points=breaks or None, limit=200)[0]


@pytest.fixture(scope="module")
def submission():
    data = TWO_ARMS.assign(
        arm=TWO_ARMS["arm"].map({"a": "Placebo", "b": HOSTILE}), time=12 * TWO_ARMS["time"]
    )
    options = {"life_table": FLAT, "age": 60, "wane": (48, 72), "unit": "months", "discount": 0.035}
    return fit(data, "exponential", covariates="arm", horizon=240, **options)


def test_mortality_waning_and_discounting_give_their_closed_form(submission):
    totals = TWO_ARMS.groupby("arm").sum()
    control, treated = totals["event"] / totals["time"] - 0.1

    def hazard(t):
        waned = np.clip((t - 4) / 2, 0, 1)
        return 0.1 + treated ** (1 - waned) * control**waned

    for name, rate in (("rmst", 0), ("discounted_rmst", np.log(1.035))):
        expected = {
            "Placebo": area(lambda t, rate=rate: np.exp(-(control + 0.1 + rate) * t), 20),
            HOSTILE: area(lambda t, rate=rate: np.exp(-area(hazard, t, 4, 6) - rate * t), 20, 4, 6),
        }
        for arm, years in expected.items():
            found = row(submission, "exponential", name, profile=f"arm={arm}")
            assert found.median == pytest.approx(12 * years, abs=0.15 * found.sd)
    assert row(submission, "overall", "hazard_ratio", at=240).median == pytest.approx(1)
    assert "3.5% a year, with times in months" in " ".join(repr(submission).split())


def test_the_workbook_has_the_draws_and_the_parameters_and_no_formula(submission, tmp_path):
    submission.save(tmp_path, draws=40, cycle=12, figures="svg")
    book = pd.read_excel(tmp_path / "workbook.xlsx", sheet_name=None)
    draws = submission.curve_draws(12.0 * np.arange(21), draws=40)
    for place, (_, own) in enumerate(draws.groupby("profile", sort=False), 1):
        sheet = book[f"Draws {place}"]
        np.testing.assert_allclose(sheet.iloc[:, 2:], own["survival"].to_numpy().reshape(40, 21), atol=1e-8)
        assert sheet["family"].tolist() == own["family"][::21].tolist()
        np.testing.assert_allclose(book["Curves"].iloc[:, 1 + place], sheet.iloc[:, 2:].mean(), atol=1e-7)
    block, posterior = book["Parameters"][:2], submission["exponential"].posterior
    scaled = [np.log(posterior["rate"]).values.ravel(), posterior["beta"].values.ravel()]
    assert block["parameter"].tolist() == ["log(rate)", "arm[Placebo]"]
    covariance, factor = np.split(block.iloc[:, 4:].to_numpy(float), 2, axis=1)
    np.testing.assert_allclose([covariance, factor @ factor.T], [np.cov(scaled)] * 2)
    cells = [
        cell for sheet in openpyxl.load_workbook(tmp_path / "workbook.xlsx") for own in sheet for cell in own
    ]
    assert "f" not in {cell.data_type for cell in cells}
    assert any(HOSTILE in str(cell.value) for cell in cells)
    assert "number at risk" in (tmp_path / "figures" / "extrapolation.svg").read_text()


def test_a_workbook_keeps_text_as_text(tmp_path):
    (sheet,) = openpyxl.load_workbook(
        write_workbook({"a": [["=1+1", "a\x00b", np.inf, np.nan, 2]]}, tmp_path / "a.xlsx")
    )
    assert [(cell.value, cell.data_type) for cell in sheet[1]] == [
        ("=1+1", "s"),
        ("a b", "s"),
        ("inf", "s"),
        (None, "n"),
        (2, "n"),
    ]


def test_the_figures_have_units_and_the_numbers_at_risk(submission):
    trial_panel, counts, horizon = misspec.plots.extrapolation(submission).axes
    assert trial_panel.get_xlabel() == horizon.get_xlabel() == "time (months)"
    at_risk = [
        (12 * own >= t).sum()
        for arm in "ba"
        for own in [TWO_ARMS["time"][TWO_ARMS["arm"] == arm]]
        for t in trial_panel.get_xticks()
    ]
    assert [int(text.get_text()) for text in counts.texts] == at_risk
    assert misspec.plots.hazards(submission).axes[0].get_ylabel() == "hazard (per month)"


@pytest.mark.parametrize(
    ("options", "message"), [({"cycle": 1e-4}, "longer cycle"), ({"cycle": -1}, "above 0")]
)
def test_a_workbook_past_its_limits_is_refused(options, message, submission, tmp_path):
    with pytest.raises(InputError, match=message):
        submission.workbook(tmp_path / "a.xlsx", **options)


@pytest.mark.parametrize(
    ("column", "options", "year"),
    [
        ("time", {"unit": "months"}, 12),
        ("OS_MONTHS", {}, 12),
        ("time (days)", {}, 365.25),
        ("AVAL", {}, 365.25 / 7),
        ("time", {"year": 4}, 4),
    ],
)
def test_the_discount_follows_the_unit(column, options, year):
    data = TWO_ARMS.rename(columns={"time": column}).assign(AVALU="WEEKS")
    assert plan(data, column, discount=0.035, **options).discount == pytest.approx(np.log(1.035) / year)


def test_a_unit_that_the_table_contradicts_is_refused():
    with pytest.raises(InputError, match="gives 'OS_MONTHS' in months, and --unit says years"):
        plan(TWO_ARMS.rename(columns={"time": "OS_MONTHS"}), "OS_MONTHS", unit="years")


@pytest.mark.parametrize("column", ["os_5_years", "time5yr", "30-day survival"])
def test_a_landmark_in_a_columns_name_is_not_its_unit(column):
    assert plan(TWO_ARMS.rename(columns={"time": column}), column).data.unit is None


@pytest.mark.parametrize("options", [{"discount": 0.035}, {"life_table": FLAT, "age": 60}])
def test_what_goes_by_years_needs_the_unit(options):
    with pytest.raises(InputError, match="unit is not known"):
        plan(TWO_ARMS, **options)


@pytest.mark.parametrize(
    ("labels", "options", "control"),
    [
        (("Control", "Cetuximab"), {}, "Control"),
        (("Standard of care", "Drug"), {}, "Standard of care"),
        ((0, 1), {}, 0),
        (("Docetaxel", "Atezolizumab"), {"reference": {"arm": "Docetaxel"}}, "Docetaxel"),
        (("Docetaxel", "Atezolizumab"), {}, None),
    ],
)
def test_the_control_arm_is_never_taken_from_the_alphabet(labels, options, control):
    data = TWO_ARMS.assign(arm=TWO_ARMS["arm"].map(dict(zip("ab", labels, strict=True))))
    if control is None:
        with pytest.raises(InputError, match="which arm is the control"):
            plan(data, covariates="arm", wane=(4, 5))
    else:
        assert plan(data, covariates="arm", wane=(4, 5), **options).control == {"arm": control}


@pytest.mark.parametrize(("column", "labels"), [("given", ("Placebo", "Drug")), ("TRT01P", ("A", "B"))])
def test_another_covariates_reference_level_is_not_the_control(column, labels):
    data = TWO_ARMS.assign(stage=np.where(TWO_ARMS.index % 3, "I", "II"))
    data[column] = data["arm"].map(dict(zip("ab", labels, strict=True)))
    found = plan(data, covariates=["stage", column], reference={"stage": "II"}, wane=(4, 5))
    assert found.control == {column: labels[0]}


def test_a_cohorts_mortality_is_the_mean_of_its_members():
    ages, male, years = np.array([50, 60, 80]), np.array([0, 1, 0.8]), 25
    alive = {
        sex: np.exp(-np.array([mx[age : age + years].sum() for age in ages])) for sex, mx in RATES.items()
    }
    each = male * alive["male"] + (1 - male) * alive["female"]
    people = People(misspec.life_table(TABLE), ages, male, 12)
    np.testing.assert_allclose(np.exp(people.log_survival(np.array(12.0 * years))), each)
    end = np.full(1, 12.0 * years)
    np.testing.assert_allclose(
        np.exp(-people.mortality().cumulative_hazard(np.zeros(1, int), end)), each.mean()
    )
    np.testing.assert_allclose(np.exp(-people.mortality_of_each().cumulative_hazard(np.arange(3), end)), each)


def test_each_profile_has_the_mortality_of_its_own_age_and_sex():
    data = TWO_ARMS.assign(age=40 + TWO_ARMS.index % 40, sex=np.where(TWO_ARMS.index % 3, "M", "F"))
    profiles = [{"age": 50, "sex": "F"}, {"age": 70, "sex": "M"}]
    found = plan(data, covariates="age + sex", profiles=profiles, life_table=TABLE, age="age", unit="years")
    summed = found.projection.mortality.cumulative_hazard(np.arange(2), np.full(2, 10.0))
    np.testing.assert_allclose(summed, [RATES["female"][50:60].sum(), RATES["male"][70:80].sum()])


def test_the_cured_live_as_long_as_the_population():
    table = misspec.life_table(TABLE)
    law = Truth("weibull-cure", shape=1.5, scale=1, cured=[0.2, 0.5]).with_mortality(
        table, 60, "years", male=1
    )
    alive = np.exp(-RATES["male"][60:85].sum())
    # A truth's curve is interpolated, and the population's hazard has a step on each birthday.
    np.testing.assert_allclose(law.survival(25), [0.2 * alive, 0.5 * alive], atol=5e-5)
    assert np.mean(law.sample(np.random.default_rng(0), 20_000)["time"] > 25) == pytest.approx(
        0.35 * alive, abs=0.01
    )


@given(st.floats(0.5, 2), st.floats(0.3, 3), st.floats(0, 3), st.floats(0, 10))
def test_waning_is_the_integral_of_its_hazard(shape, ratio, start, length):
    def hazard(t):
        waned = np.clip((t - start) / max(length, 1e-12), 0, 1)
        return ratio ** (1 - waned) * shape * (t / 4) ** (shape - 1) / 4

    law = Truth("weibull", shape=shape, scale=[4, 4 / ratio ** (1 / shape)]).waning(start, start + length)
    for t in (2, 14):
        breaks = [own for own in (start, start + length) if 1e-6 < own < t]
        assert law.survival(t) == pytest.approx(
            np.exp([-((t / 4) ** shape), -area(hazard, t, *breaks)]), abs=2e-3
        )


ARM_LAWS = {
    "exponential": {"rate": [0.5, 0.3]},
    "weibull": {"shape": [1.4, 0.8], "scale": 2},
    "gamma": {"shape": 2, "rate": [1, 0.6]},
    "lognormal": {"meanlog": [0.3, 0.8], "sdlog": 1},
    "loglogistic": {"shape": 1.5, "scale": [1, 2]},
    "gompertz": {"shape": [0.2, -0.1], "rate": 0.3},
    "gengamma": {"mu": [0.3, 0.8], "sigma": 1, "Q": -0.5},
}


@pytest.mark.parametrize("family", ARM_LAWS)
def test_cure_waning_and_mortality_compose_with_every_family(family):
    law = Truth(f"{family}-cure", cured=[0.1, 0.3], **ARM_LAWS[family])
    composed = law.waning(2, 2).with_mortality(misspec.life_table(FLAT), 60, "years")
    uncured = Curves(family, **ARM_LAWS[family]).survival([2, 9])
    (control_then, control_now), (treated_then, _) = np.array([[0.1], [0.3]]) * (1 - uncured) + uncured
    expected = np.exp(-0.9) * control_now * np.array([1, treated_then / control_then])
    np.testing.assert_allclose(composed.survival(9), expected, rtol=1e-3)


def test_a_hazard_function_can_wane_and_change():
    law = Truth([lambda t: 0.4, lambda t: 0.1]).waning(2, 2).changing(5, 2)
    np.testing.assert_allclose(law.survival(6), np.exp([-2.8, -0.2 - 1.2 - 0.8]), rtol=1e-3)


def test_a_registry_adds_binomial_terms_for_the_controls():
    counts = pd.DataFrame({"start": [3, 4], "stop": [4, 8], "at_risk": [900, 500], "survivors": [500, 60]})
    result = fit(TWO_ARMS, "exponential", by="arm", external=counts, life_table=FLAT, age=60, unit="years")
    events, exposure = TWO_ARMS.query("arm == 'a'")[["event", "time"]].sum()

    def loss(rate):
        chances = np.exp(-rate * (counts["stop"] - counts["start"]))
        return (
            rate * exposure
            - events * np.log(rate)
            - stats.binom.logpmf(counts["survivors"], counts["at_risk"], chances).sum()
        )

    found = row(result, "exponential", "rate", profile="arm=a")
    assert found.mean + 0.1 == pytest.approx(
        optimize.minimize_scalar(loss, bounds=(0.1, 2)).x, abs=0.15 * found.sd
    )
    assert found.sd < 0.6 * 0.6 / events**0.5


@pytest.mark.parametrize(
    ("stretch", "message"), [(1 / 12, "Where they overlap"), (12, "follow-up ends at 3")]
)
def test_a_registry_in_another_unit_is_refused(stretch, message):
    counts = pd.DataFrame(
        {"start": [3 * stretch], "stop": [4 * stretch], "at_risk": [900], "survivors": [500]}
    )
    with pytest.raises(InputError, match=message):
        plan(TWO_ARMS, covariates="arm", external=counts)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"survivors": [950, 60]}, "More survive than were at risk in row 1"),
        ({"survivors": [0.55, 0.12]}, "not a count"),
        ({"stop": [4, 4]}, "The interval is empty or before 0 in row 2"),
        ({"at_risk": [900, None]}, "has no number in row 2"),
        ({"arm": ["a", "b"]}, "the arms a, b"),
    ],
)
def test_a_registry_that_would_be_misread_is_refused(columns, message):
    counts = {"start": [3, 4], "stop": [4, 8], "at_risk": [900, 500], "survivors": [500, 60]}
    with pytest.raises(InputError, match=f"In the external data: .*{message}"):
        plan(TWO_ARMS, covariates="arm", external=pd.DataFrame(counts | columns))


def test_an_interval_and_an_exact_time_both_count_the_populations_hazard():
    data = pd.DataFrame({"time": [1, 2, 3], "upper": [1, 4, np.nan]})
    arguments = plan(data, event=None, upper="upper", life_table=FLAT, age=60, unit="years").arguments()
    del arguments["arm"]
    graph = ModelGraph(SurvivalModel("exponential", median=False)(**arguments))
    terms = python_function([graph.point], graph.of_point([graph.terms["time"]]))(np.log([0.2]))[0]
    law = stats.expon(scale=1 / 0.3)
    np.testing.assert_allclose(
        terms - 0.1 * data["time"], np.log([law.pdf(1), law.sf(2) - law.sf(4), law.sf(3)])
    )


def test_whole_weights_count_subjects_and_others_their_effective_number():
    counted = plan(TWO_ARMS.assign(n=TWO_ARMS.index % 3), weights="n").data
    assert counted.time.tolist() == TWO_ARMS["time"].repeat(TWO_ARMS.index % 3).tolist()
    data = TWO_ARMS.assign(w=100 * np.random.default_rng(0).exponential(size=400))
    found = row(fit(data, "exponential", weights="w"), "exponential", "rate")
    events = data["w"] @ data["event"] * data["w"].sum() / (data["w"] ** 2).sum()
    rate = data["w"] @ data["event"] / (data["w"] @ data["time"])
    assert [found.mean, found.sd] == pytest.approx([rate, rate / events**0.5], abs=0.06 * found.sd)


def test_averaged_curves_are_the_mean_of_every_subjects_own():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(300, 2)), columns=["u", "v"]).assign(arm=["a", "b"] * 150, event=1)
    data["time"] = rng.exponential(np.exp(data["u"] - 0.5 * data["v"] + (data["arm"] == "b")))
    result = fit(data, "exponential", covariates="arm + u + v", by=False, average=True, times=3)
    posterior = result["exponential"].posterior.to_dataset().stack(draws=["chain", "draw"])
    for treated, arm in enumerate("ab"):
        rates = posterior["rate"].values * np.exp(
            data[["u", "v"]].assign(b=treated)[["b", "u", "v"]].to_numpy() @ posterior["beta"].values
        )
        exact, found = (
            np.exp(-3 * rates).mean(axis=0),
            row(result, "exponential", "survival", profile=f"arm={arm}"),
        )
        assert [found.mean, found.sd] == pytest.approx([exact.mean(), exact.std()], abs=0.12 * exact.std())


def test_every_option_works_together_by_arm_with_other_covariates():
    data = TWO_ARMS.assign(age=50 + TWO_ARMS.index % 23, w=0.5 + TWO_ARMS.index % 3)
    evidence = {"life_table": TABLE, "age": "age", "unit": "years", "wane": (4, 4), "weights": "w"}
    result = fit(data, "exponential", by="arm", covariates="age", average=True, times=[4, 6], **evidence)
    survival = result.quantity("exponential", "survival")
    control, treated = np.median(survival[..., 1] / survival[..., 0], axis=0)
    controls = data.query("arm == 'a'")
    rate = controls["w"] @ controls["event"] / (controls["w"] @ controls["time"])
    assert [control, treated] == pytest.approx([np.exp(-2 * rate)] * 2, rel=0.06)


@pytest.mark.parametrize(("scale", "family"), [("hazard", "weibull"), ("odds", "loglogistic")])
def test_a_straight_spline_is_a_standard_family(scale, family):
    knots = {f"log_knot_{j}": knot for j, knot in enumerate([-1, 0, 1])}
    straight = Curves(spline(1, scale), gamma0=-1.5 * np.log(2), gamma1=1.5, gamma2=0, **knots)
    standard, times = Curves(family, shape=1.5, scale=2), [0.1, 1, 30]
    np.testing.assert_allclose(
        [straight.survival(times), straight.hazard(times)], [standard.survival(times), standard.hazard(times)]
    )


@pytest.mark.parametrize("family", ["spline-hazard-3", "spline-odds-2-cure"])
def test_no_spline_that_the_prior_allows_has_survival_rise(family):
    model = SurvivalModel(family, median=False)
    graph = ModelGraph(model(TWO_ARMS["time"], TWO_ARMS["event"]))
    values = python_function([graph.point], graph.variables(model.family.parameters))
    draws = np.array([values(point) for point in np.random.default_rng(0).normal(size=(50, graph.dimension))])
    curves = Curves(model.family, **dict(zip(model.family.parameters, draws.T, strict=True)))
    times = np.geomspace(1e-3, 3, 60)
    slope = (curves.log_survival(times * (1 - 1e-5)) - curves.log_survival(times * (1 + 1e-5))) / (
        2e-5 * times
    )
    np.testing.assert_allclose(curves.hazard(times), slope, rtol=1e-3, atol=1e-7)
    constants = {name: pt.constant(own) for name, own in curves.parameters.items()}
    assert evaluate([model.family.is_law(**constants)])[0].all()
    assert not evaluate([model.family.is_law(**constants | {"gamma2": constants["gamma2"] + 1e3})])[0].any()


def test_a_spline_fits_times_so_tied_that_their_quantiles_coincide():
    data = pd.DataFrame({"time": [1] * 70 + [2] * 20 + [3] * 30, "event": [1] * 100 + [0] * 20})
    result = fit(data, "spline-hazard-1")
    assert result.families["spline-hazard-1"].is_sound
    assert row(result, "spline-hazard-1", "log_knot_1").mean == pytest.approx(np.log(3) / 2)


def test_a_workbook_that_is_too_large_is_refused_before_the_data_are_read(capsys, tmp_path):
    command = "fit absent.csv --time t --event e --horizon 40 --cycle 0.001 --out"
    assert main([*command.split(), str(tmp_path)]) == 2
    assert "longer cycle" in capsys.readouterr().err


@pytest.mark.slow
def test_flexsurvs_likelihoods_and_hazard_ratios_are_matched(reference):
    found = published.flexsurv(reference)
    assert ((found["ours"] - found["theirs"]).abs() <= found["allowed"]).all(), found


@pytest.mark.slow
def test_survextraps_estimates_lie_inside_our_intervals_and_move_the_same_way(reference):
    found = published.survextrap(reference)
    assert found["theirs"].between(found["lower"], found["upper"]).all(), found
    width = found["upper"] - found["lower"]
    assert width["control to 20, with the registry"] < width["control to 20"]
    assert found["median"]["control to 20, with the registry"] > found["median"]["control to 20"]
    assert found["median"]["gain to 20, waning from 5 to 6"] < found["median"]["gain to 20, with both"]


@pytest.mark.slow
def test_the_command_takes_every_kind_of_evidence(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TWO_ARMS.assign(age=60).to_csv("trial.csv")
    TABLE.to_csv("table.csv", index=False)
    pd.DataFrame({"start": [3], "stop": [4], "at_risk": [900], "survivors": [500]}).to_csv(
        "registry.csv", index=False
    )
    options = (
        "--by arm --unit years --life-table table.csv --age age --male 0.8 --wane 4,5 --external registry.csv"
    )
    command = f"fit trial.csv --time time --event event --family exponential --horizon 10 {options}".split()
    command += ["--out", "out"]
    assert main([*command, "--workbook", "--figures", "pdf"]) == 0
    assert pd.read_csv("out/summary.csv").query("quantity == 'hazard_ratio'")["median"].iloc[
        -1
    ] == pytest.approx(1)
    assert (tmp_path / "out/workbook.xlsx").exists()
    assert main(command) == 0
    assert not [*tmp_path.glob("out/*.xlsx"), *tmp_path.glob("out/figures/*.pdf")]
