"""A PyTorch module as a base. A hook reads the engagement layer, so the model is not edited."""

import numpy as np
import torch
import toy_drift

import patching_jax as pj

torch.manual_seed(0)
model = torch.nn.Sequential(
    torch.nn.Linear(toy_drift.SENSORS, 12), torch.nn.Tanh(), torch.nn.Linear(12, toy_drift.CLASSES)
)
optimizer = torch.optim.Adam(model.parameters(), 0.01)
for _ in range(50):
    optimizer.zero_grad()
    logits = model(torch.tensor(toy_drift.X_TRAIN))
    torch.nn.functional.cross_entropy(logits, torch.tensor(toy_drift.Y_TRAIN)).backward()
    optimizer.step()
model.eval()


@torch.inference_mode()
def run(x: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
    features = []
    with model[1].register_forward_hook(lambda module, inputs, output: features.append(output)):
        logits = model(torch.tensor(x, dtype=torch.float32))
    return logits.softmax(1), features[0]


patcher = toy_drift.repair(pj.from_function(run))
