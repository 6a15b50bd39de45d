"""The times of rows: numbers in any unit, or dates."""

import datetime
import numbers
import re
import warnings
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from patching_jax.core.errors import InputError

LARGEST = 1e100

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_PART = rf"(\d{{1,4}}|(?:{'|'.join(_MONTHS)})[a-z]{{0,6}})(?:st|nd|rd|th)?"
_DATE = re.compile(
    rf"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?{_PART}[-/., ]+{_PART}[-/., ]+(\d{{1,4}})"
    r"(?:(?:[, ]+(?:at )?|T)(\d\d?(?::| ?[ap]m).*))?",
    re.IGNORECASE,
)


class Times(NamedTuple):
    """Times `[n]` as float64, and whether they are dates, in seconds since 1970 UTC."""

    values: np.ndarray
    dated: bool

    def take(self, rows: np.ndarray | slice) -> "Times":
        """The times of `rows`."""
        return Times(self.values[rows], self.dated)


def check_times(time: Any, rows: int, dated: bool | None = None) -> Times:
    """One time for all of `rows` rows, or one for each. Earlier times may have been `dated`."""
    times = time if isinstance(time, Times) else _as_times(time)
    if times.values.shape not in ((), (rows,)):
        raise InputError(f"x has {rows} rows, but time has the shape {list(times.values.shape)}.")
    if rows and dated not in (None, times.dated):
        kind = "dates" if dated else "numbers"
        raise InputError(f"The earlier times were {kind}, so this time must be one too.")
    return times._replace(values=np.broadcast_to(times.values, rows))


def is_date(text: str) -> bool:
    """Whether `text` has the form of a date."""
    return bool(_DATE.fullmatch(text))


def parse_dates(texts: np.ndarray) -> np.ndarray:
    """Dates `[n]` as seconds, NaN where they are none: ISO 8601, or all in one order of parts."""
    texts = np.where(np.isin(texts, ["now", "today"]), "", texts)  # pandas would read its clock.
    if not np.isnan(iso := _seconds(texts, "ISO8601")).any():
        return iso
    with warnings.catch_warnings(action="ignore"):  # pandas warns of every guess.
        if not is_date(first := str(texts[0])):  # Such as "Mar 2024".
            return _seconds(texts, guess_datetime_format(first) or "ISO8601")
        parts = pd.Series(texts, dtype=object).str.extract(_DATE.pattern.join("^$"), re.IGNORECASE)
        clock = _seconds("1970-01-01 " + parts[3].fillna("00:00"), "mixed")
    readings = {order: _days(parts, *order) + clock for order in ((2, 1, 0), (2, 0, 1), (0, 1, 2))}
    best, *others = sorted(readings.values(), key=lambda seconds: np.isnan(seconds).sum())
    for other in others:
        # A year of two digits comes last, unless the dates would lie closer with it first.
        unlikely = other is readings[0, 1, 2] and np.ptp(other) >= np.ptp(best)
        if not (np.isnan(other).any() or unlikely or (other == best).all()):
            rival = "year" if other is readings[0, 1, 2] else "month"
            raise InputError(
                f"In times such as {first!r}, either the day or the {rival} may come first. "
                "Write them as year-month-day, with four digits for the year."
            )
    return best


def _days(parts: pd.DataFrame, year: int, month: int, day: int) -> np.ndarray:
    """The seconds `[n]` at which days start, given the column of `parts` that holds each part."""
    named = {name: str(number) for number, name in enumerate(_MONTHS, 1)}
    rest = "-" + parts[month].str[:3].str.lower().replace(named) + "-" + parts[day]
    long, short = (_seconds(parts[year] + rest, f"{code}-%m-%d") for code in ("%Y", "%y"))
    return np.where(parts[year].str.len() == 4, long, short)


def _seconds(dates: Any, spelling: str | None = None) -> np.ndarray:
    """Since 1970 UTC, and NaN for what is no date in that `spelling`."""
    found = pd.to_datetime(np.asarray(dates), format=spelling, utc=True, errors="coerce")
    return (found - pd.Timestamp(0, unit="s", tz="UTC")).total_seconds().to_numpy()


def _as_times(time: Any) -> Times:
    try:
        values = np.asarray(time)
    except ValueError as error:
        raise InputError(f"time must be one time, or one for each row ({error}).") from error
    flat = values.ravel()

    def all_are(kinds: str, types: Any) -> bool:
        held = values.dtype == object and all(isinstance(value, types) for value in flat)
        return held or values.dtype.kind in kinds

    dated = bool(flat.size) and not all_are("iuf", numbers.Real)
    try:
        if not dated:
            seconds = flat.astype(float)
        elif all_are("M", datetime.date | np.datetime64):
            seconds = _seconds(flat)
        else:
            seconds = parse_dates(flat.astype(str))
    except (OverflowError, pd.errors.OutOfBoundsDatetime):
        seconds = np.full(flat.shape, np.nan)
    for row in np.flatnonzero(~(np.abs(seconds) < LARGEST))[:1]:
        where = f" (row {row})" * bool(values.ndim)
        raise InputError(
            f"A time must be a finite number or a date, not {str(flat[row])!r:.80}{where}."
        )
    return Times(seconds.reshape(values.shape), dated)


def length(given: Any) -> float:
    """The seconds in a length of time such as `"7d"`, or NaN if it is none."""
    # pandas would take a bare number for nanoseconds.
    if not isinstance(given, str | datetime.timedelta | np.timedelta64) or str(given).isdigit():
        return np.nan
    with warnings.catch_warnings(action="ignore"):  # It prefers 7D to 7d.
        return pd.to_timedelta(given, errors="coerce").total_seconds()
