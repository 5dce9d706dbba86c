"""`misspec reconstruct`: patients from a published Kaplan-Meier curve and its numbers at risk."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from misspec.analysis.kaplan_meier import RiskSets
from misspec.analysis.reconstruction import falling, rebuild
from misspec.analysis.report.document import Picture, Report, Section, plot, provenance
from misspec.analysis.report.reportable import Reportable
from misspec.analysis.report.screen import Screen
from misspec.analysis.tables import Table, frame_of, write_csv
from misspec.errors import InputError, check_count, counted, known_options, listing
from misspec.readers.covariates import spelt_alike
from misspec.readers.external.digitised import read_at_risk, read_curve
from misspec.readers.sources import Source

_MOST_PATIENTS = 1_000_000
_LARGEST_GAP = 0.05  # in survival, beyond what one patient's event would make
_METHOD = (
    "Times of events and of censoring were rebuilt by the method of Guyot et al. (2012), to match both the "
    "curve and the numbers at risk. They are not the trial's own records, and have no covariates."
)


@dataclass(repr=False, eq=False)
class RebuiltArm:
    curve: pd.DataFrame
    at_risk: pd.DataFrame
    patients: pd.DataFrame

    @property
    def rebuilt(self) -> RiskSets:
        return RiskSets(self.patients["time"].to_numpy(), self.patients["event"].to_numpy())

    @property
    def gaps(self) -> pd.Series:
        """How far the rebuilt curve is from the given one, at each of its times."""
        given = falling(self.curve)
        return (given - self.rebuilt.survival_at(given.index.to_numpy())).abs()


@dataclass(repr=False, eq=False)
class Reconstruction(Reportable):
    """`patients` has `time` and `event`, and `arm` if the curves have one."""

    arms: dict[str, RebuiltArm]

    @property
    def patients(self) -> pd.DataFrame:
        table = pd.concat([own.patients.assign(arm=arm) for arm, own in self.arms.items()], ignore_index=True)
        return table.drop(columns="arm") if list(self.arms) == [""] else table

    def _findings(self) -> list[str]:
        def totals(patients: pd.DataFrame) -> str:
            return (
                f"{counted(len(patients), 'patient')} with {counted(int(patients['event'].sum()), 'event')}"
            )

        gap = np.ceil(1000 * max(own.gaps.max() for own in self.arms.values())) / 1000
        lead = (
            f"{totals(self.patients)} were rebuilt from the published "
            f"{'curves' if len(self.arms) > 1 else 'curve'}. Their Kaplan-Meier survival is never more than "
            f"{gap:.3f} from what was published."
        )
        details = []
        for arm, own in self.arms.items():
            rises = int((own.curve["survival"].diff() > 0).sum())
            levelled = f", with {counted(rises, 'upward step')} levelled," if rises else ""
            points = counted(len(own.curve), "point") + (f" of {arm}" if arm else "")
            details.append(f"The {points}{levelled} give {totals(own.patients)}.")
        return [lead, *details]

    def _table(self) -> Table:
        columns = {}
        for arm, own in self.arms.items():
            given = own.at_risk.groupby("time")["at_risk"].first()
            columns[arm, "Published"] = given
            columns[arm, "Rebuilt"] = pd.Series(own.rebuilt.at_risk(given.index.to_numpy()), given.index)
        counts = pd.DataFrame(columns).map(lambda count: "" if np.isnan(count) else f"{count:,.0f}")
        rows = ([f"{time:.4g}", *row] for time, *row in counts.itertuples())
        return Table(frame_of(["Time", *columns], rows), "Numbers at risk.", keys=1)

    def _display(self) -> Screen:
        return Screen(
            self._findings(), [self._table()], rest="The rest is in .report('report.html') and .patients."
        )

    def _report(self) -> Report:
        caption = "The published points, and the Kaplan-Meier curve of the rebuilt patients."
        picture = Picture("reconstruction", caption, plot("reconstruction", self))
        sections = [
            Section("Numbers at risk", self._findings(), tables=[self._table()], pictures=[picture]),
            Section("Method", text=[_METHOD]),
        ]
        return Report("Patients rebuilt from a published curve", sections, provenance(None))

    def _write_tables(self, folder: Path) -> None:
        write_csv(self.patients, folder / "patients.csv")


def _rebuilt_arm(arm: str, curve: pd.DataFrame, at_risk: pd.DataFrame, events: int | None) -> RebuiltArm:
    whose = f" of {arm}" if arm else ""
    advice = "Check that both tables are of the same curve, with times in the same unit."
    check_count("The number of patients", int(at_risk["at_risk"].max()), 1, _MOST_PATIENTS)
    end, last_at_risk = curve["time"].max(), at_risk.loc[at_risk["at_risk"] > 0, "time"].max()
    if end < 0.75 * last_at_risk or 0 < last_at_risk < end / 3 or end == 0:
        raise InputError(
            f"The curve{whose} ends at {end:g}, and the numbers at risk at {last_at_risk:g}. {advice}"
        )
    found = RebuiltArm(curve, at_risk, rebuild(curve, at_risk, events))
    times = found.gaps.index.to_numpy()
    heights = np.maximum(found.rebuilt.survival_at(times), falling(curve).to_numpy())
    one_event = heights / np.maximum(found.rebuilt.at_risk(times), 1)
    if (excess := found.gaps - one_event).max() > _LARGEST_GAP:
        raise InputError(
            f"No patients could give both the curve{whose} and its numbers at risk, near "
            f"{excess.idxmax():g}. {advice}"
        )
    rebuilt_events = int(found.patients["event"].sum())
    if events is not None and abs(rebuilt_events - events) > 2 + _LARGEST_GAP * events:
        raise InputError(
            f"No patients could give the curve, its numbers at risk and {counted(events, 'event')}. The "
            f"nearest have {rebuilt_events:,}. Check the total, or leave it out."
        )
    return found


@known_options
def reconstruct(
    curve: Source,
    at_risk: Source,
    events: int | None = None,
    encoding: str = "utf-8",
    decimal: str | None = None,
) -> Reconstruction:
    """Rebuild a trial's patients from a digitised curve, by the method of Guyot et al. (2012).

    `curve` has `time` and `survival`, and `at_risk` has `time` and `at_risk`. Both may have `arm`. The total
    of `events`, if it was published, settles the censoring after the last number at risk.
    """
    points = read_curve(curve, encoding, decimal)
    tables = {
        "curve": points,
        "counts": read_at_risk(at_risk, list(points["arm"].unique()), encoding, decimal),
    }
    arms = spelt_alike(pd.concat({name: own["arm"] for name, own in tables.items()}))
    curves, counts = (dict(list(own.groupby(arms[name]))) for name, own in tables.items())
    if curves.keys() != counts.keys():
        names = (listing(filter(None, own)) for own in (curves, counts))
        raise InputError("The curve has the arms {}, and the numbers at risk have {}.".format(*names))
    if events is not None:
        if len(curves) > 1:
            raise InputError("A total of events is for one curve. Rebuild each arm by itself.")
        check_count("The number of events", events, 0, int(next(iter(counts.values()))["at_risk"].max()))
    return Reconstruction({arm: _rebuilt_arm(arm, own, counts[arm], events) for arm, own in curves.items()})
