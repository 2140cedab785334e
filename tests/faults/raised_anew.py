import torch
from torch import nn

scores = torch.randn(2, 10, device="cuda" if torch.cuda.is_available() else "cpu")
labels = torch.tensor([1, 10], device=scores.device)
try:
    with torch.inference_mode():
        loss = nn.functional.cross_entropy(scores, labels)  # here
    print(loss.item())
except Exception as error:
    raise LookupError("the first batch failed") from error
