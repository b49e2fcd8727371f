from datetime import UTC, datetime

import polars as pl
import pytest

from purveyor.schemas.errors import UserError
from purveyor.schemas.files.conversion.notation import Notation
from purveyor.schemas.files.formats import opening
from purveyor.schemas.mapping import Mapping


def numbers(read, *cells, **mapping):
    return read("sku;national_inv\n" + "".join(f"a;{cell}\n" for cell in cells), repeats="separate", **mapping)


def times(read, *cells, **mapping):
    result = read(
        "sku;national_inv;as_of\n" + "".join(f"a;1;{cell}\n" for cell in cells), repeats="separate", **mapping
    )
    return [row["as_of"].strftime("%Y-%m-%d %H:%M") for row in result.rows]


@pytest.mark.parametrize(
    ("text", "number"),
    {
        "1,234.50": 1234.5,
        "1.234,50": 1234.5,
        "1\u202f234,50": 1234.5,
        "1'234.5": 1234.5,
        "70,00,00,000": 7e8,
        "1.234.567": 1234567,
        "0.920": 0.92,
        "$1,199.00": 1199,
        "12,5 €": 12.5,
        "(12)": -12,
        "12-": -12,
        "\u221212": -12,
        "92%": 0.92,
        "1.5E+03": 1500,
    }.items(),
)
def test_numbers(read, text, number):
    assert numbers(read, text).column("national_inv") == [number]


def test_what_is_no_number_is_a_bad_row(read):
    cells = ["12 pcs", "1,2,3", "1 2", "inf", "1e99", "2026-03-01", "#DIV/0!", "n/a", "$", "."]
    result = numbers(read, *cells)
    assert (result.rows, len(result.bad)) == ([], len(cells))


@pytest.mark.parametrize("text", ["1.234", "1,234"])
def test_an_ambiguous_number_is_settled_or_refused(read, text):
    with pytest.raises(UserError, match=rf"row 2: national_inv: '{text}'.*--decimal"):
        numbers(read, text)
    mark, other = text[1], ".,".replace(text[1], "")
    assert numbers(read, text, decimal=mark).column("national_inv") == [1.234]
    assert numbers(read, text, f"2{other}5").column("national_inv") == [1234, 2.5]
    assert numbers(read, f"2{other}5", decimal=mark).problems == [(2, "national_inv")]


def test_typed_numbers_and_constants_ignore_the_decimal_mark(read):
    content = '{"sku": 1, "national_inv": 1.234}\n{"sku": 2, "national_inv": "1.234"}'
    result = read(content, decimal=",", constants={"min_bank": 1.125})
    assert (result.column("national_inv"), result.column("min_bank")) == ([1.234, 1234], [1.125] * 2)


@pytest.mark.parametrize(
    "text",
    [
        "2026-03-20T17:00:00+01:00",
        "2026-03-20 16:00:00 UTC",
        "2026/3/20 16:00",
        "20/03/2026 16:00",
        "3/20/26 4:00 PM",
        "20-Mar-2026 04:00 PM",
        "March 20, 2026, 4:00pm",
        "Fri, 20 Mar 2026 11:00:00 -0500",
        "20260320160000",
        "46101.6666667",
        "1774022400",
        "1774022400000",
        "1774022400000000",
    ],
)
def test_times(read, text):
    assert times(read, text) == ["2026-03-20 16:00"]


def test_what_is_no_date_is_a_bad_row(read):
    assert (
        times(read, "soon", "20 March", "2026", "31/02/2026", "2026/20/03", "1900-01-01", "1 May 2026 9:00 IST") == []
    )


def test_an_ambiguous_date_is_settled_or_refused(read):
    with pytest.raises(UserError, match=r"row 2: as_of: '03/04/2026'.*--date-order"):
        times(read, "03/04/2026")
    with pytest.raises(UserError, match="--date-order"):
        times(read, "03/04/2026", "13/04/2026", "04/13/2026")
    assert times(read, "03/04/2026", date_order="mdy") == ["2026-03-04 00:00"]
    assert times(read, "03/04/2026", "13/04/2026")[0] == "2026-04-03 00:00"
    assert times(read, "2026|79", date_format="%Y|%j") == ["2026-03-20 00:00"]


def test_the_value_that_settles_may_come_much_later(read, monkeypatch):
    monkeypatch.setattr(opening, "SHEET_CHARACTERS", 800)
    assert times(read, *["03/04/2026"] * 40, "04/13/2026") == ["2026-03-04 00:00"] * 40 + ["2026-04-13 00:00"]


def test_a_zone_applies_to_times_without_one(read):
    result = read("sku,national_inv,as_of\na,1,2026-07-01 12:00\nb,1,2026-07-01T12:00Z", timezone="Europe/Rome")
    assert result.column("as_of") == [datetime(2026, 7, 1, hour, tzinfo=UTC) for hour in (10, 12)]


def test_a_decimal_comma_in_a_later_column_holds_for_the_earlier_ones(read):
    (row,) = read('sku,national_inv,lead_time,sales_1_month\nA,1.250,"2,5",1.250\n').rows
    assert (row["national_inv"], row["lead_time"], row["sales_1_month"]) == (1250, 2.5, 1250)


def test_a_decimal_comma_after_rows_have_been_passed_on_stops_the_reading(read, monkeypatch):
    monkeypatch.setattr(opening, "SHEET_CHARACTERS", 800)
    with pytest.raises(UserError, match=r"later rows have decimal commas, so '1\.250'.*--decimal"):
        read("sku,national_inv\na,1.250\n" + "a,7\n" * 400 + 'a,"2,5"\n')


@pytest.mark.parametrize("zone", ["UTC", "Europe/Rome"])
def test_times_are_the_same_by_the_column_as_one_by_one(zone):
    days = ["2026-03-29", "2026-10-25", "25/10/2026", "15-Oct-2015", "Oct 5, 2015", "2026-02-30", "03/04/2026", "1.2.3"]
    clocks = ["2:30", "02:30:15", "23:59:59.25", "12:05 AM", "4:00pm", "24:00"]
    texts = [
        f"{day}{gap}{clock}{end}" for day in days for gap in "T " for clock in clocks for end in ("", "Z", " -0430")
    ]
    notation = Notation(Mapping(timezone=zone), learn=False)
    quick = dict(zip(texts, notation.clock_times(pl.Series(texts)), strict=True))
    read = {text: time for text, time in quick.items() if time}
    assert len(read) > len(texts) / 3
    assert read == {text: notation.time(text).astimezone(UTC) for text in read}
