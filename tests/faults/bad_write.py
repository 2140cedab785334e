import torch

values = torch.ones(2**28, device="cuda")
values.untyped_storage().resize_(4)
torch.cuda.empty_cache()
values.fill_(2)  # here
print(torch.ones(1, device="cuda").item())
