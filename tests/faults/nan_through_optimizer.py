"""The NaN of a gradient reaches the loss through an optimiser whose operators return nothing."""

import torch

device = "cuda" if torch.cuda.is_available() else "cpu"
points = torch.zeros(4, 3, requires_grad=True, device=device)
optimizer = torch.optim.Adam([points], foreach=True)
for _ in range(3):
    distances = points.square().sum(1).sqrt()  # here
    loss = (distances - 1).abs().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print("loss", loss.item())
