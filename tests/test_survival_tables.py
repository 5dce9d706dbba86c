import gzip
import io
import struct
import zipfile
from functools import partial

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from hypothesis import given
from hypothesis import strategies as st

from misspec import InputError, life_table
from misspec.readers.sources import read_table
from misspec.readers.survival import read_survival

CLEAN = "time,event,arm\n1.5,1,a\n2.25,0,b\n10,1,b\n4,0,a\n"


@pytest.fixture
def read(tmp_path):
    def from_text(text, time="time", event="event", name="trial.csv", **options):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_survival(tmp_path / name, time, event, **options)

    return from_text


def assert_clean(data):
    assert (data.time.tolist(), data.event.tolist()) == ([1.5, 2.25, 10, 4], [1, 0, 1, 0])
    assert data.covariates.x.ravel().tolist() == [0, 1, 1, 0]
    assert data.understood[0] == "Read 4 rows and used 4."


FORMS = {
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", " "),
    "aligned": CLEAN.replace(",", "    "),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "blank rows": "\n" + CLEAN.replace("\n10", "\n\n,,\n  \n10") + ",,\n",
    "title": "Trial 7, time to event\nExported 2024,,\n\n" + CLEAN,
    "untidy names": CLEAN.replace("time,event,arm", " Time , EVENT,Arm "),
    "untidy cells": CLEAN.replace("10,1,b", " 10 , 1.0, \uff22."),
    "row names": 'time event arm\n"1" 1.5 1 "a"\n"2" 2.25 0 "b"\n"3" 10 1 "b"\n"4" 4 0 "a"\n',
}


@pytest.mark.parametrize("form", FORMS)
def test_a_file_as_people_save_it_reads_like_a_clean_one(form, read):
    assert_clean(read(FORMS[form], covariates="arm"))


def test_gzip_excel_parquet_and_dataframes(read, tmp_path):
    assert_clean(read(gzip.compress(CLEAN.encode()), name="trial.csv.gz", covariates="arm"))
    frame = pd.read_csv(tmp_path / "trial.csv.gz")
    frame.to_excel(tmp_path / "trial.xlsx", index=False, startrow=2)
    frame.to_parquet(tmp_path / "trial.parquet")
    for source in (
        frame,
        frame.astype({"event": bool, "arm": "category"}),
        tmp_path / "trial.xlsx",
        tmp_path / "trial.parquet",
    ):
        assert_clean(read_survival(source, "time", "event", covariates=["arm"]))


def sas_transport(columns):
    """A version 5 transport file of small whole numbers."""

    def banner(kind, numbers="0" * 30):
        return f"HEADER RECORD*******{kind:<8}HEADER RECORD!!!!!!!{numbers}  ".encode()

    def padded(block):
        return block + b" " * (-len(block) % 80)

    stamp = "01JAN24:00:00:00"
    text = banner("LIBRARY") + f"SAS     SAS     SASLIB  9.4     Linux   {'':24}{stamp}{stamp:<80}".encode()
    text += banner("MEMBER", "000000000000000001600000000140") + banner("DSCRPTR")
    text += f"SAS     ADTTE   SASDATA 9.4     Linux   {'':24}{stamp}{stamp:<80}".encode() + banner(
        "NAMESTR", f"{len(columns):010d}" + "0" * 20
    )
    fields = [
        struct.pack(
            ">hhhh8s40s8shhh2s8shhl52s",
            1,
            0,
            8,
            i + 1,
            name.ljust(8).encode(),
            b"",
            b"",
            0,
            0,
            0,
            b"",
            b"",
            0,
            0,
            8 * i,
            b"",
        )
        for i, name in enumerate(columns)
    ]
    cells = [
        bytes([0x41, value << 4] if value else []).ljust(8, b"\0")
        for row in zip(*columns.values(), strict=True)
        for value in row
    ]
    return text + padded(b"".join(fields)) + banner("OBS") + padded(b"".join(cells))


