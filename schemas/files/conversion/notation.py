"""Numbers and dates as people write them. What could mean two things is settled by the rest of the file, or refused."""

import re
from dataclasses import dataclass, field
from datetime import UTC, datetime, time, timedelta, tzinfo
from functools import lru_cache
from zoneinfo import ZoneInfo

import polars as pl

from purveyor.schemas import limits
from purveyor.schemas.files.sheets import STRUCTURED
from purveyor.schemas.mapping import Mapping
from purveyor.schemas.tables import TIME

_CURRENCY = r"\s*([A-Z]{0,2}\p{Sc}|USD|EUR|GBP|INR|CHF|CAD|AUD|JPY|CNY|Rs\.?)\s*"
_WITH_POINT = r"^[+-]?(\d*|[1-9]\d{0,2}(,\d{2,3})*,\d{3})(\.\d*)?([eE][+-]?\d+)?$"
_WITH_COMMA = r"^[+-]?(\d*|[1-9]\d{0,2}(\.\d{3})+)(,\d*)?([eE][+-]?\d+)?$"
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_THREE_NUMBERS = re.compile(r"(?<![\d:])(\d\d?)([-/.]) ?(\d\d?)\2 ?(\d{4}|\d\d)(?![\d:])")
_CLOCK_AT_END = re.compile(r"(.+?),? (\d\d?):(\d\d)(?::(\d\d))? ?([ap]m)?", re.IGNORECASE)
_DAY_AND_CLOCK = (
    r"^(?<day>[0-9A-Za-z]{1,9}[-/. ][0-9A-Za-z]{1,9},?[-/. ][0-9]{1,4})"
    r"(?:T|,? )(?<hour>[01]?[0-9]|2[0-3]):(?<minute>[0-5][0-9])"
    r"(?::(?<second>[0-5][0-9])(?:\.(?<fraction>[0-9]{1,6}))?)?(?: ?(?<half>[apAP])[mM]$)?"
    r"(?:(?<utc>Z)| ?(?<sign>[-+])(?<offset>0[0-9]|1[0-4]):?(?<offset_minutes>[0-5][0-9]))?$"
)
_EXCEL_EPOCH, _UNIX_EPOCH = datetime(1899, 12, 30), datetime(1970, 1, 1, tzinfo=UTC)  # noqa: DTZ001
_EXCEL_1980 = 29_221


class Ambiguous(ValueError):
    """A value with two readings. The text names the setting that decides."""


def two_ways(number: str) -> Ambiguous:
    return Ambiguous(f"{number!r} can be read two ways. Give the decimal mark: --decimal . or --decimal ,")


