import torch

counts = torch.zeros(4, device="cuda" if torch.cuda.is_available() else "cpu")
counts /= counts.sum()  # here
print("mean", counts.mean().item())