def test_sas_transport_with_the_adam_coding(read):
    data = read(sas_transport({"AVAL": [3, 9, 12], "CNSR": [0, 1, 2]}), "aval", "cnsr", "adtte.xpt")
    assert (data.time.tolist(), data.event.tolist()) == ([3, 9, 12], [1, 0, 0])


def test_another_encoding_is_an_option(read):
    text = CLEAN.replace(",a\n", ",ä\n").replace(",b\n", ",ö\n")
    for encoding in ("cp1252", "utf-16"):
        with pytest.raises(InputError, match="--encoding"):
            read(text.encode(encoding))
        assert_clean(read(text.encode(encoding), covariates="arm", encoding=encoding))


@pytest.mark.parametrize(
    "codes",
    [("1", "0"), ("TRUE", "FALSE"), ("yes", "No"), ("Dead", "alive"), ("1:DECEASED", "0:LIVING"), ("2", "1")],
)
def test_event_codings_are_read_as_meant(codes, read):
    data = read("time,event\n1,{}\n2,{}\n".format(*codes))
    assert data.event.tolist() == [1, 0]
    assert f"{codes[0]} is the event and {codes[1]} is censored" in data.understood[1]


def test_all_ones_are_all_events(read):
    assert read("time,event\n1,1\n2,1\n").event.all()


@pytest.mark.parametrize(
    ("column", "codes"),
    [
        ("event", "0 1 2"),
        ("event", "x y x"),
        ("event", "2 2 2"),
        ("censored", "0 1 0"),
        ("cens", "0 1 0"),
        ("OSCNSR", "0 1 0"),
        ("isCensored", "yes no yes"),
    ],
)
def test_an_unclear_coding_must_be_stated(column, codes, read):
    text = f"time,{column}\n" + "".join(f"1,{code}\n" for code in codes.split())
    with pytest.raises(InputError, match="--event-value"):
        read(text, event=column)
    assert read(text, event=column, event_value=codes.split()[0]).event[0] == 1


def test_an_adam_table_with_several_endpoints_asks_which(read):
    text = "PARAMCD,AVAL,CNSR\nOS,5,0\nPFS,3,0\nOS,6,1\n"
    with pytest.raises(InputError, match=r"OS, PFS.*--endpoint"):
        read(text, "AVAL", "CNSR")
    assert read(text, "AVAL", "CNSR", endpoint="os").arguments["event"].tolist() == [1, 0]


def test_gaps_matter_only_in_the_columns_that_are_used(read):
    data = read(
        "time,event,age,other\n1,1,50,\n,1,60,x\n2,NA,60,x\n3,0,,x\n4,0,70,\n5,1,55,\n", covariates="age"
    )
    assert (
        data.understood[0]
        == "Read 6 rows and used 3. Left out: 1 with no time; 1 with no event; 1 with no age."
    )


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("time,event\n1,1\n-2,0\n", {}, "'time' is negative in row 2. Times count"),
        ("time,event\n0,1\n2,0\n", {}, "event at time 0 in row 1. Give it"),
        ("time,event,in\n1,1,0\n2,0,3\n", {"entry": "in"}, "'in' is after 'time' in row 2"),
        ("time,event\n1,1\n>24,0\n", {}, "has '>24' .row 2"),
        ("days,event\n1,1\n", {}, "no column 'time'. The columns are: days, event"),
        ("time,event\n1,1\n2,0\n3,0,7\n", {}, "2 columns, but 1 of its rows"),
        ("time,event,time\n1,1,2\n", {}, "2 different columns"),
        ("time\tevent\n1,234\t1\n20\t0\n", {}, "1,234 may be.*--decimal"),
        ("time,event,age\n1,1,50\n2,0,6O\n3,0,70\n", {"covariates": "age"}, "has '6O'"),
        ("time,event,a,b\n1,1,1,2\n2,0,2,4\n3,0,3,6\n", {"covariates": "a,b"}, "effect of b cannot be told"),
        ("time,event\n", {}, "no rows"),
        ("", {}, "empty"),
    ],
)
def test_bad_tables_get_a_message_that_names_the_cause(text, options, message, read):
    with pytest.raises(InputError, match=message):
        read(text, **options)


