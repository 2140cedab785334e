import torch

table, index = torch.ones(8, device="cuda"), torch.zeros(2, dtype=torch.long, device="cuda")
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    found = table[index]
index.fill_(99)
graph.replay()  # here
print((found + 1).sum().item())
