import torch

device = "cuda" if torch.cuda.is_available() else "cpu"
try:
    torch.ones(2, 3, device=device) @ torch.ones(4, 5, device=device)
except RuntimeError:
    print("that one is expected")
table = torch.nn.Embedding(20, 4).to(device)
rows = table(torch.tensor([3, -2], device=device))  # here
print(rows.sum().item())
