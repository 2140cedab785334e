import torch

device = "cuda" if torch.cuda.is_available() else "cpu"
scores = torch.randn(50, 7, device=device)
labels = torch.arange(50, device=device) % 7 + 1
labels[3] = -100
loss = torch.nn.functional.cross_entropy(scores, labels)  # here
print((loss * 2).item())
