"""For `torchrun --nproc-per-node 2`."""

import torch
import torch.distributed as dist

device = "cuda" if torch.cuda.is_available() else "cpu"
dist.init_process_group("gloo")
values = torch.ones(8, device=device)
picked = values.index_select(0, torch.tensor([7 + dist.get_rank()], device=device))  # here
dist.all_reduce((picked * 2).cpu())
