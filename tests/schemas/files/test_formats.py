import csv
import gzip
import io
import json
import subprocess
import sys
from datetime import UTC, date, datetime

import openpyxl
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from purveyor.schemas import limits
from purveyor.schemas.errors import UserError
from purveyor.schemas.files.formats import delimited, opening
from purveyor.schemas.topics import ITEMS

DAY = datetime(2026, 3, 20, tzinfo=UTC)
EXPECTED = [
    {"sku": "007", "national_inv": 1200.5, "location": "Zürich", "as_of": DAY},
    {"sku": "8", "national_inv": -3, "location": "Malmö", "as_of": DAY},
]
CSV = "sku,national_inv,location,as_of\n007,1200.5,Zürich,2026-03-20\n8,-3,Malmö,2026-03-20\n"
RECORDS = [row | {"as_of": "2026-03-20"} for row in EXPECTED]
LINES = "\n".join(map(json.dumps, RECORDS))


def workbook(*sheets, prepare=lambda sheet: None):
    book, stream = openpyxl.Workbook(), io.BytesIO()
    book.remove(book.active)
    for number, rows in enumerate(sheets, 1):
        sheet = book.create_sheet(f"S{number}")
        for row in rows:
            sheet.append(row)
        prepare(sheet)
    book.save(stream)
    return stream.getvalue()


def parquet(frame):
    frame.write_parquet(stream := io.BytesIO())
    return stream.getvalue()


