"""Many kinds of layer, none at fault. Give `bf16` for mixed precision."""

import sys

import torch
from torch import nn

device = "cuda" if torch.cuda.is_available() else "cpu"
# oneDNN's LSTM raises on a processor that has no bfloat16.
if "bf16" in sys.argv:
    torch.backends.mkldnn.enabled = torch.ops.mkldnn._is_mkldnn_bf16_supported()
stem = [nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.GELU(), nn.MaxPool2d(2), nn.GroupNorm(4, 16)]
stem = nn.Sequential(*stem, nn.Upsample(scale_factor=2, mode="bilinear"), nn.AdaptiveAvgPool2d(6))
words, recurrent = nn.Embedding(50, 36), nn.LSTM(36, 32, 2, batch_first=True, bidirectional=True)
attention, head = nn.TransformerEncoderLayer(64, 4, 128, 0.0, batch_first=True), nn.Linear(64, 50)
model = nn.ModuleList([stem, words, recurrent, attention, head]).to(device)
optimizer = torch.optim.AdamW(model.parameters())
mask = nn.Transformer.generate_square_subsequent_mask(16, device)
for _ in range(4):
    images = torch.randn(8, 3, 20, 20, device=device).to(memory_format=torch.channels_last)
    tokens = torch.randint(50, (8, 16), device=device)
    with torch.autocast(device, torch.bfloat16, enabled="bf16" in sys.argv):
        mixed = recurrent(stem(images).flatten(2) + words(tokens))[0]
        logits = head(nn.functional.dropout(attention(mixed, mask)))
        loss = nn.functional.cross_entropy(logits.flatten(0, 1), tokens.flatten())
    optimizer.zero_grad()
    loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1)
    optimizer.step()
    print("loss", loss.item())