@dataclass
class Notation:
    """One file's ways. Messages on a topic do not `learn`, since one's reading must not depend on its batch."""

    mapping: Mapping
    learn: bool = True
    counts_are_local: bool = False  # whether a time that is counted from 1970 is a clock's reading, in no zone
    marks: set[str] = field(default_factory=set)  # the decimal marks and date orders that values have shown
    orders: set[str] = field(default_factory=set)
    assumed: str | None = None  # a value like 1.250 that was taken for a fraction before any mark had shown

    def plain_numbers(self, cells: pl.Series) -> pl.Series | None:
        """The floats of a column that needs no closer look, as most do not."""
        points = self.mapping.decimal == "." or (not self.mapping.decimal and self.marks == {"."})
        numbers = cells.cast(pl.Float64 if points or cells.dtype.is_float() else pl.Int64, strict=False)
        if numbers.null_count() > cells.null_count():
            return None
        return numbers.cast(pl.Float64).fill_nan(None)

    def numbers(self, texts: pl.Series, point: bool) -> tuple[pl.Series, dict[str, ValueError]]:
        """Floats, and the reason for each text that gave none."""
        distinct = texts.drop_nulls().unique()
        by_point, by_comma = _both_readings(distinct)
        if self.learn:
            self.marks |= {"."} if (by_point.is_not_null() & by_comma.is_null()).any() else set()
            self.marks |= {","} if (by_comma.is_not_null() & by_point.is_null()).any() else set()
        if self.mapping.decimal:
            numbers = by_point if self.mapping.decimal == "." else by_comma
            unsettled = pl.repeat(False, len(distinct), eager=True)
        else:
            first, second = (by_comma, by_point) if self.marks == {","} else (by_point, by_comma)
            numbers = first.fill_null(second)
            unsettled = (by_point != by_comma).fill_null(False) & (len(self.marks) != 1)
            if point and not self.marks:
                with_comma = distinct.str.contains(",", literal=True)
                self.assumed = self.assumed or next(iter(distinct.filter(unsettled & ~with_comma)), None)
                unsettled &= with_comma
        errors = {
            text: ValueError(f"{text[:60].lstrip(STRUCTURED)!r} is not a number")
            for text in distinct.filter(numbers.is_null())
        }
        for text in distinct.filter(unsettled):
            errors[text] = two_ways(text)
        return texts.replace_strict(distinct, numbers, default=None, return_dtype=pl.Float64), errors

    def study_dates(self, texts: list[str]) -> None:
        for found in filter(None, map(_THREE_NUMBERS.search, texts) if self.learn else ()):
            if len(orders := _possible_orders(found)) == 1:
                self.orders |= orders

    def clock_times(self, texts: pl.Series) -> pl.Series:
        """Those that are a day and a usual clock time, with each day read once. The rest are left for `time`."""
        if self.mapping.date_format:
            return pl.Series(dtype=TIME).clear(len(texts))
        distinct = texts.drop_nulls().unique()
        parts = distinct.str.extract_groups(_DAY_AND_CLOCK).struct.unnest()
        written = parts["day"].drop_nulls().unique()
        self.study_dates(written.filter(~written.str.contains(r"^\d{4}-")).to_list())
        midnights = pl.Series([self._midnight(day) for day in written], dtype=pl.Datetime("us"))
        hour, minute, second, offset = (pl.col(name).cast(pl.Int64) for name in ("hour", "minute", "second", "offset"))
        hours = (
            pl.when(pl.col("half").is_null()).then(hour).otherwise(hour % 12 + 12 * pl.col("half").is_in(["p", "P"]))
        )
        micros = pl.col("fraction").str.pad_end(6, "0").cast(pl.Int64).fill_null(0)
        local = pl.col("day").replace_strict(written, midnights, default=None, return_dtype=midnights.dtype)
        local += pl.duration(hours=hours, minutes=minute, seconds=second.fill_null(0), microseconds=micros)
        ahead = pl.duration(hours=offset.fill_null(0), minutes=pl.col("offset_minutes").cast(pl.Int64).fill_null(0))
        in_utc = pl.when(pl.col("sign") == "-").then(local + ahead).otherwise(local - ahead).dt.replace_time_zone("UTC")
        # Where the clocks change, `time` decides.
        zoned = local.dt.replace_time_zone(self.mapping.timezone, ambiguous="null", non_existent="null")
        times = pl.when(pl.coalesce("sign", "utc").is_null()).then(zoned.dt.convert_time_zone("UTC")).otherwise(in_utc)
        return texts.replace_strict(distinct, parts.select(times).to_series(), default=None, return_dtype=TIME)

    def _midnight(self, day: str) -> datetime | None:
        try:
            read = self._naive_or_zoned(day)
        except (ValueError, OverflowError):
            return None
        # Polars knows summer time until 2099.
        return read if limits.YEARS[0] < read.year < 2099 and not read.tzinfo and read.time() == time() else None

    def time(self, text: str) -> datetime:
        try:
            read = self._naive_or_zoned(text.strip())
        except Ambiguous:
            raise
        except (ValueError, OverflowError):
            raise ValueError(f"{text[:60]!r} is not a date. Write it like 2026-03-31, or give --date-format") from None
        zone = UTC if self.mapping.timezone == "UTC" else ZoneInfo(self.mapping.timezone)
        return read if read.tzinfo else read.replace(tzinfo=zone)

    def _naive_or_zoned(self, text: str) -> datetime:
        # A workbook's date cells come as ISO 8601, whatever the format of its text cells.
        if _ISO_DATE.match(text) and "%Y-%d" not in (self.mapping.date_format or ""):
            try:
                return datetime.fromisoformat(text)
            except ValueError:
                pass
        if self.mapping.date_format:
            return datetime.strptime(text, self.mapping.date_format)  # noqa: DTZ007
        if text.replace(".", "", 1).isdecimal() and not re.fullmatch(r"\d\d?\.\d{4}", text):
            return _counted(text).replace(tzinfo=None) if self.counts_are_local else _counted(text)
        found = _THREE_NUMBERS.search(text)
        if found:
            parts = dict(zip(self._order(found), found.group(1, 3, 4), strict=True))
            year = parts["y"] if len(parts["y"]) == 4 else ("19" if parts["y"] >= "80" else "20") + parts["y"]
            text = f"{text[: found.start()]}{year}-{parts['m']}-{parts['d']}{text[found.end() :]}"
        return _spelled(text)

    def _order(self, found: re.Match[str]) -> str:
        if self.mapping.date_order:
            return self.mapping.date_order
        orders = _possible_orders(found)
        if len(orders) > 1 and len(self.orders) == 1:
            orders = orders & self.orders or orders
        if len(orders) > 1 and (found[1].zfill(2) != found[3].zfill(2) or "ymd" in orders):
            choices = " or ".join(f"--date-order {order}" for order in sorted(orders))
            raise Ambiguous(f"{found[0]!r} can be read two ways. Give the order of day and month: {choices}")
        return min(orders, default="dmy")


