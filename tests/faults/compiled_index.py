import torch

device = "cuda" if torch.cuda.is_available() else "cpu"


@torch.compile
def look_up(table, index):
    doubled = table * 2
    return doubled[index].sin()  # here


found = look_up(torch.randn(10, 4, device=device), torch.tensor([1, 10], device=device))
print((found * 2).sum().item())
