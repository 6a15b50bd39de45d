"""A classifier of texts or images from Hugging Face's Transformers as a base."""

import abc
import contextlib
import os
from collections.abc import Sequence
from types import MappingProxyType
from typing import Any

import numpy as np
import PIL.Image
import PIL.ImageOps

from patching_jax.bases import outputs, pooling, torch_base
from patching_jax.bases.protocol import Base, Reading, running
from patching_jax.core import concurrency, padding, validation
from patching_jax.core.errors import InputError, check_choice

_ROWS = 32  # At once.
_LONGEST = 1 << 20  # A tokenizer that knows no limit states a far larger one.
_TEXT, _IMAGE = "ForSequenceClassification", "ForImageClassification"


class TransformersBase(Base):
    """What `from_transformers` returns. `hidden_k` is the mean over positions after block `k`."""

    def __init__(self, model: Any, prepare: Any, layer: str | None, states: int) -> None:
        self._model, self._prepare = model.requires_grad_(False), prepare
        self._lock = concurrency.Lock()  # A fast tokenizer keeps each call's padding as state.
        self._layers = [f"hidden_{block}" for block in range(states)]
        if layer is not None:
            check_choice("layer", layer, self._layers)
        self.layer, self.fingerprint = layer, torch_base.digest(model)
        names = [model.config.id2label[slot] for slot in range(model.config.num_labels)]
        if len(names) > 1 and names != [f"LABEL_{slot}" for slot in range(len(names))]:
            # ImageNet has two classes called "crane".
            self.classes = tuple(f"{n} ({i})" if n in names[:i] else n for i, n in enumerate(names))

    def __getstate__(self) -> dict[str, Any]:
        # Once a model has given its hidden states, it has hooks that no pickle takes.
        model = self._model
        return {**vars(self), "_model": (type(model), model.config, model.state_dict())}

    def __setstate__(self, state: dict[str, Any]) -> None:
        kind, config, weights = state["_model"]
        model = kind(config)
        model.load_state_dict(weights, assign=True)
        vars(self).update(state, _model=model.to(model.device).eval().requires_grad_(False))

    def _choose(self, x: Any) -> tuple[str, ...]:
        """An earlier block too: the last may have dropped all that its own classes do not need."""
        return self._layers[2 * (len(self._layers) - 1) // 3], self._layers[-1]

    def read(self, x: Any, layers: Sequence[str]) -> Reading:
        for layer in layers:
            check_choice("layer", layer, self._layers)
        with running(x):
            *features, logits = self._run(x, [self._layers.index(layer) for layer in layers])
        return features, outputs.to_probabilities(logits, "logits"), None

    @abc.abstractmethod
    def _run(self, x: Any, blocks: Sequence[int]) -> list[np.ndarray]:
        """The features `[n, d]` after each of `blocks`, and then the logits."""


class TextBase(TransformersBase):
    """Takes a text a row."""

    input_shape = ()

    def __init__(self, model: Any, tokenizer: Any, layer: str | None) -> None:
        config = model.config
        super().__init__(model, tokenizer, layer, config.num_hidden_layers + 1)
        limits = [tokenizer.model_max_length, getattr(config, "max_position_embeddings", _LONGEST)]
        for name, part in model.named_modules():  # RoBERTa's positions begin after that of padding.
            if name.endswith("position_embeddings") and getattr(part, "padding_idx", None):
                limits.append(len(part.weight) - part.padding_idx - 1)
        self._tokens = min(limit for limit in (*limits, _LONGEST) if limit > 0)
        # Padding on the left would move the tokens, and decoders find their last one by its id.
        pads = tokenizer.pad_token is not None and tokenizer.pad_token_id == config.pad_token_id
        self._texts = _ROWS if pads and tokenizer.padding_side == "right" else 1
        self._checked = False

    def _run(self, x: Any, blocks: Sequence[int]) -> list[np.ndarray]:
        texts = validation.as_texts(x)
        order = np.argsort([len(text) for text in texts], kind="stable")  # So little is padding.
        pieces = padding.pieces(len(texts), self._texts)
        parts = [self._together([texts[row] for row in order[piece]], blocks) for piece in pieces]
        return [values[order.argsort()] for values in _joined(parts)]

    def _together(self, texts: list[str], blocks: Sequence[int]) -> list[np.ndarray]:
        """`_forward`, but one by one if the model's answer for a text depends on the others."""
        if len(texts) > 1 and self._texts > 1:
            with contextlib.suppress(ValueError):  # BART needs as many "</s>" in each.
                found, padded = self._forward(texts, blocks)
                if self._checked or not padded:
                    return found
                self._checked = True
                tolerance = 1e-3 if self._model.dtype.itemsize >= 4 else 0.1
                if np.allclose(found[-1][:1], self._forward(texts[:1], [])[0][-1], 0, tolerance):
                    return found
                self._texts = 1
        return _joined([self._forward([text], blocks)[0] for text in texts])

    @concurrency.exclusive
    def _forward(self, texts: list[str], blocks: Sequence[int]) -> tuple[list[np.ndarray], bool]:
        """As `_run`, and whether the first text was padded."""
        tokenizer = self._prepare
        options = {"truncation": True, "max_length": self._tokens, "return_attention_mask": True}
        options |= {"padding": len(texts) > 1, "return_tensors": "pt"}
        tokens = tokenizer(texts, **options)
        if not (full := tokens["attention_mask"].any(1)).all():  # A decoder needs a token.
            mark = tokenizer.bos_token or tokenizer.eos_token or tokenizer.pad_token or "."
            texts = [text if kept else mark for text, kept in zip(texts, full, strict=True)]
            tokens = tokenizer(texts, **options)
        tokens = tokens.to(self._model.device)
        states, logits = _call(self._model, tokens, bool(blocks))
        mask = tokens["attention_mask"][..., None].float()
        means = [(states[block] * (mask / mask.sum(1, keepdim=True))).sum(1) for block in blocks]
        return [*map(torch_base.to_numpy, means), logits], not mask[0].all()


class ImageBase(TransformersBase):
    """Takes an image of any size a row, and leaves resizing and scaling to its processor."""

    input_shape, takes_images = (None, None, 3), True
    input_dtypes = MappingProxyType({"images": np.dtype(np.uint8)})

    def __init__(self, model: Any, processor: Any, layer: str | None) -> None:
        self._model, self._prepare = model, processor
        states, _ = self._forward([np.zeros((64, 64, 3), np.uint8)], True)
        super().__init__(model, processor, layer, len(states))

    def block_rows(self, x: Any) -> int:
        return _ROWS

    def _run(self, x: Any, blocks: Sequence[int]) -> list[np.ndarray]:
        states, logits = self._forward(x, bool(blocks))
        maps = (torch_base.to_numpy(states[block]) for block in blocks)
        maps = (pooling.channels_last(values, values.ndim > 3) for values in maps)
        return [*(values.mean(tuple(range(1, values.ndim - 1))) for values in maps), logits]

    def _forward(self, x: Any, states: bool) -> tuple[Any, np.ndarray]:
        mode = "L" if getattr(self._model.config, "num_channels", 3) == 1 else "RGB"
        pixels = self._prepare([_image(row).convert(mode) for row in x], return_tensors="pt")
        pixels = pixels.to(device=self._model.device, dtype=self._model.dtype)
        return _call(self._model, pixels, states)


def from_transformers(
    name_or_model: Any, tokenizer: Any = None, layer: str | None = None
) -> TransformersBase:
    """A base from a classifier of texts or images.

    Its rows are a list of strings, which are truncated if they are long, or else PIL images or
    uint8 arrays `[height, width, 3]` of any sizes.

    Args:
        name_or_model: A name on the Hugging Face Hub, a folder, a pipeline, or a model for
            sequence or image classification. A model is copied, and run in evaluation mode.
        tokenizer: The tokenizer or image processor. By default the pipeline's, or the one that
            was saved with the model.
        layer: `"hidden_k"`, after block `k`. None leaves the choice to the `Patcher`.
    """
    try:
        import torch  # noqa: F401
        import transformers
    except ImportError as error:
        raise InputError("from_transformers needs: pip install '.[transformers]'.") from error
    model = name_or_model
    if isinstance(model, transformers.Pipeline):
        own = model.tokenizer if _is(model.model, _TEXT) else model.image_processor
        model, tokenizer = model.model, own if tokenizer is None else tokenizer
    if isinstance(model, str | os.PathLike):
        model = _load_classifier(os.fspath(model))
    elif _is(model, _TEXT) or _is(model, _IMAGE):
        model = torch_base.frozen_copy(model)
    else:
        raise InputError(
            "from_transformers takes a name, or a model for sequence or image classification, "
            f"not a {type(model).__name__}."
        )
    if model.config.problem_type in ("regression", "multi_label_classification"):
        raise InputError(f"The model is for {model.config.problem_type}, not for one class a row.")
    kind = TextBase if _is(model, _TEXT) else ImageBase
    return kind(model, _load_tokenizer(model) if tokenizer is None else tokenizer, layer)


def _call(model: Any, inputs: Any, states: bool) -> tuple[Any, np.ndarray]:
    """The hidden `states`, if they are asked for, and the logits."""
    result = model(**inputs, output_hidden_states=states, return_dict=True)
    hidden = result.get("hidden_states") or result.get("encoder_hidden_states")
    return hidden, torch_base.to_numpy(result.logits)


def _is(model: Any, task: str) -> bool:
    return any(task in kind.__name__ for kind in type(model).__mro__)


def _load_classifier(name: str) -> Any:
    import transformers

    try:
        names = transformers.AutoConfig.from_pretrained(name).architectures or ()
        task = _IMAGE if any(_IMAGE in kind for kind in names) else _TEXT
        loader = getattr(transformers, f"AutoModel{task}")
        model, report = loader.from_pretrained(name, output_loading_info=True)
    except (OSError, ValueError, ImportError) as error:
        raise InputError(f"Could not load {name} as a classifier ({error}).") from error
    if missing := sorted(report["missing_keys"]):  # They would be filled with random numbers.
        raise InputError(f"{name} is no trained classifier: it lacks the weights {missing[0]}.")
    return model.eval()


def _load_tokenizer(model: Any) -> Any:
    import transformers

    text = _is(model, _TEXT)
    try:
        loader = transformers.AutoTokenizer if text else transformers.AutoImageProcessor
        found = loader.from_pretrained(model.name_or_path)
        # Without its files, a tokenizer is made that knows no word.
        if text and len(found.get_vocab().keys() - {*found.all_special_tokens}) <= 1:
            raise ValueError(f"{model.name_or_path} holds no vocabulary")
    except (OSError, ValueError, ImportError) as error:
        what = "tokenizer" if text else "image processor"
        raise InputError(f"Found no {what} for the model: pass one ({error}).") from error
    return found


def _image(row: Any) -> PIL.Image.Image:
    if isinstance(row, PIL.Image.Image):
        return PIL.ImageOps.exif_transpose(row)  # As the library's own pipeline does.
    pixels = np.asarray(row)
    channels = pixels.shape[2:]
    if pixels.dtype != np.uint8 or pixels.ndim < 2 or channels not in ((), (1,), (3,), (4,)):
        raise InputError(
            "The model takes PIL images or uint8 arrays [height, width, 3], "
            f"not {pixels.dtype} {list(pixels.shape)}."
        )
    return PIL.Image.fromarray(pixels[..., 0] if channels == (1,) else pixels)


def _joined(parts: Sequence[Sequence[np.ndarray]]) -> list[np.ndarray]:
    return [np.concatenate(values) for values in zip(*parts, strict=True)]
