"""Moves points until each is at the same distance from all others."""

import torch

points = torch.randn(4, 3, requires_grad=True)
optimizer = torch.optim.SGD([points], lr=0.1)
for step in range(3):
    optimizer.zero_grad()
    squares = (points[:, None] - points[None]).pow(2).sum(-1)
    distances = squares.sqrt()
    loss = (distances - (1 - torch.eye(4))).pow(2).mean()
    loss.backward()
    optimizer.step()
    print(f"step {step} loss {loss.item():.4f}")
