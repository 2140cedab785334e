"""Mixed precision skips the first steps, whose gradients overflow. The real NaN comes later."""

import torch

device = "cuda" if torch.cuda.is_available() else "cpu"
model = torch.nn.Linear(8, 1).to(device)
optimizer, scaler = torch.optim.SGD(model.parameters(), 1e-6), torch.amp.GradScaler(device)
for step in range(20):
    with torch.autocast(device, torch.float16):
        output = model(torch.full((4, 8), 10.0, device=device)).float()
    loss = output.mean() + torch.tensor(17.5 - step, device=device).log()  # here
    optimizer.zero_grad()
    scaler.scale(loss).backward()
    scaler.unscale_(optimizer)
    norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    scaler.step(optimizer)
    scaler.update()
    print("loss", loss.item(), "grad norm", norm.item())
