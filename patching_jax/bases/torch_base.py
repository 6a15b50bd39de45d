"""A PyTorch module as a base.

Layers are named as in Flax: `features.3` (a module's output), `features.3:relu` and `head:input`.
"""

import collections
import contextlib
import copy
import functools
import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from patching_jax.bases import layer_choice, outputs, pooling, table_features
from patching_jax.bases.protocol import Base, Reading, running
from patching_jax.core import concurrency, validation
from patching_jax.core.errors import InputError, check_choice


class TorchBase(Base):
    """What `from_torch` returns."""

    def __init__(self, module: Any, layer: str | None, output: outputs.Kind) -> None:
        import torch

        self._module, self._output = _uncompiled(frozen_copy(module)), output
        self._lock = concurrency.Lock()
        self.layer, self.fingerprint = layer, digest(module)
        parts = dict(self._module.named_modules())
        # TorchScript takes no hooks, which leaves its input.
        self._parts = {name: part for name, part in parts.items() if name and _eager(part)}
        weights = [*self._module.parameters(), *_constants(self._module)]
        self._like = next((w for w in weights if w.is_floating_point()), torch.zeros(()))
        kinds = [getattr(part, "original_name", type(part).__name__) for part in parts.values()]
        self._embeds = any(kind.startswith("Embedding") for kind in kinds)
        self._embeds |= "aten::embedding" in str(getattr(self._module, "inlined_graph", ""))
        self._convolves = any("Conv" in kind for kind in kinds)
        if layer and layer != "input":
            check_choice("layer", _owner(layer), self._parts)

    def _choose(self, x: Any) -> tuple[str, ...]:
        taps: dict[tuple[int, int], layer_choice.Tap] = {}  # By a tensor's id and version,
        alive, depth = [], 0  # which are unique only while it lives.

        def note(name: str, value: Any, maker: Any) -> None:
            nonlocal depth
            depth += maker is not None and any(w.ndim > 1 for w in maker.parameters(recurse=False))
            if _has_rows(value, 2):
                alive.append(value)
                # A value that several modules return in turn goes by the outermost one.
                key = id(value), value._version
                if key not in taps or (maker is not None and any(maker.children())):
                    shape = pooling.channels_last(to_numpy(value), self._convolves).shape[1:]
                    taps[key] = layer_choice.Tap(name, shape, depth)

        self._run(validation.take(validation.as_rows(x), np.zeros(2, int)), self._parts, note)
        return layer_choice.candidates(list(taps.values())) or ("input",)

    def features(self, values: Any) -> Any:
        return table_features.of_maps(values, self._convolves)

    def read(self, x: Any, layers: Sequence[str]) -> Reading:
        # A lone row goes in twice, since `squeeze` would drop the axis of the rows.
        count, found = x.shape[0], {}
        rows = x if count > 1 else validation.take(x, np.zeros(2, int))

        def keep(name: str, value: Any, maker: Any) -> None:
            for layer in layers:
                if _plain(layer) in (name, f"{name}:relu") and _has_rows(value, rows.shape[0]):
                    # A copy at once, since the next module may work in place.
                    kept = value.clone() if _plain(layer) == name else value.relu()
                    found[layer] = to_numpy(kept)[:count]

        scores = to_numpy(self._run(rows, self._parts.keys() & map(_owner, layers), keep))
        if missing := [layer for layer in layers if layer not in found]:
            raise InputError(f"The layer {missing[0]!r} does not hold numbers for each row.")
        probs = outputs.to_probabilities(scores, self._output.of(scores))
        return [found[layer] for layer in layers], probs[:count], None

    @concurrency.exclusive  # Hooks would hear the rows of another thread.
    def _run(self, x: Any, names: Iterable[str], listen: Callable[[str, Any, Any], None]) -> Any:
        """The module's scores. Meanwhile `listen` hears of the input, and of the parts `names`.

        It gets the name of a layer, its value, and the part if the value is that part's output.
        """
        import torch

        calls: collections.Counter[str] = collections.Counter()

        def hook(name: str, part: Any, args: Any, *result: Any) -> None:
            calls[name] += not result
            layer = name if calls[name] == 1 else f"{name}#{calls[name]}"
            value = result[0] if result else args
            value = value[0] if isinstance(value, tuple) and value else value
            listen(layer if result else f"{layer}:input", value, part if result else None)

        # A copy, in the type of the weights unless it holds bytes or indices to embed.
        rows = np.ascontiguousarray(validation.as_dense(x))
        keeps = rows.dtype == np.uint8 or (self._embeds and rows.dtype.kind in "iu")
        dtype = None if keeps else self._like.dtype
        with torch.inference_mode(False), torch.no_grad(), contextlib.ExitStack() as hooks:
            for name in names:
                part, own = self._parts[name], functools.partial(hook, name)
                hooks.enter_context(part.register_forward_pre_hook(own))
                hooks.enter_context(part.register_forward_hook(own))
            given = torch.tensor(rows, dtype=dtype, device=self._like.device)
            listen("input", given, None)
            with running(given):
                result = self._module(given)
        scores = result.get("logits") if isinstance(result, Mapping) else result
        if not isinstance(scores, torch.Tensor):
            raise InputError(
                f"The module must return one tensor, not a {type(result).__name__}. "
                "Use from_function for it."
            )
        return scores


