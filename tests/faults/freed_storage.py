import torch

weight = torch.ones(2000, 2000, requires_grad=True)
x = torch.ones(2000, 2000, requires_grad=True)
product = weight * x  # here
total = product.sum()
weight.untyped_storage().resize_(0)
total.backward()