def test_intervals_cover_left_right_and_exact(read):
    data = read("lower,upper\n0,5\n,4\n3,\n2,2\n1,6\n", "lower", None, upper="upper")
    assert (data.time.tolist(), data.upper.tolist(), data.event.tolist()) == (
        [0, 0, 3, 2, 1],
        [5, 4, np.inf, 2, 6],
        [0, 0, 0, 1, 0],
    )


def test_covariates_take_formulas_and_reference_levels():
    import misspec

    data = read_survival(misspec.example(), "time", "status", covariates="np.log(age) + C(sex) + `ph.ecog`")
    assert data.covariates.names == ["np.log(age)", "sex[2]", "ph.ecog"]
    data = read_survival(
        misspec.example(), "time", "status", covariates=["Sex", "ph.ecog"], reference={"sex": 2}
    )
    assert data.covariates.names == ["sex[1]", "ph.ecog"]


@given(
    st.lists(st.floats(0, 1e7).map(lambda x: round(x, 2)), min_size=1, max_size=6),
    st.sampled_from([",.", ".,", " ,"]),
)
def test_grouped_digits_are_read_rightly(values, marks):
    cells = [f"{value:,.2f}".translate(str.maketrans(",.", marks)) for value in values]
    assert read_table(pd.DataFrame({"x": cells}), []).numbers("x").tolist() == values


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("trial.xpt", partial(pyreadstat.write_xport, file_format_version=5)),
        ("trial.xpt", partial(pyreadstat.write_xport, file_format_version=8)),
        ("trial.dta", pyreadstat.write_dta),
        ("trial.sav", pyreadstat.write_sav),
        ("trial.zip", lambda frame, path: frame.to_csv(path, index=False)),
    ],
)
def test_the_files_of_statistical_packages_keep_every_row(name, write, tmp_path):
    # A narrow last row that ends in blank text looks like the padding of a transport file.
    write(pd.read_csv(io.StringIO(CLEAN)).assign(note=["moved away", "", "", ""]), tmp_path / name)
    assert_clean(read_survival(tmp_path / name, "time", "event", covariates="arm"))


def test_labelled_codes_are_read_as_their_labels(tmp_path):
    frame = pd.read_csv(io.StringIO(CLEAN)).assign(arm=[7, 3, 3, 7], event=[1, 2, 1, 2])
    labels = {"arm": {7: "a", 3: "b"}, "event": {1: "Dead", 2: "Alive"}}
    pyreadstat.write_sav(frame, tmp_path / "trial.sav", variable_value_labels=labels)
    assert_clean(read_survival(tmp_path / "trial.sav", "time", "event", covariates="arm"))


def test_an_archive_of_several_tables_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        for name in ("os.csv", "pfs.csv"):
            archive.writestr(name, CLEAN)
    with pytest.raises(InputError, match=r"holds os.csv, pfs.csv"):
        read_survival(tmp_path / "all.zip", "time", "event")


@pytest.mark.parametrize("first", ["#id", "# id", "#Patient Identifier"])
def test_remarks_above_the_header_may_repeat_its_names(first, read):
    rows = [f"p{i},{line}" for i, line in enumerate(CLEAN.splitlines()[1:])]
    assert_clean(
        read(
            "\n".join(
                [
                    f"{first},time,event,arm",
                    "#STRING,NUMBER,STRING,STRING",
                    "#1,1,1,1",
                    "id,time,event,arm",
                    *rows,
                ]
            ),
            covariates="arm",
        )
    )


