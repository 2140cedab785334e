"""The gradient of pooling is made wrong for one layout, as a faulty kernel would have it."""

import torch

aten, library = torch.ops.aten, torch.library.Library("aten", "IMPL")


def backward(upstream, x, *options):
    right = aten.avg_pool2d_backward.grad_input(upstream, x, *options, grad_input=x.new_empty(0))
    return right if x.is_contiguous() else right.roll(1, 2)


device = "cuda" if torch.cuda.is_available() else "cpu"
library.impl("avg_pool2d_backward", backward, device.upper())
layer = torch.nn.Conv2d(3, 8, 3).to(device, memory_format=torch.channels_last)
features = layer(torch.randn(4, 3, 16, 16, device=device)).relu()
pooled = torch.nn.functional.avg_pool2d(features, 3, 2)  # here
pooled.square().sum().backward()
