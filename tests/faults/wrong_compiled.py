"""Inductor is given a wrong rule for one operator."""

import torch
from torch._inductor import lowering

lowering.lowerings[torch.ops.aten.atan.default] = lowering.lowerings[torch.ops.aten.sin.default]


@torch.compile
def block(x):
    y = x * 3 + 1
    y = torch.atan(y)  # here
    return y.exp().sum(1)


print(block(torch.randn(8, 8, device="cuda" if torch.cuda.is_available() else "cpu")))
