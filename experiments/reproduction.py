"""Fill in the tables of docs/reproduction.md and docs/results.md from the files in results/.

Each folder of results/patching/ holds the results.csv and config.json of one run of a study, and is
named STUDY or STUDY-ANYTHING. Runs of one study on the same data and scale are pooled.
"""

import functools
import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from absl import flags

from experiments import claims, comparison, harness, headlines, initialisation, patch_kinds
from experiments.claims import Verdict
from patching_jax.cli import command
from patching_jax.core.errors import InputError
from patching_jax.report import printed, study, tables
from patching_jax.storage import atomic

ROOT = Path(__file__).resolve().parents[1]
PAGES = ROOT / "docs" / "reproduction.md", ROOT / "docs" / "results.md"
_GENERATED = re.compile(r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)", re.S)


class Run(NamedTuple):
    """One kept run of a study."""

    name: str
    results: pd.DataFrame
    config: dict

    @property
    def study(self) -> str:
        return self.name.partition("-")[0]

    @property
    def full_size(self) -> bool:
        scaled = any("scaled" in title for title in self.config["data"].values())
        return not scaled and self.config["scale"]["epochs"] is None

    @property
    def data(self) -> str:
        """What was streamed, and whether the bases were trained for less than the paper's time."""
        titles = "; ".join(title.partition(", with")[0] for title in self.config["data"].values())
        epochs = self.config["scale"]["epochs"]
        return f"{titles}, {epochs} epochs" if epochs else titles


@functools.cache
def runs() -> list[Run]:
    """Every kept run."""
    found = []
    for folder in sorted((ROOT / "results" / "patching").iterdir()):
        results = pd.read_csv(folder / "results.csv", dtype={"initial_classes": str})
        recoveries = results.filter(like="recovery").replace(tables.NEVER, np.inf).astype(float)
        results = results.assign(**recoveries, init=results.method.map(initialisation.FREEZING))
        config = json.loads((folder / "config.json").read_text())
        shared = config["scale"]["base_seed"]
        results["base_seed"] = results.seed if shared is None else shared
        found.append(Run(folder.name, results, config))
    return found


def pooled(kept: Iterable[Run], name: str) -> list[Run]:
    """The runs of the study `name`, joined where their `data` is the same; full size first."""
    groups: dict[str, list[Run]] = {}
    for run in kept:
        if run.study == name:
            groups.setdefault(run.data, []).append(run)
    joined = []
    for group in groups.values():
        streams = pd.concat(run.results[study.STREAM].drop_duplicates() for run in group)
        if streams.duplicated().any():
            names = ", ".join(run.name for run in group)
            raise InputError(f"Two of {names} hold the same stream, which would count twice.")
        results = pd.concat((run.results for run in group), ignore_index=True)
        joined.append(group[0]._replace(results=results))
    return sorted(joined, key=lambda run: (not run.full_size, "NIST stand-in" in run.data))


class Measured(NamedTuple):
    """What the `results` of one `recipe` on some `data` say of a claim, and whether they decide."""

    data: str
    recipe: str
    decides: bool
    results: pd.DataFrame
    finding: claims.Finding


@functools.cache
def _measured(claim: claims.Claim) -> list[Measured]:
    found = []
    for run in pooled(runs(), claim.study):
        for recipe, results in run.results.groupby("recipe", sort=False):
            results = claims.with_base_accuracy(results)
            if (run.full_size or not claim.needs_full_size) and (finding := claim.measure(results)):
                decides = run.full_size and recipe == "paper"
                found.append(Measured(run.data, str(recipe), decides, results, finding))
    return found


def _decided(claim: claims.Claim) -> Measured:
    not_run = Measured("", "", True, pd.DataFrame(), claims.Finding("", Verdict.NOT_RUN))
    return next((one for one in _measured(claim) if one.decides), not_run)


def _paper_figure(claim: claims.Claim, ours: pd.DataFrame) -> str:
    """The claim's figure; from a printed table, over the streams and bases in `ours`, if any."""
    if claim.paper not in printed.NAMES:
        return claim.paper
    paper = claims.with_base_accuracy(printed.table(claim.paper)).query("dataset == 'mnist'")
    if keys := [key for key in claims.STREAM if key in paper and key in ours]:
        paper = paper.merge(ours[keys].drop_duplicates())
    finding = claim.measure(paper)
    return finding.figure.partition(" ±")[0] if finding else "not printed"


def _full_size(name: str) -> pd.DataFrame:
    return next(run.results for run in pooled(runs(), name) if run.full_size)


def verdicts() -> pd.DataFrame:
    """A row for each claim, with its verdict from full MNIST under the `paper` recipe."""
    rows = []
    for claim in claims.CLAIMS:
        *_, results, (figure, verdict, units, won) = _decided(claim)
        said = verdict.value + f", {claim.note}" * bool(claim.note)
        rows.append([*claim[1:3], _paper_figure(claim, results), figure, units, won, said])
    columns = ["where", "claim", "paper", "ours", "units", "streams won", "verdict"]
    return pd.DataFrame(rows, columns=columns)


