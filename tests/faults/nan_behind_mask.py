import torch

device = "cuda" if torch.cuda.is_available() else "cpu"
mask = torch.full((4, 4), float("-inf"), device=device).triu(1)
for step in range(6):
    x = torch.randn(4, 4, device=device)
    weights = (x + mask).softmax(1)
    safe = torch.where(x > 0, x.sqrt(), 0)
    loss = (weights.sum() + safe.sum() * 0 - step).log()  # here
    print("loss", loss.item())
