"""The call that fits many data sets, and methods of the user's own that build on it."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import misspec
from examples import exponential, measure, normal_sample, run, weibull_times
from misspec import InputError
from misspec.inference.samplers.stages import Passed, quadrature


def exact_mean(y):
    return (1 + len(y)) / (1 + y.sum())


@pytest.mark.parametrize(
    "method", [exponential, lambda y: {"rate": exact_mean(y[y > 0]) + 0 / int(y[0] > 0)}]
)
def test_one_call_fits_any_method_to_many_data_sets(method):
    rng = np.random.default_rng(0)
    datasets = [{"y": rng.exponential(size=10)} for _ in range(30)]
    datasets[20] = {"y": -np.ones(10)}
    outcomes = list(misspec.fit_many(method, datasets))
    (failure,) = (found for found in outcomes if isinstance(found, misspec.Failure))
    assert failure.ids.tolist() == [20]
    table = pd.concat([found.summary("rate") for found in outcomes if found is not failure]).sort_index()
    np.testing.assert_allclose(table["mean"], [exact_mean(datasets[i]["y"]) for i in table.index], rtol=1e-3)
    assert len(table) == 29


@pytest.mark.parametrize("datasets", [{"y": np.ones(3)}, [np.ones(3)], []])
def test_it_takes_a_list_of_named_data(datasets):
    with pytest.raises(InputError, match="DataFrame, or a dict"):
        misspec.fit_many(exponential, datasets)


class Midrange:
    """The middle of the range."""

    def fit(self, batch):
        for id_, data in zip(batch.ids, batch.data, strict=True):
            y = data.pop("y")
            if y[0] > 1.5:
                raise ArithmeticError("too large")
            yield misspec.Answer(id_, {"mu": (y.min() + y.max()) / 2, "range": np.ptp(y)})


def test_a_method_is_any_object_that_fits_a_batch():
    result = run(normal_sample, {"first": Midrange(), "second": Midrange()}, 60)
    assert result.record["methods"]["first"] == "The middle of the range."
    for row in result.estimates.itertuples():
        y = result.data(row.replicate)["y"]
        assert row.status == ("failed" if y[0] > 1.5 else "ok")
        assert y[0] > 1.5 or (row.mean, row.range) == ((y.min() + y.max()) / 2, np.ptp(y))
    assert 0 < measure(result, "range", method="second").replicates < 60


class TwoLooks:
    """Stops after ten subjects if the rate is clearly above 0.6."""

    def first_ten(self, data):
        return {"y": data["y"][:10]}

    def fit(self, batch):
        going_on = []
        for fits in misspec.fit_many(exponential, batch.changed(self.first_ten)):
            stops = fits.summary("rate")["lower"].to_numpy() > 0.6
            yield fits.take(stops).with_outputs(subjects=10)
            going_on += fits.ids[~stops].tolist()
        for fits in misspec.fit_many(exponential, batch.take(np.isin(batch.ids, going_on))):
            yield fits.with_outputs(subjects=30)


def test_a_method_can_refit_another_to_part_of_the_data():
    result = run(weibull_times, TwoLooks(), 40)
    assert set(result.estimates["subjects"]) == {10, 30}
    for row in result.estimates.itertuples():
        assert row.mean == pytest.approx(
            exact_mean(result.data(row.replicate)["y"][: int(row.subjects)]), rel=1e-3
        )
    assert result.replay(3).posterior["rate"].mean() == pytest.approx(result.estimates["mean"][3], rel=0.03)


def test_the_default_sampler_is_a_list_of_stages():
    def picky(problem):
        is_long = np.array([given["y"].mean() > 1 for given in problem.arguments])
        yield from quadrature(problem.take(~is_long))
        yield Passed(problem.rows[is_long], "its times are long")

    sampler = misspec.samplers.Auto(stages=[picky, quadrature])
    result = run(weibull_times, misspec.Method(exponential, sampler))
    for row in result.estimates.itertuples():
        y = result.data(row.replicate)["y"]
        assert row.escalated == ("its times are long" if y.mean() > 1 else "")
        assert row.mean == pytest.approx(exact_mean(y), rel=1e-3)


def test_a_type_checker_sees_the_public_names(tmp_path):
    (tmp_path / "user.py").write_text(
        "import misspec\n"
        "reveal_type(misspec.Study(print, {}).run().estimands)\n"
        "misspec.Rule(over=1)\n"
        "misspec.fit('trial.csv', 'time', covariate='arm')\n"
        "misspec.plots.lolipop\n"
    )
    command = [
        sys.executable,
        "-m",
        "mypy",
        "--follow-imports=silent",
        "--no-site-packages",
        tmp_path / "user.py",
    ]
    output = subprocess.run(command, capture_output=True, text=True, cwd=misspec.__path__[0] + "/..").stdout
    for expected in ('list[str]"', '"over" for "Rule"', 'did you mean "covariates"', 'maybe "lollipop"'):
        assert expected in output
