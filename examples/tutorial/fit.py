"""Fits a line to noisy points, and saves its slope and offset."""

import numpy as np
import torch

x = torch.linspace(0, 1, 100).unsqueeze(1)
y = 3 * x + 0.5 + 0.01 * torch.randn_like(x)
model = torch.nn.Linear(1, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
for _ in range(200):
    optimizer.zero_grad()
    loss = torch.nn.functional.mse_loss(model(x), y)
    loss.backward()
    optimizer.step()
print(f"loss {loss.item():.4f}")
np.save("line.npy", torch.cat([model.weight[0], model.bias]).detach().numpy())
