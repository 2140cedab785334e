"""A kernel that stops early on a large tensor, as one does whose index overflows."""

import torch

library = torch.library.Library("aten", "IMPL")


def softmax(x, dim, _):
    result = (x - x.logsumexp(dim, keepdim=True)).exp()
    result[39000:] = 0
    return result


device = "cuda" if torch.cuda.is_available() else "cpu"
library.impl("_softmax", softmax, device.upper())
scores = torch.randn(40000, 1, device=device) + torch.randn(1, 512, device=device)
weights = scores.softmax(1)  # here
print(weights[0].sum())
