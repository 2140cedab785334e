import torch
import triton
import triton.language as tl


@triton.jit
def scatter_far(out, far):
    tl.store(out + far, 1.0)


values = torch.zeros(16, device="cuda")
scatter_far[(1,)](values, 2**40)  # here
print((values + 1).sum().item())
