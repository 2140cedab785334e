"""A class without samples has no accuracy, which does no harm. The loss turns NaN later."""

import torch

device = "cuda" if torch.cuda.is_available() else "cpu"
counts = torch.tensor([4.0, 0.0], device=device)
print("accuracy", [each for each in (counts / counts).tolist() if each == each])
for step in range(4):
    loss = torch.tensor(1.5 - step, device=device).log()  # here
    print("loss", loss.item())