CELLS = [list(EXPECTED[0]), ["007", 1200.5, "Zürich", date(2026, 3, 20)], [8, "-3", "Malmö", "20 Mar 2026"]]
FORMS = {
    "csv": CSV,
    "tsv": CSV.replace(",", "\t"),
    "gzip": gzip.compress(CSV.encode()),
    "bom": CSV.encode("utf-8-sig"),
    "utf-16": CSV.replace("\n", "\r\n").encode("utf-16"),
    "windows": CSV.replace(",", ";").replace("1200.5", "1.200,50").replace("2026-03-20", "20.03.26").encode("cp1252"),
    "old mac": CSV.replace("\n", "\r"),
    "headers": CSV.replace("sku,national_inv", " SKU ,National Inv"),
    "padded": CSV.replace(",", " , ").replace("007", '="007"').replace("ü", "u\u0308"),
    "report": "Stock report\n\n"
    + CSV.replace("\n8", "\n,,,\n" + CSV.split()[0] + "\n8")
    + "Total,1197.5,,\n(2 rows)\n",
    "json lines": LINES,
    "json": json.dumps(RECORDS, indent=1),
    "wrapped json": json.dumps({"count": 2, "data": RECORDS}),
    "gzipped json": gzip.compress(json.dumps(RECORDS).encode()),
    "parquet": parquet(pl.DataFrame(EXPECTED)),
    "gzipped parquet": gzip.compress(parquet(pl.DataFrame(EXPECTED))),
    "nested parquet": parquet(pl.DataFrame(EXPECTED).with_columns(tags=["a"])),
    "excel": workbook([["Notes"]], [["Stock"], [], *CELLS]),
    "gzipped excel": gzip.compress(workbook(CELLS)),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_rows(read, form):
    result = read(FORMS[form])
    assert (result.rows, result.bad) == (EXPECTED, [])


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_the_encoding_shows_only_late_in_the_file(read, encoding):
    text = "sku,national_inv\n" + f"{'a' * 100},1\n" * 3000 + "crème,1\n"
    assert read(text.encode(encoding)).rows[-1]["sku"] == "crème"


def test_a_named_encoding(read):
    assert read("sku,national_inv\nŁódź,1".encode("cp1250"), encoding="cp1250").column("sku") == ["Łódź"]


def test_a_workbook_keeps_shown_zeros_and_merged_cells(read):
    def pad(sheet):
        sheet["A2"].number_format = "00000"

    rows = [["sku", "national_inv", "location"], [123, 1, "Depot"], [4, 2]]
    assert read(workbook(rows, prepare=pad)).column("sku") == ["00123", "4"]
    assert read(workbook(rows, prepare=lambda sheet: sheet.merge_cells("C2:C3"))).column("location") == ["Depot"] * 2


def test_a_workbooks_bad_row_has_its_own_number(read):
    rows = [[], [], [None, "sku", "national_inv"], [None, "a", 1], [None, "b", "x"]]
    assert read(workbook(rows)).problems == [(5, "national_inv")]


def test_one_of_several_sheets_must_be_chosen(read):
    content = workbook(CELLS, CELLS[:2])
    with pytest.raises(UserError, match="--sheet"):
        read(content)
    assert read(content, sheet="S2").rows == EXPECTED[:1]


def test_broken_lines_are_reported_where_they_stand(read):
    result = read('sku,national_inv\n"a\nb",1\nc,1,200\nd\n"e"x,1\nf,x\ng,2\n"h,3\ni,4\n')
    assert result.column("sku") == ["a\nb", "g"]
    assert result.problems == [(4, ""), (5, ""), (6, ""), (7, "national_inv"), (9, "")]
    assert "i,4" in result.bad[-1].content
    deep = '{"sku": "d", "national_inv": 1, "x": ' + "[" * 40 + "]" * 40 + "}"
    result = read(f'{LINES}\n{{"sku"\n\n[1]\n{deep}\n')
    assert (len(result.rows), result.problems) == (2, [(3, ""), (5, ""), (6, "")])


def test_a_firm_named_total_and_a_lone_name_are_rows(read):
    assert read("item_id,name\nTotal,Engine oil\nBig bolt,\n", ITEMS).column("item_id") == ["Total", "Big bolt"]


@pytest.mark.parametrize("content", ["sku,national_inv", "[]", parquet(pl.DataFrame(EXPECTED).clear())])
def test_no_rows(read, content):
    assert (read(content).rows, read(content).bad) == ([], [])


def far_cell(sheet):
    sheet["XFD1048576"] = 1


REFUSED = {
    "empty": "",
    "cut short": gzip.compress(CSV.encode())[:-12],
    "workbook": b"PK\x03\x04 and no more",
    "Parquet": b"PAR1 and no more",
    "not valid JSON": '[{"sku": 1,]',
    "nested deeper": '[{"a":' + "[" * 1_000_000,
    "line 2 is longer": "sku,national_inv\n" + "x" * 2 * limits.MESSAGE_BYTES,
    "several columns": "SKU ,Sku,national_inv\n2,3,4",
    "reaches to the cell": workbook(CELLS, prepare=far_cell),
}


@pytest.mark.parametrize("reason", REFUSED)
def test_refusals_name_the_file_and_the_cause(read, reason):
    with pytest.raises(UserError, match=f"sample: .*{reason}"):
        read(REFUSED[reason])


def test_the_limit_on_unpacked_size(read, monkeypatch):
    monkeypatch.setattr(limits, "UNPACKED_FILE_BYTES", 10_000)
    with pytest.raises(UserError, match="more than the limit"):
        read(gzip.compress(CSV.encode() + b"\n" * 20_000))


@settings(max_examples=60, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(
    rows=st.lists(st.tuples(st.text('ab ,"\n', max_size=4), st.text("ab", max_size=2)), max_size=12),
    stray=st.text('a,"\n\r ', max_size=6),
    quoting=st.sampled_from([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]),
)
def test_block_size_and_splitter_make_no_difference(read, rows, stray, quoting):
    csv.writer(text := io.StringIO(), quoting=quoting).writerows([("item_id", "name"), *rows])
    content = text.getvalue() + stray
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(opening, "SHEET_CHARACTERS", 8)
        in_small_blocks = read(content, ITEMS)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(delimited, "_PLAIN_WIDTH", 0)
        by_csv_module = read(content, ITEMS)
    assert (in_small_blocks.rows, in_small_blocks.problems) == (by_csv_module.rows, by_csv_module.problems)


UNDER_A_CAP = """
import resource, sys
from pathlib import Path
from purveyor.schemas.errors import UserError
from purveyor.schemas.files import read_tables
from purveyor.schemas.topics import ITEMS

resource.setrlimit(resource.RLIMIT_DATA, (1_500_000_000,) * 2)
for file in sys.argv[1:]:
    try:
        read_tables([Path(file)], [ITEMS])
    except UserError as error:
        print(error)
print(next(line for line in open("/proc/self/status") if line.startswith("VmHWM")).split()[1])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="memory is capped and read as on Linux")
def test_small_parquet_files_that_unpack_to_gigabytes_are_refused_in_little_memory(tmp_path):
    def repeated(text, times):
        return pa.DictionaryArray.from_arrays(pa.repeat(pa.scalar(0, pa.int8()), times), [text])

    columns = {
        "text": repeated("x" * 99_000, 20_000),
        "nested": pa.ListArray.from_arrays([0, 20_000], repeated("x" * 99_000, 20_000)),
        "elements": pa.ListArray.from_arrays([0, 8_000_000], pa.nulls(8_000_000, pa.int8())),
    }
    for name, column in columns.items():
        table = pa.table({"item_id": pa.repeat("a", len(column)), "name": column})
        pq.write_table(table, tmp_path / name, compression="zstd", store_schema=False, write_statistics=False)
        assert (tmp_path / name).stat().st_size < 2000
    command = [sys.executable, "-c", UNDER_A_CAP, *(tmp_path / name for name in columns)]
    *refusals, peak_kb = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    assert ["times its size" in refusal for refusal in refusals] == [True] * len(columns)
    assert int(peak_kb) < 300_000


@pytest.mark.parametrize("encoding", ["PLAIN", "DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"])
def test_parquet_texts_in_any_encoding(read, encoding):
    table = pa.table({"item_id": ["a", "b"], "name": ["Ant", None], "tags": [[{"tag": "x"}], None]})
    pq.write_table(table, stream := io.BytesIO(), use_dictionary=False, column_encoding={"item_id": encoding})
    result = read(stream.getvalue(), ITEMS)
    assert (result.rows, result.problems) == ([{"item_id": "a", "name": "Ant"}], [(2, "name")])
