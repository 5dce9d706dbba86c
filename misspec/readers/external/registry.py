"""Reading a registry's counts of survivors."""

import numpy as np
import pandas as pd

from misspec.errors import InputError, listing, reading
from misspec.readers.external.columns import arms_of, check_counts, column, whole_rows
from misspec.readers.sources import Source, read_table
from misspec.readers.tally import Tally

COLUMNS = {
    "start": ["start"],
    "stop": ["stop", "end"],
    "at_risk": ["at_risk", "n", "n_risk"],
    "survivors": ["survivors", "r"],
}


def read_registry(source: Source, encoding: str = "utf-8", decimal: str | None = None) -> pd.DataFrame:
    """Of `at_risk` people alive at `start`, `survivors` were alive at `stop`."""
    with reading("the external data"):
        table = read_table(source, COLUMNS, encoding, decimal=decimal)
        tally = Tally(table)
        names = [column(table, own) for own in COLUMNS.values()]
        start, stop, at_risk, survivors = columns = whole_rows(
            [(name, table.numbers(name)) for name in names], tally
        )
        tally.refuse(
            ~((start >= 0) & (stop > start)), "The interval is empty or before 0", "`stop` follows `start`."
        )
        check_counts(names[2], at_risk, tally)
        check_counts(names[3], survivors, tally)
        tally.refuse(survivors > at_risk, "More survive than were at risk", "Check the order of the columns.")
        tally.leave_out(at_risk == 0, "with nobody at risk")
        tally.summary()
        if len(arms := arms_of(table, tally)[tally.used].unique()) > 1:
            raise InputError(
                f"There are the arms {listing(arms)}. Keep the rows of people like the controls."
            )
    counts = pd.DataFrame(np.transpose(columns)[tally.used], columns=list(COLUMNS))
    return counts.sort_values(list(COLUMNS), ignore_index=True)
