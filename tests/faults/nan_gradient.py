import torch

x = torch.zeros(3, requires_grad=True, device="cuda" if torch.cuda.is_available() else "cpu")
distance = x.square().sum().sqrt()  # here
(distance + 1).backward()
print("gradient", x.grad)
