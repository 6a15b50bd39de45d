"""A trial: methods on one stream, over seeds and swept numbers. Every study runs through `run`."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from patching_jax import methods
from patching_jax.core.errors import InputError
from patching_jax.core.learner import Learner
from patching_jax.datasets.images import ImageSet
from patching_jax.datasets.stream import Layout
from patching_jax.networks import training
from patching_jax.patching.variants import Dropout
from patching_jax.studies import batching, feeds, lineup, prequential
from patching_jax.studies.prequential import Carry, Protocol, Record, Scores
from patching_jax.studies.streams import Stream

Data = ImageSet | Stream
LABELLING = ("label_fraction", "label_delay", "label_budget")


class Variant(NamedTuple):
    """The numbers that are swept as a batch, at no new compilation.

    Those about labels are a `Protocol`'s, and `numbers` go to functions that make outside learners.
    """

    label_fraction: Any = 1.0
    dropout: Dropout = Dropout()
    numbers: dict[str, Any] | None = None
    label_delay: Any = 0
    label_budget: Any = None


@dataclasses.dataclass(frozen=True)
class Trial(feeds.Drift):
    """All that determines a trial but its data. The fields of `Drift` apply to images only.

    Attributes:
        methods: Names that `methods.learners` knows.
        recipe: How their networks learn.
        seeds: Each varies what learners draw, and on images the base and the order of the rows.
        variants: Each is run with each seed.
        keep_rows: Whether the answer to every row is kept.
    """

    methods: tuple[str, ...] = methods.PAPER
    recipe: str | training.Recipe = "tuned"
    seeds: tuple[int, ...] = (0,)
    variants: tuple[Variant, ...] = (Variant(),)
    keep_rows: bool = False


class Outcome(NamedTuple):
    """A trial's `labels` `[seeds, batches, n]`, and its `Record`s as `[variants, seeds, batches]`.

    The `probs` are there only if the rows are kept.
    """

    layout: Layout
    methods: tuple[str, ...]
    labels: np.ndarray
    scores: Scores
    alarms: np.ndarray
    probs: Any = None
    probes: Any = None


class Run(NamedTuple):
    """What differs between the runs of a trial."""

    seed: Any
    variant: Variant
    own: feeds.Data


def feed(trial: Trial, data: Data) -> feeds.Feed:
    """Where the batches of `trial` come from."""
    return feeds.Images(trial, data) if isinstance(data, ImageSet) else feeds.Rows(data)


def run(trial: Trial, data: Data | feeds.Feed, outside: Sequence[lineup.Outside] = ()) -> Outcome:
    """Runs the methods of `trial`, and any from `outside`, on `data`."""
    source = data if isinstance(data, feeds.Feed) else feed(trial, data)
    first, base = trial.variants[0], source.blank_base
    if trial.methods:
        methods.check(trial.methods)
    pure, hosted = lineup.split(outside, base, first.numbers)
    # A bad name is refused before a base is trained.
    compiled = learners(trial, pure, base, first)
    if not (names := lineup.names(compiled + lineup.build(hosted, base, first.numbers))):
        raise InputError("Name at least one method.")
    shared = source.shared(trial.seeds, any(learner.needs_raw for learner in compiled))
    pairs = list(itertools.product(trial.seeds, trial.variants))
    own, steps = functools.lru_cache(maxsize=1)(source.own), len(source.labels(trial.seeds[0]))

    def make_run(index: int) -> Run:
        seed, variant = pairs[index]
        return Run(np.uint32(seed), jax.tree.map(np.float32, variant), own(seed))

    records = []  # Each is `[runs, batches, methods, ...]`.
    if compiled:
        start, step = loop(trial, source, functools.partial(learners, trial, pure))
        records.append(batching.map_streams(start, step, shared, make_run, len(pairs), steps))
    if hosted:
        records.append(_host(trial, source, shared, hosted, pairs, make_run))
    wanted = tuple(dict.fromkeys([*trial.methods, *names]))

    def arranged(*parts: np.ndarray) -> np.ndarray:
        leaf = np.concatenate(parts, 2)[:, :, [names.index(name) for name in wanted]]
        return leaf.reshape(len(trial.seeds), -1, *leaf.shape[1:]).swapaxes(0, 1)

    labels = np.stack([source.labels(seed) for seed in trial.seeds])
    return Outcome(source.layout, wanted, labels, *jax.tree.map(arranged, *records))


def learners(trial: Trial, pure: Sequence[Any], base: Any, variant: Variant) -> list[Learner]:
    """Those that serve the methods of `trial`, and those of the user's that are `pure`."""
    # Methods that choose their own labels cannot share a state.
    apart = variant.label_budget is not None
    groups = [(name,) for name in trial.methods] if apart else filter(None, [trial.methods])
    named = (methods.learners(group, base, trial.recipe, variant.dropout) for group in groups)
    return [*itertools.chain(*named), *lineup.build(pure, base, variant.numbers)]


