"""The flags of the verbs that work on a file and a state. Each verb takes those that it names."""

import dataclasses
import types
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from absl import flags

from patching_jax.cli import command
from patching_jax.core.errors import InputError
from patching_jax.files.options import Options

MODEL = "model", "score_columns"
READING = "stream", "out", "label_column", "header", "separator", "decimal", "encoding", "pixels"
COLUMNS = "id_column", "feature_columns", "ignore_columns"
ANSWERING = *READING, *MODEL, "state", *COLUMNS, "reference", "trust_unlabelled"

_DEFINE: dict[Any, Any] = {
    str: flags.DEFINE_string,
    Path: flags.DEFINE_string,
    bool: flags.DEFINE_boolean,
    int: flags.DEFINE_integer,
    float: flags.DEFINE_float,
    Sequence[str]: flags.DEFINE_list,
    Sequence[Path]: flags.DEFINE_multi_string,
}


def _flag(about: str, default: Any = None, **limits: Any) -> Any:
    return dataclasses.field(default=default, metadata={"help": about, **limits})


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings(Options):
    """The flags' values. Those from `train` on shape a new state; a stored one has settled them."""

    stream: Path = _flag("The rows: CSV, TSV, XLSX, JSON Lines, ARFF, Parquet, NPZ, or images.")
    state: Path = _flag("The state that `repair` wrote.")
    ids: Path = _flag("A table with a column of ids, or a list of them.")
    out: str = _flag("The folder for the results.")
    model: Path | None = _flag(
        "Your classifier: an ONNX file, a model file of LightGBM, XGBoost or CatBoost, FILE.joblib "
        "with scikit-learn's interface, or module:function that returns a base. The last two run "
        "your code, so trust their source."
    )
    score_columns: Sequence[str] = _flag(
        "In place of --model, the columns with each class's logged probability. A single one is "
        "the second class's. By default the state's.",
        (),
    )
    label_column: str | None = _flag(
        "The column of labels, by name or by position from 0 (-1 is the last). By default the "
        "state's, or one named label, class or target, or the last."
    )
    id_column: str | None = _flag("The column with each row's id. By default the state's.")
    labels: Sequence[Path] = _flag("A table of ids and labels, for any rows and in any order.", ())
    header: bool | None = _flag("Whether a CSV file has a header, if in doubt.")
    separator: str | None = _flag("One character, tab or space, if in doubt.")
    decimal: str | None = _flag("The decimal mark, if in doubt.", enum_values=[".", ","])
    encoding: str | None = _flag("The encoding of a text file, if in doubt.")
    reference: Path | None = _flag(
        "At least 50 rows from the time when the model was right, with or without labels. The "
        "stream is compared with them, and rows of their kind stay with the model."
    )
    trust_unlabelled: bool | None = _flag(
        "Whether answers may change before any label, once rows have moved from the reference. "
        "By default as in the state, or else not."
    )
    served: Sequence[Path] = _flag("A predictions.csv with the answers that the rows got.", ())
    show_cells: bool = _flag("Whether the report may show rows' cells, texts and images.", False)
    batch_size: int = _flag("Rows between deliveries of labels in the replay.", 50, lower_bound=1)
    time_column: str | None = _flag("Numbers or dates that put the rows in order.")
    weight_column: str | None = _flag("How much each row counts.")
    class_weight: str | None = _flag("balanced, weights such as fraud:20,ok:1, or none.")
    feedback: str | None = _flag(
        "With corrections, only wrong answers have a label, and the other rows count as confirmed.",
        enum_values=["sample", "corrections"],
    )
    threshold: float | None = _flag("Answer --positive from this probability on.")
    positive: str | None = _flag("The class to flag. By default the second.")
    maturity: str | None = _flag("How long labels wait for the rest of their time, such as 21d.")
    trained_until: str | None = _flag("Rows up to this time trained --model, and are not learned.")
    metric: str = _flag(
        "accuracy, balanced_accuracy, f1, auc, log_loss, or precision_at_K with a number for K.",
        "accuracy",
    )
    segment_columns: Sequence[str] = _flag("Columns to break the gain down by.", ())
    keep: int = _flag("How many runs `undo` can go back.", 3, lower_bound=0)
    train: Path | None = _flag("Labelled rows to train a base on.")
    classes: Sequence[str] = _flag("The class of each output of --model, in order.", ())
    feature_columns: Sequence[str] = _flag("Those of --model in order, and any for the patch.", ())
    ignore_columns: Sequence[str] = _flag("Columns that a new state leaves out.", ())
    categorical_columns: Sequence[str] = _flag("Columns whose numbers are codes.", ())
    method: str | None = _flag("auto (the default), ridge, or a variant of the paper.")
    seed: int = _flag("The seed of a new state.", 0, lower_bound=0, upper_bound=2**31 - 1)
    layer: str | None = _flag("The layer to engage. By default it is chosen.")
    backbone: str = _flag(
        "What a base for images is trained on: a pretrained ResNet-18, or the pixels.",
        "resnet18",
        enum_values=["resnet18", "none"],
    )
    image_size: int | None = _flag("The side of a resized image.", lower_bound=8, upper_bound=1024)
    pixels: str = _flag(
        "How a new state scales images for --model: to 0..1, by ImageNet's mean and deviation, "
        "to -1..1, or not at all.",
        "unit",
        enum_values=["unit", "imagenet", "signed", "bytes"],
    )

    @property
    def observes(self) -> bool:
        """Whether a flag asks for something to be made of rows without labels."""
        return bool(self.reference or self.trust_unlabelled)

    def output_directory(self, *files: str) -> Path:
        """Creates `--out`, and refuses it if one of the `files` to be written there is an input."""
        out = command.output_directory(self.out)
        paths = self.stream, self.state, self.model, self.train, self.reference
        inputs = {path.resolve() for path in (*paths, *self.labels, *self.served) if path}
        for name in (name for name in files if (out / name).resolve() in inputs):
            raise InputError(f"{out / name} would be overwritten by a result. Name another --out.")
        return out


FLAGS: dict[str, Any] = {n: Settings.__dataclass_fields__[n] for n in Settings.__annotations__}


def define(values: flags.FlagValues, verb: str, names: Iterable[str], **helps: str) -> None:
    """Declares the flags `names` of `verb`, for some of which it has `helps` of its own."""
    for name in names:
        about = {**FLAGS[name].metadata, **({"help": helps[name]} if name in helps else {})}
        default: Any = f"out/{verb}" if name == "out" else FLAGS[name].default
        declare: Any = flags.DEFINE_enum if "enum_values" in about else _DEFINE[_kind(name)]
        declare(name, [] if default == () else default, flag_values=values, **about)


def parse(values: flags.FlagValues, *needed: str) -> Settings:
    """The values of a verb's flags, of which some are `needed`."""
    given: dict[str, Any] = {name: values[name].value for name in values if name in FLAGS}
    for name, value in given.items():  # A shell leaves the tilde of `--flag=~/file` as it is.
        if _kind(name) is Path:
            given[name] = Path(value).expanduser() if value else None
        elif _kind(name) == Sequence[Path]:
            given[name] = [Path(one).expanduser() for one in value if one]
    for name in (name for name in needed if not values[name].value):
        raise InputError(f"--{name} is needed. {values[name].help}")
    if given.get("state") and given["state"].is_dir():
        raise InputError(f"--state names a file, and {values.state} is a folder.")
    return Settings(**given)


def _kind(name: str) -> Any:
    kind = FLAGS[name].type
    return kind.__args__[0] if isinstance(kind, types.UnionType) else kind
