import torch

device = "cuda" if torch.cuda.is_available() else "cpu"
step = 2**34 if device == "cuda" else 2**26
kept = []
for _ in range(3):
    kept.append(torch.empty(step // 4, device=device))
small = torch.empty(step // 32, device=device)
too_much = torch.empty(2**46, device=device)  # here
