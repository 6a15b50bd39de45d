"""An ONNX file with the weights that lie beside it, and onnxruntime's sessions on it."""

import copy
import hashlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from patching_jax.bases import onnx_session
from patching_jax.core.errors import InputError

_MOST_BYTES = 2**31 - 2**24  # Protobuf's limit, less room for the graph itself.
_SMALL_BYTES = 1024  # Such tensors may be shapes, which onnxruntime must find in the graph.


class OnnxFile:
    """A `model`, and the `external` files of weights that are too large to go inside it."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = path = Path(path)
        if not path.is_file():
            raise InputError(f"There is no model file at {path}.")
        try:
            self.model = onnx.load(path, format="protobuf", load_external_data=False)
            if not self.model.graph.output:
                raise ValueError("it has no output")
        except (DecodeError, onnx.checker.ValidationError, OSError, ValueError) as error:
            raise InputError(f"{path} is damaged, or is not an ONNX model ({error}).") from error
        self.external = _attach_weights(self.model.graph, path)
        self._sessions: dict[tuple[str, ...], Any] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_sessions": {}}

    def digest(self) -> str:
        """A SHA-256 of the graph and its weights."""
        sha = hashlib.sha256(self.model.graph.SerializeToString())
        for content in self.external.values():
            sha.update(content.data)
        return sha.hexdigest()

    def run(self, names: Sequence[str], feed: onnx_session.Feed, once: bool = False) -> list[Any]:
        """The graph's values `names`. Their session is kept, unless it runs only `once`."""
        wanted = tuple(dict.fromkeys(name for name in names if name not in feed))
        session = self._sessions.get(wanted) or self._session(wanted)
        if not once:
            self._sessions[wanted] = session
        found = feed | dict(zip(wanted, onnx_session.run(session, wanted, feed), strict=True))
        return [found[name] for name in names]

    def _session(self, names: Sequence[str]) -> Any:
        model, dropped = copy.deepcopy(self.model), set[str]()
        del model.graph.output[:]
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
        # onnxruntime would build a ZipMap's dictionary for each row, though nobody asks for it.
        for node in list(model.graph.node):
            if node.op_type == "ZipMap" or dropped.intersection(node.input):
                dropped.update(node.output)
                model.graph.node.remove(node)
        return onnx_session.start(model.SerializeToString(), self.external, gpu=True)


def _attach_weights(graph: Any, path: Path) -> dict[str, np.ndarray]:
    """Moves external weights into `graph` if they fit, and returns the files of the others.

    onnx's own loader refuses symbolic links, of which Hugging Face's cache consists.
    """
    files: dict[str, np.ndarray] = {}
    found = []
    for tensor in _tensors(graph):
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            entry = {item.key: item.value for item in tensor.external_data}
            location = entry.get("location", "")
            if location not in files:
                files[location] = _mapped(path, location)
            content = files[location][int(entry.get("offset", 0)) :]
            length = int(entry.get("length", len(content)))
            if length > len(content):
                raise InputError(f"{location}, which holds the weights of {path}, is cut short.")
            found.append((tensor, content[:length]))
    fits = path.stat().st_size + sum(len(content) for _, content in found) <= _MOST_BYTES
    for tensor, content in found:
        if fits or len(content) <= _SMALL_BYTES:
            tensor.raw_data, tensor.data_location = content.tobytes(), onnx.TensorProto.DEFAULT
            del tensor.external_data[:]
    return {} if fits else files


def _mapped(path: Path, location: str) -> np.ndarray:
    if PurePath(location).anchor or ".." in PurePath(location).parts:
        raise InputError(f"{path} names weights outside its own folder: {location}.")
    for folder in (path.parent, path.resolve().parent):
        if (folder / location).is_file() and (folder / location).stat().st_size:
            return np.memmap(folder / location, np.uint8, "r")
    raise InputError(f"{path} keeps its weights in {location}, which is not beside it.")


def _tensors(graph: Any) -> Iterator[Any]:
    yield from graph.initializer
    for attribute in (attribute for node in graph.node for attribute in node.attribute):
        yield attribute.t
        yield from _tensors(attribute.g)
