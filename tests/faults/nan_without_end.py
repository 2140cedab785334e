"""Training that never ends, and that a tracer slows so much that its NaN comes far later."""

import itertools

import torch

budget = torch.tensor(50_000.0, device="cuda" if torch.cuda.is_available() else "cpu")
for step in itertools.count():
    budget -= 1
    loss = budget.sqrt()  # here
    if step % 1000 == 0:
        print("loss", loss)