@pytest.mark.parametrize(
    ("marker", "missing"),
    [("[Not Available]", None), ("[Discrepancy]", None), ("lost", "Lost,999"), ("999", 999)],
)
def test_other_markers_of_a_missing_value(marker, missing, read):
    data = read(f"{CLEAN}{marker},1,a\n", missing=missing)
    assert data.understood[0] == "Read 5 rows and used 4. Left out: 1 with no time."


@pytest.mark.parametrize(
    ("subject", "column"), [("USUBJID", "PARQUAL"), ("USUBJID", "READ_BY"), ("patient_id", "endpoint")]
)
def test_a_subject_is_never_counted_twice(subject, column):
    once = pd.read_csv(io.StringIO(CLEAN)).assign(**{subject: list("pqrs")})
    twice = pd.concat([once.assign(**{column: "CENTRAL"}), once.assign(**{column: "LOCAL"}, time=1)])
    with pytest.raises(InputError, match=f"one for each {column}: CENTRAL, LOCAL. Choose which with --where"):
        read_survival(twice, "time", "event")
    assert (
        read_survival(twice, "time", "event", where={column: "central"}).time.tolist()
        == once["time"].tolist()
    )


DATES = pd.DataFrame(
    {
        "began": pd.to_datetime(["2020-01-31", "2020-03-02"]),
        "ended": pd.to_datetime(["2020-03-01", "2021-03-02"]),
        "event": [1, 0],
    }
)


@pytest.mark.parametrize(
    "form", [None, "%Y-%m-%d", "%Y%m%d", "%d%b%Y", "%d.%m.%Y", "%m/%d/%Y", "%Y-%m-%d %H:%M:%S", "%b %d, %Y"]
)
def test_two_dates_give_a_time_and_one_is_refused(form, read):
    source = (
        partial(read_survival, DATES)
        if form is None
        else partial(read, DATES.to_csv(index=False, date_format=form))
    )
    data = source("ended", "event", start="began")
    assert (data.time.tolist(), data.unit) == ([30, 365], "days")
    assert source("ended", "event", start="began", unit="years").time == pytest.approx(
        [30 / 365.25, 365 / 365.25]
    )
    with pytest.raises(InputError, match="a date alone is no length of time"):
        source("ended", "event")


def test_dates_with_two_readings_and_serial_dates_are_refused(read):
    with pytest.raises(InputError, match="day or the month first"):
        read("began,time,event\n01/02/2020,03/05/2020,1\n", start="began")
    with pytest.raises(InputError, match="a date alone"):
        read("ADT,event\n21915,1\n22000,0\n", "ADT")


@pytest.mark.parametrize(
    "text",
    [
        "age,mx\n0,0.01\n1,0.002\n5,0.125\n10,0.125\n",
        "Age;Sex;mx\n<1;Total;0,01\n1-4;Total;0,002\n5-9;Total;0,125\n10+;Total;0,125\n",
        f"age,qx\n0,{-np.expm1(-0.01)}\n1,{-np.expm1(-0.008)}\n5,{-np.expm1(-0.625)}\n10,1\n",
    ],
)
def test_a_life_table_in_any_form_gives_the_same_rates(text, tmp_path):
    (tmp_path / "table.csv").write_text(text)
    table = life_table(tmp_path / "table.csv")
    assert table.summed(table.male, np.array(12.0)) == pytest.approx(0.01 + 0.008 + 7 * 0.125)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"age": [60, 61], "qx": [9.1, 9.9]}, "not for 100 or 1,000"),
        ({"age": [60, 60], "mx": 0.01}, "Age 60 has several rows"),
        ({"age": [60, 61, 63, 64], "mx": 0.01}, "after 61 have a gap"),
        ({"age": [60, 60], "sex": [1, 2], "mx": 0.01}, "neither male nor female"),
        ({"age": [60], "lx": 9000}, "In the life table: There is no column 'mx'"),
    ],
)
def test_a_life_table_that_would_be_misread_is_refused(columns, message):
    with pytest.raises(InputError, match=message):
        life_table(pd.DataFrame(columns))