def loop(
    trial: Trial, source: feeds.Feed, make: Callable[[Any, Variant], list[Learner]]
) -> tuple[Callable, Callable]:
    """The `start` and `step` of `batching.map_streams`, for the learners `make(base, variant)`."""
    longest = int(max(variant.label_delay for variant in trial.variants))
    fetch = jax.jit(source.batch, static_argnums=2)

    def start(shared: feeds.Data, run: Run) -> tuple[Carry, list]:
        data, key = shared | run.own, jax.random.key(run.seed)
        found = make(data.get("base", source.blank_base), run.variant)
        concepts = range(len(source.layout.probed) if data.get("probes") else 0)
        probes = [fetch(data, concept, "probes") for concept in concepts]
        return prequential.start(found, fetch(data, 0)[0], key, longest), probes

    def step(shared: feeds.Data, run: Run, state: tuple[Carry, list]) -> tuple:
        (carry, probes), data, key = state, shared | run.own, jax.random.key(run.seed)
        found = make(data.get("base", source.blank_base), run.variant)
        protocol = Protocol(source.drift_batch, *(getattr(run.variant, name) for name in LABELLING))
        inputs, labels = fetch(data, carry.time)
        carry, record = prequential.observe(found, protocol, carry, inputs, labels, key)
        if probed := [prequential.test(found, carry.states, *probe)[0] for probe in probes]:
            record = record._replace(probes=jax.tree.map(lambda *x: jnp.stack(x, -1), *probed))
        return (carry, probes), record if trial.keep_rows else record._replace(probs=None)

    return start, step


def _host(
    trial: Trial,
    source: feeds.Feed,
    shared: feeds.Data,
    hosted: Sequence[Any],
    pairs: Sequence[tuple[int, Variant]],
    make_run: Callable[[int], Run],
) -> Record:
    """The guests' records. They are slow, so runs that differ in nothing that they take are one."""
    taken, shared = {*LABELLING}.union(*map(lineup.parameters, hosted)), jax.device_put(shared)

    def follow(seed: int, variant: Variant, run: Run) -> Record:
        guests = lineup.build(hosted, source.blank_base, variant.numbers)
        found = [guest.learner(source, seed, int(variant.label_delay)) for guest in guests]
        start, step = loop(trial, source, lambda *_: found)
        state, records = start(shared, run), []
        for _ in source.labels(seed):
            state, record = step(shared, run, state)
            records.append(jax.device_get(record))
        return jax.tree.map(lambda *batches: np.stack(batches), *records)

    done, runs = {}, []
    for index, (seed, variant) in enumerate(pairs):
        key = seed, *map((variant._asdict() | (variant.numbers or {})).get, taken - {"base"})
        if key not in done:
            done[key] = follow(seed, variant, jax.device_put(make_run(index)))
        runs.append(done[key])
    return jax.tree.map(lambda *leaves: np.stack(leaves), *runs)
