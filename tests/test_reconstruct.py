import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import misspec
from digitised_trials import DIGITISERS, LUNG, REAL_TRIALS, error_in_ses, published, real_trial, subjects
from misspec import InputError, Truth
from misspec.cli import main


@pytest.mark.parametrize("options", DIGITISERS)
def test_lung_keeps_its_hazard_ratio(options):
    assert error_in_ses(LUNG, **options) < 0.25


@pytest.mark.parametrize("options", DIGITISERS)
@pytest.mark.parametrize("name", REAL_TRIALS)
def test_other_real_trials_keep_theirs(name, options, reference):
    assert error_in_ses(real_trial(reference, name), **options) < 0.25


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


def test_an_arms_spellings_are_one_arm_and_thousands_are_thousands(tmp_path):
    curve, at_risk = published(LUNG)
    clean = misspec.reconstruct(curve, at_risk).patients
    typed = curve.assign(time=curve["time"].map("{:,.1f}".format), arm="Control")
    typed.loc[:1, "arm"] = "control", "Control."
    typed.to_csv(tmp_path / "curve.csv", index=False)
    rebuilt = misspec.reconstruct(tmp_path / "curve.csv", at_risk.assign(arm="CONTROL")).patients
    pd.testing.assert_frame_equal(rebuilt, clean.assign(arm="Control"))


@pytest.mark.parametrize("header", ["No. at risk", "Patients at risk", "n.risk", None])
def test_numbers_at_risk_may_be_laid_out_as_a_paper_has_them(header, tmp_path):
    trial = LUNG.assign(time=LUNG["time"].clip(upper=700), event=LUNG["event"] * (LUNG["time"] < 700))
    arms = trial.groupby(trial["arm"].map({1: "Drug", 2: "Placebo"}))
    by_arm = [[own.assign(arm=arm) for own in published(rows)] for arm, rows in arms]
    curve, at_risk = map(pd.concat, zip(*by_arm, strict=True))
    typed = at_risk.rename(columns={"at_risk": header})
    if header is None:
        typed = at_risk.pivot(index="time", columns="arm", values="at_risk").reset_index()
    typed.rename(columns={"time": "Days"}).to_csv(tmp_path / "risk.csv", index=False)
    clean, found = (misspec.reconstruct(curve, own).patients for own in (at_risk, tmp_path / "risk.csv"))
    pd.testing.assert_frame_equal(found, clean)
