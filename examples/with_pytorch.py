"""A PyTorch module as a base. The patch engages the output of its module "1", the Tanh."""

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

patcher = toy_drift.repair(pj.from_torch(model, layer="1"))