def _both_readings(texts: pl.Series) -> tuple[pl.Series, pl.Series]:
    bare = (
        texts.str.normalize("NFKC")
        .str.replace_all(_CURRENCY, "")
        .str.strip_chars()
        .str.replace("^[\u2212\u2013]", "-")
        .str.replace(r"^\((.+)\)$|^(.+)-$", "-$1$2")
        .str.replace_all("[ '\u2019](\\d{3})", "$1")
    )
    divisor = bare.str.ends_with("%").cast(pl.Float64) * 99 + 1
    bare = bare.str.replace(r" ?%$", "")
    by_point = bare.str.extract(f"({_WITH_POINT})").str.replace_all(",", "", literal=True)
    by_comma = bare.str.extract(f"({_WITH_COMMA})").str.replace_all(".", "", literal=True).str.replace(",", ".")
    # Only programs write a point before an exponent, so it says nothing of the file's own mark.
    by_comma = by_point.zip_with(bare.str.contains(r"\.\d+[eE]"), by_comma)
    return by_point.cast(pl.Float64, strict=False) / divisor, by_comma.cast(pl.Float64, strict=False) / divisor


def _possible_orders(found: re.Match[str]) -> set[str]:
    first, mark, second, third = int(found[1]), found[2], int(found[3]), found[4]
    possible = {
        "dmy": first <= 31 and second <= 12,
        "mdy": first <= 12 and second <= 31 and (mark != "." or second > 12),  # dotted dates begin with the day
        "ymd": len(third) == 2 and mark == "-" and second <= 12 and int(third) <= 31,
    }
    return {order for order, fits in possible.items() if fits}


def _counted(digits: str) -> datetime:
    """A date that is all digits. Each way of writing one has its own length or range."""
    length = len(digits.partition(".")[0])
    if formats := {6: "%Y%m", 8: "%Y%m%d", 14: "%Y%m%d%H%M%S"}.get(length):
        return datetime.strptime(digits, formats)  # noqa: DTZ007
    if length == 5 and float(digits) >= _EXCEL_1980:
        return _EXCEL_EPOCH + timedelta(seconds=round(float(digits) * 86_400))
    # Since 1970, as Debezium and most programs count: days, seconds, and then thousandths of the unit before.
    seconds = {5: 86_400, 9: 1, 10: 1, 13: 1e-3, 16: 1e-6, 19: 1e-9}.get(length)
    if seconds is None:
        raise ValueError(digits)
    return _UNIX_EPOCH + timedelta(seconds=float(digits) * seconds)


def _spelled(text: str) -> datetime:
    # dateutil is slow, and a file has far fewer days than times.
    found = _CLOCK_AT_END.fullmatch(text)
    if not found:
        return _parsed(text)
    day, hour, minute, second, half = found.groups()
    hours = int(hour) % 12 + 12 * (half.lower() == "pm") if half else int(hour)
    return datetime.combine(_parsed(day), time(hours, int(minute), int(second or 0)))


@lru_cache(maxsize=20_000)
def _parsed(text: str) -> datetime:
    from dateutil import parser, tz

    def zone(name: str | None, offset: int | None) -> tzinfo | None:
        if name and offset is None:
            raise ValueError(name)  # IST or CST may be any of several
        return None if offset is None else tz.tzoffset(name, offset)

    if len(text) > 60:
        raise ValueError(text)
    # What the text leaves out comes from the default, so two defaults show whether it has a year and a month.
    one, other = (parser.parse(text, default=datetime(4 * n, n, 1), tzinfos=zone) for n in (1, 3))  # noqa: DTZ001
    numbers = [int(number) for number in re.findall(r"\d+", text)]
    swapped = re.match(r"\d{4}[-/.]\d", text) and numbers[1] != one.month
    if one != other or swapped:
        raise ValueError(text)
    return one
