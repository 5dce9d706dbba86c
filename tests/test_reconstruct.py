import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import misspec
from misspec import InputError, Truth
from misspec.analysis.hazards import log_hazard_ratios
from misspec.analysis.kaplan_meier import RiskSets
from misspec.cli import main


def subjects(table):
    return RiskSets(table["time"].to_numpy(float), table["event"].to_numpy())


def published(patients, decimals=3, counts=6, points=None, noise=0.0):
    """A curve as a digitiser gives it, at its steps or on an even grid, and its numbers at risk."""
    own, end = subjects(patients), patients["time"].max()
    times = np.r_[0, own.times, end] if points is None else np.linspace(0, end, points)
    survival = own.survival_at(times) + np.random.default_rng(0).normal(0, noise, len(times))
    ticks = np.linspace(0, end, counts, endpoint=False)
    curve = pd.DataFrame({"time": times, "survival": survival.round(decimals)})
    return curve, pd.DataFrame({"time": ticks, "at_risk": own.at_risk(ticks)})


def error_in_ses(trial, **options):
    arms = [own for _, own in trial.groupby("arm")]
    real, se = log_hazard_ratios(list(map(subjects, arms)))
    rebuilt = [subjects(misspec.reconstruct(*published(own, **options)).patients) for own in arms]
    return np.abs(log_hazard_ratios(rebuilt)[0] - real).max() / se.min()


LUNG = misspec.example().assign(arm=lambda d: d["sex"], event=lambda d: d["status"] - 1)
DIGITISERS = [{"decimals": 2}, {"decimals": 3}, {"decimals": 3, "points": 300, "noise": 0.003}]


@pytest.mark.parametrize("options", DIGITISERS)
def test_lung_keeps_its_hazard_ratio(options):
    assert error_in_ses(LUNG, **options) < 0.25


@pytest.mark.parametrize("options", DIGITISERS)
@pytest.mark.parametrize(
    ("name", "columns"),
    [
        ("cetuximab", ["months", "death", "treat"]),
        ("bc", ["recyrs", "censrec", "group"]),
        ("veteran", ["time", "status", "trt"]),
    ],
)
def test_other_real_trials_keep_theirs(name, columns, options, reference):
    trial = reference(f"survival/{name}.csv")[columns].set_axis(["time", "event", "arm"], axis=1)
    assert error_in_ses(trial, **options) < 0.25


@given(st.integers(0, 10**6), st.integers(30, 400), st.floats(0, 0.4), st.integers(2, 8))
def test_rebuilt_patients_have_the_numbers_at_risk_and_the_curve(seed, n, dropout, counts):
    patients = pd.DataFrame(Truth("exponential", rate=0.4).sample(np.random.default_rng(seed), n, 3, dropout))
    curve, at_risk = published(patients, 3, counts)
    rebuilt = subjects(misspec.reconstruct(curve, at_risk).patients)
    assert rebuilt.at_risk(at_risk["time"].to_numpy()).tolist() == at_risk["at_risk"].tolist()
    times = curve["time"].to_numpy()
    assert (
        np.abs(rebuilt.survival_at(times) - curve["survival"])
        < 0.01 + 1 / np.maximum(rebuilt.at_risk(times), 1)
    ).all()


def test_without_censoring_every_patient_comes_back():
    patients = pd.DataFrame(Truth("weibull", shape=2, scale=1).sample(np.random.default_rng(0), 150))
    curve, at_risk = published(patients)
    for given_curve in (curve, curve.assign(survival=100 * curve["survival"])[::-1]):
        rebuilt = misspec.reconstruct(given_curve, at_risk).patients
        assert rebuilt["time"].tolist() == sorted(patients["time"])
        assert rebuilt["event"].all()


def test_a_total_of_events_stands_in_for_later_numbers_at_risk():
    curve, at_risk = published(LUNG, counts=1)
    assert misspec.reconstruct(curve, at_risk, events=165).patients["event"].sum() == pytest.approx(
        165, abs=1
    )
    with pytest.raises(InputError, match="and 20 events"):
        misspec.reconstruct(curve, at_risk, events=20)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda c, r: (c.assign(survival=1 - c["survival"]), r), "Survival rises"),
        (lambda c, r: (c.assign(survival=c["survival"].mask(c.index == 90, 0.9)), r), "rises .* row 91"),
        (lambda c, r: (c.assign(time=c["time"] / 365), r), "same unit"),
        (lambda c, r: (c, r.assign(time=r["time"] / 30)), "same unit"),
        (lambda c, r: (c, r.assign(time=r["time"] * 7 / 30)), "same unit"),
        (lambda c, r: (c, r.assign(at_risk=228 - r.index)), "No patients could give both"),
        (lambda c, r: (c, r[1:]), "at time 0"),
        (lambda c, r: (c, r.assign(at_risk=r["at_risk"][::-1].to_numpy())), "at risk rises"),
        (lambda c, r: (c.assign(arm="a"), r), "has the arms a"),
    ],
)
def test_tables_that_cannot_be_one_curve_are_refused(spoil, message):
    with pytest.raises(InputError, match=message):
        misspec.reconstruct(*spoil(*published(LUNG)))


def test_the_command_writes_patients_for_each_arm(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    by_arm = [[table.assign(arm=arm) for table in published(own)] for arm, own in LUNG.groupby("arm")]
    for name, tables in zip(("curve.csv", "risk.csv"), zip(*by_arm, strict=True), strict=True):
        pd.concat(tables).to_csv(name, sep=";", decimal=",", index=False)
    assert main(["reconstruct", "curve.csv", "--at-risk", "risk.csv", "--decimal", ","]) == 0
    patients = pd.read_csv("results/reconstruct/patients.csv")
    assert list(patients) == ["time", "event", "arm"]
    assert patients["arm"].value_counts().tolist() == [138, 90]
