"""The files and the terminal summary that a command leaves behind."""

import importlib.metadata
import json
import platform
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import pandas as pd

import patching_jax
from patching_jax.storage import atomic

_LATEX = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"±": r"$\pm$", "<": "$<$", ">": "$>$", "|": "$|$", "[": "{[}", "*": "{*}"}
)


def versions() -> dict[str, str]:
    """The software that decides the last digits of a result."""
    packages = ("jax", "flax", "optax", "numpy")
    return {
        "patching-jax": patching_jax.__version__,
        "python": platform.python_version(),
        **{name: importlib.metadata.version(name) for name in packages},
        "device": jax.local_devices()[0].device_kind,
    }


def write_results(
    out: Path,
    tables: Mapping[str, pd.DataFrame],
    config: Mapping[str, Any],
    report: str,
    typeset: Mapping[str, tuple[Sequence[str], Sequence[Sequence[str]]]] | None = None,
) -> None:
    """Writes `NAME.csv` for each table, `config.json` and `report.html`, each atomically.

    Each header and rows in `typeset` becomes `NAME.tex`.
    """
    files = {f"{name}.csv": to_csv(table) for name, table in tables.items()}
    files |= {f"{name}.tex": latex_table(*cells) for name, cells in (typeset or {}).items()}
    files["config.json"] = json.dumps({**config, "versions": versions()}, indent=2) + "\n"
    files["report.html"] = report
    for name, content in files.items():
        atomic.write(out / name, content)


def to_csv(table: pd.DataFrame) -> str:
    """`table` as CSV, with floats rounded to four decimals."""
    return table.round(4).to_csv(index=False, lineterminator="\n")


def text_table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> str:
    """A table for a terminal, whose cells are shown with `format`."""
    lines = [[format(cell) for cell in row] for row in [header, *rows]]
    first, *rest = (max(map(len, column)) for column in zip(*lines, strict=True))
    return "\n".join(
        "  ".join([line[0].ljust(first), *map(str.rjust, line[1:], rest)]) for line in lines
    )


def latex_table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> str:
    """The same as a `tabular`, for the package booktabs."""
    first, *rest = (
        " & ".join(format(cell).translate(_LATEX) for cell in row) + r" \\"
        for row in [header, *rows]
    )
    begin = rf"\begin{{tabular}}{{l{'r' * (len(header) - 1)}}}"
    return "\n".join(
        [begin, r"\toprule", first, r"\midrule", *rest, r"\bottomrule", "\\end{tabular}\n"]
    )
