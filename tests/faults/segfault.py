import torch

x = torch.randn(6, 5)
huge = torch.sparse_coo_tensor([[1], [2**40]], [1.0], (6, 5), check_invariants=False)
y = x + huge  # here
print(y.sum())
