"""Finds which beam each of the best candidates came from, as code of 2019 did."""

import torch

beams, words = 4, 10
best = torch.randn(beams, words).flatten().topk(beams).indices
print("from beams", (best / words).tolist())
