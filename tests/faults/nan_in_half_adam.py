import torch

device = "cuda" if torch.cuda.is_available() else "cpu"
table = torch.nn.Embedding(10, 4).to(device, torch.float16)
optimizer = torch.optim.Adam(table.parameters(), foreach=True)
for step in range(3):
    loss = table(torch.tensor([step], device=device)).square().mean()
    loss.backward()
    optimizer.step()  # here
    print("loss", loss.item())
