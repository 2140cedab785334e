import torch

device = "cuda" if torch.cuda.is_available() else "cpu"
mask = torch.ones(6, dtype=torch.bool, device=device)
filled = torch.zeros(6, device=device).masked_scatter(mask, torch.ones(2, device=device))  # here
print((filled + 1).sum().item())
