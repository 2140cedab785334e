import torch

values = torch.tensor([4.0, -1.0], device="cuda" if torch.cuda.is_available() else "cpu")
roots = values.sqrt()  # here
unused = torch.where(values > 0, values.log(), 0)
print("mean", sum(roots.tolist()) / 2)
