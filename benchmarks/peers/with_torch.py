"""The benchmark's work in PyTorch: fused Adam and channels-last maps, eager or compiled."""

import copy
import itertools
from collections.abc import Callable

import torch
from torch import nn

from benchmarks import work
from benchmarks.peers import methods

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
# JAX's default for float32 on a GPU.
torch.set_float32_matmul_precision("high" if DEVICE == "cuda" else "highest")


def adam(network: nn.Module) -> torch.optim.Optimizer:
    return torch.optim.Adam(network.parameters(), 1e-3, eps=1e-7, fused=True)


def adadelta(network: nn.Module) -> torch.optim.Optimizer:
    return torch.optim.Adadelta(network.parameters(), 1.0, rho=0.95, eps=1e-7)


class Model:
    """A module with its optimiser. If `compiled`, whole minibatches go through `torch.compile`."""

    compiled = False

    def __init__(self, network: nn.Module, new_optimizer: Callable = adam) -> None:
        self.network = network.to(DEVICE, memory_format=torch.channels_last)
        self.optimizer = new_optimizer(self.network)
        self.fast = torch.compile(self.network, dynamic=False) if self.compiled else self.network

    @torch.no_grad()
    def predict(self, x: torch.Tensor) -> torch.Tensor:
        return self.network.eval()(x).argmax(-1)

    def fit(self, x: torch.Tensor, y: torch.Tensor) -> None:
        self.network.train()
        self.hits = torch.zeros((), device=DEVICE)
        for rows in torch.randperm(len(x), device=DEVICE).split(work.MINIBATCH):
            self.optimizer.zero_grad()
            logits = (self.fast if len(rows) == work.MINIBATCH else self.network)(x[rows])
            nn.functional.cross_entropy(logits, y[rows]).backward()
            self.optimizer.step()
            self.hits += (logits.argmax(-1) == y[rows]).sum()


class Flatten(nn.Module):
    """Flattens in Keras's order, which is free for channels-last maps."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x.permute(0, 2, 3, 1).flatten(1)


class Bottleneck(nn.Module):
    def __init__(self, channels: int, inner: int, stride: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            *normed(channels, inner, 1, stride),
            nn.ReLU(inplace=True),
            *normed(inner, inner, 3),
            nn.ReLU(inplace=True),
            *normed(inner, 4 * inner, 1),
        )
        projection = [] if channels == 4 * inner else normed(channels, 4 * inner, 1, stride)
        self.shortcut = nn.Sequential(*projection)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.relu_(self.body(x) + self.shortcut(x))


def normed(channels: int, filters: int, size: int, stride: int = 1) -> list[nn.Module]:
    convolution = nn.Conv2d(channels, filters, size, stride, size // 2, bias=False)
    return [convolution, nn.BatchNorm2d(filters, eps=1e-3)]


def dense(*widths: int) -> list[nn.Module]:
    pairs = itertools.pairwise(widths)
    return [part for pair in pairs for part in (nn.Linear(*pair), nn.ReLU(inplace=True))]


def output(width: int, outputs: int = work.CLASSES) -> list[nn.Module]:
    return [nn.Dropout(0.5), nn.Linear(width, outputs)]


def weighted(network: nn.Module) -> list[nn.Module]:
    return [part for part in network.modules() if isinstance(part, nn.Linear | nn.Conv2d)]


def glorot(*parts: nn.Module) -> nn.Sequential:
    network = nn.Sequential(*parts)
    for part in weighted(network):
        nn.init.xavier_uniform_(part.weight)
        if part.bias is not None:
            nn.init.zeros_(part.bias)
    return network


def base(name: str) -> nn.Sequential:
    """Two modules: the base up to its engagement layer, and after it."""
    if name == "fc":
        front = [Flatten(), nn.Dropout(0.2), *dense(784, 2048)]
        back = [*dense(2048, 1024, 1024, 512, 128), *output(128)]
    elif name == "cnn":
        front = [nn.Conv2d(1, 32, 3), nn.ReLU(inplace=True), nn.Conv2d(32, 64, 3)]
        front += [nn.ReLU(inplace=True), nn.MaxPool2d(2), Flatten()]
        back = [nn.Dropout(0.25), *dense(9216, 128), *output(128)]
    else:
        front, channels = [nn.Dropout(0.2), *normed(1, 64, 5, 2), nn.ReLU(inplace=True)], 64
        for stage, depth in enumerate((3, 4, 5)):
            for block in range(depth):
                front.append(Bottleneck(channels, 64 << stage, 2 if stage and not block else 1))
                channels = 256 << stage
        front, back = [*front, nn.AvgPool2d(2), Flatten()], output(4096)
    return nn.Sequential(glorot(*front), glorot(*back))


def training(name: str) -> methods.Step:
    model = Model(base(name), adadelta)

    def step(x: torch.Tensor, y: torch.Tensor) -> dict[str, float]:
        model.fit(x, y)
        return {"training": float(model.hits) / len(y)}

    return step


def set_up(name: str, data: work.Data) -> work.Step:
    torch.manual_seed(0)
    kind, base, *options = name.split("_")
    Model.compiled = "compiled" in options
    torch.compiler.config.recompile_limit = 64  # Every architecture is a variant of one function.
    step = training(base) if kind == "train" else stream(kind, base, data, "shared" in options)
    return lambda x, y: step(
        (torch.tensor(x, device=DEVICE) / 255).movedim(-1, 1), torch.tensor(y, device=DEVICE).long()
    )


def stream(kind: str, name: str, data: work.Data, shared: bool) -> methods.Step:
    network = base(name)
    for part, kernel, bias in zip(
        weighted(network), data.weights[::2], data.weights[1::2], strict=True
    ):
        axes = (1, 0) if kernel.ndim == 2 else (3, 2, 0, 1)
        part.load_state_dict(
            {"weight": torch.tensor(kernel.transpose(axes)), "bias": torch.tensor(bias)}
        )
    front, back = network.to(DEVICE, memory_format=torch.channels_last).eval()
    width = weighted(back)[0].in_features

    @torch.no_grad()
    def encode(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        features = front(x)
        return features, back(features).argmax(-1)

    def patch(outputs: int, hidden: str = "512") -> Model:
        widths = [int(part) for part in hidden.split("x")]
        return Model(glorot(nn.Dropout(0.25), *dense(width, *widths), *output(widths[-1], outputs)))

    if kind == "architectures":
        return methods.architectures(encode, {w: patch(work.CLASSES, w) for w in data.widths})
    freezing, whole = Model(copy.deepcopy(back)), Model(copy.deepcopy(network))
    return methods.ten_methods(encode, patch, freezing, whole, shared)


if __name__ == "__main__":
    work.main(set_up)
