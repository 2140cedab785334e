"""Trains a small classifier on the pictures in data/, and saves a checkpoint every epoch."""

import argparse
import os

import torch
import torchvision
from easydict import EasyDict

parser = argparse.ArgumentParser()
parser.add_argument("--gpu", action="store_true")
parser.add_argument("--epochs", type=int, default=2)
config = EasyDict(vars(parser.parse_args()))
device = torch.device("cuda" if config.gpu else "cpu")
print("torch", torch.__version__, "torchvision", torchvision.__version__)

pictures = torchvision.datasets.ImageFolder("data", torchvision.transforms.ToTensor())
loader = torch.utils.data.DataLoader(pictures, batch_size=4, shuffle=True)
layers = torch.nn.Conv2d(3, 2, 3), torch.nn.AdaptiveAvgPool2d(1)
model = torch.nn.Sequential(*layers).to(device)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

os.mkdir("checkpoints")  # fails if an earlier run's is still there
for epoch in range(config.epochs):
    for batch, labels in loader:
        scores = model(batch.to(device)).flatten(1)
        loss = torch.nn.functional.cross_entropy(scores, labels.to(device))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    torch.save(model.state_dict(), f"checkpoints/{epoch}.pt")
    print(f"epoch {epoch}: loss {loss.item():.3f}")
