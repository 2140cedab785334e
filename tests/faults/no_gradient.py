import torch

device = "cuda" if torch.cuda.is_available() else "cpu"
x = torch.rand(3, device=device, requires_grad=True)
y = torch.polygamma(1, x) * torch.igamma(x, x + 1)  # here
total = y.sum()
total.backward()
