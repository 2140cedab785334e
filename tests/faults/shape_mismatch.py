import torch

device = "cuda" if torch.cuda.is_available() else "cpu"
layer = torch.nn.Linear(64, 10).to(device)
out = layer(torch.randn(128, 32, device=device))  # here