def from_torch(module: Any, layer: str | None = None, *, output: str = "auto") -> TorchBase:
    """A base from a trained PyTorch classifier, which is copied and run in evaluation mode.

    Args:
        module: A `torch.nn.Module` that maps rows `[n, ...]` to `[n, c]`.
        layer: The engagement layer, by its name in `named_modules()`. With `":input"` it means
            the module's input, and with `":relu"` its rectified output. None leaves the choice
            to the `Patcher`.
        output: `"logits"`, `"probabilities"`, or `"auto"` to tell them apart.
    """
    try:
        import torch
    except ImportError as error:
        raise InputError("from_torch needs the extra: pip install '.[torch]'.") from error
    if not isinstance(module, torch.nn.Module):
        raise InputError(f"from_torch takes a torch.nn.Module, not a {type(module).__name__}.")
    return TorchBase(module, layer, outputs.Kind(output))


def frozen_copy(module: Any) -> Any:
    """A copy in evaluation mode, so that the user's own keeps its mode and gets no hook."""
    import torch

    # Weight normalisation and pruning keep computed tensors, which deepcopy refuses.
    memo = {
        id(value): value.detach().clone()
        for part in module.modules()
        for value in vars(part).values()
        if isinstance(value, torch.Tensor) and not value.is_leaf
    }
    copied = copy.deepcopy(module, memo)
    with contextlib.suppress(NotImplementedError):  # `torch.export` has fixed the mode.
        copied.eval()
    return copied


def _uncompiled(module: Any) -> Any:
    """`module`, a private copy, without `torch.compile`, whose programs pass over hooks."""
    module = getattr(module, "_orig_mod", module)
    if _eager(module):
        vars(module).pop("_compiled_call_impl", None)
        if hasattr(vars(module).get("forward"), "_torchdynamo_orig_callable"):
            del module.forward
        for name, child in list(module.named_children()):
            module._modules[name] = _uncompiled(child)
    return module


def _constants(module: Any) -> list[Any]:
    """The weights that `torch.jit.freeze` has moved into the code of `module` or its parts."""
    scripts = (part for part in module.modules() if not _eager(part) and not part.state_dict())
    graphs = (part.graph for part in scripts if hasattr(part, "forward"))
    made = (n.output() for graph in graphs for n in graph.findAllNodes("prim::Constant"))
    return [value.toIValue() for value in made if value.type().kind() == "TensorType"]


def _eager(module: Any) -> bool:
    import torch

    return not isinstance(module, torch.jit.ScriptModule)


def digest(module: Any) -> str:
    """A SHA-256 of the names, shapes and values of a module's weights."""
    import torch

    sha = hashlib.sha256()
    for name, value in [*sorted(module.state_dict().items()), ("", tuple(_constants(module)))]:
        for tensor in value if isinstance(value, tuple) else [value]:  # Quantised layers pack two.
            if isinstance(tensor, torch.Tensor):
                sha.update(f"{name} {list(tensor.shape)}".encode())
                plain = tensor.dequantize() if tensor.is_quantized else tensor
                sha.update(np.ascontiguousarray(to_numpy(plain)).data)
    return sha.hexdigest()


def to_numpy(tensor: Any) -> np.ndarray:
    """A tensor on any device as an array. NumPy lacks bfloat16, which widens."""
    narrow = tensor.is_floating_point() and tensor.element_size() < 4
    return (tensor.float() if narrow else tensor).numpy(force=True)


def _plain(layer: str) -> str:
    return layer.replace("_orig_mod.", "")


def _owner(layer: str) -> str:
    return _plain(layer).removesuffix(":input").removesuffix(":relu").partition("#")[0]


def _has_rows(value: Any, rows: int) -> bool:
    import torch

    # An encoder that skips padding nests its values, whose sizes then depend on the batch.
    dense = isinstance(value, torch.Tensor) and not value.is_nested
    return dense and value.ndim >= 2 and len(value) == rows