def count() -> pd.DataFrame:
    """How many claims have each verdict."""
    findings = [_decided(claim).finding for claim in claims.CLAIMS]
    counts = {one.value.strip("*"): sum(f.verdict == one for f in findings) for one in Verdict}
    alone = sum(f.verdict == Verdict.HOLDS and f.won.endswith(" of 1") for f in findings)
    holds = f"{counts['holds']}, {alone} of them on one stream"
    return pd.DataFrame([{"claims": len(findings), **counts, "holds": holds}])


def afterwards() -> pd.DataFrame:
    """A second look at the claims that are inconclusive across streams."""
    rows = []
    for claim in claims.CLAIMS:
        *_, results, finding = _decided(claim)
        if finding.verdict == Verdict.INCONCLUSIVE and isinstance(claim.measure, claims.Gap):
            found = claims.within_streams(claim.measure.leads(results))
            rows += [[*claim[1:3], *found[:3], f"{found[3]:.3f}"]] if found else []
    columns = ["where", "claim", "streams for", "against", "unsure", "signed-rank p"]
    return pd.DataFrame(rows, columns=columns)


def elsewhere() -> pd.DataFrame:
    """The claims on the runs that do not decide them, apart from those on the offline digits."""
    rows: dict[tuple, dict[str, str]] = {}
    for claim in claims.CLAIMS:
        for data, recipe, decides, _, (figure, verdict, _, won) in _measured(claim):
            if not decides and "digits" not in data:
                column = "NIST stand-in" if "stand-in" in data else data
                said = f"{figure} ({won}) {verdict.value}"
                rows.setdefault(claim[1:3], {})[f"{column}, `{recipe}`"] = said
    return pd.DataFrame(rows).T.fillna("").rename_axis(["where", "claim"]).reset_index()


def full_comparison() -> pd.DataFrame:
    """For each stream of the full comparison: incl_noee, the best method, and the agreement."""
    table = comparison.compared(_full_size("comparison"))
    agreement = comparison.agreement(table).set_index(study.STREAM).rank_correlation
    rows: dict[tuple, dict[str, str]] = {}
    for stream, group in table.set_index("method").groupby(study.STREAM):
        patch, row = group.loc["incl_noee"], rows.setdefault((stream[2], stream[1]), {})
        row["printed"] = f"{patch.paper_avg_acc:.2f}; {group.paper_avg_acc.idxmax()}"
        ours = f"{patch.avg_acc:.2f} ± {patch.avg_acc_ci:.2f}; {group.avg_acc.idxmax()}"
        row[f"`{stream[3]}`"] = f"{ours}; {agreement[stream]:.2f}"
    return pd.DataFrame(rows).T.sort_index().rename_axis(["base", "scenario"]).reset_index()


def scaled() -> pd.DataFrame:
    """Average accuracy of the main methods, for each stream of the comparison that was scaled."""
    results = pd.concat(run.results for run in pooled(runs(), "comparison") if not run.full_size)
    table = results.pivot_table("avg_acc", ["dataset", "base", "scenario"], "method")
    shown = ["baseline", "incl_noee", "incl_baseee", "incl_patchee", "freezing", "base_update"]
    return table[shown].map("{:.1f}".format).reset_index()


def forgetting() -> pd.DataFrame:
    """Accuracy on held-out upright rows just before they return."""
    table = _full_size("forgetting").pivot_table("held_out_acc", "recipe", "method", tables.cell)
    shown = ["baseline", "incl_baseee", "incl_baseee_rehearsal", "freezing", "base_update"]
    return table[shown].reset_index()


def arbiter() -> pd.DataFrame:
    """Average accuracy under each way of routing, and under perfect routing."""
    results = _full_size("estimators")
    perfect = results.query("method == 'semi_baseee'").eval("avg_acc = oracle_avg_acc")
    results = pd.concat([results, perfect.assign(method="semi, perfect routing")])
    table = results.pivot_table("avg_acc", ["scenario", "seed"], "method", sort=False)
    by_drift = table.groupby("scenario").mean().map("{:.2f}".format)
    by_drift.loc["mean"] = table.groupby("seed").mean().agg(tables.cell)
    return by_drift.reset_index()


def kinds() -> pd.DataFrame:
    """Each kind of patch beside the paper's."""
    table = patch_kinds.leads(pooled(runs(), "patch_kinds")[0].results)
    return table[["scenario", "method", "avg_acc", "lead", "lead_ci"]]


def fill(page: str) -> str:
    """`page` with each table between markers made anew, by the function that the marker names."""

    def table(found: re.Match) -> str:
        make = (vars(headlines) | globals())[found[2]]
        return f"{found[1]}{harness.markdown(*study.cells(make()))}\n{found[3]}"

    return _GENERATED.sub(table, page)


def run(values: flags.FlagValues) -> None:
    """Rewrites the pages."""
    for page in PAGES:
        atomic.write(page, fill(page.read_text()))


if __name__ == "__main__":
    command.launch(lambda values: None, run, __doc__)
