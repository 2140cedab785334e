"""A backward kernel is made to crash, and in deterministic mode to give wrong numbers instead."""

import ctypes

import torch

aten, library = torch.ops.aten, torch.library.Library("aten", "IMPL")


def backward(upstream, x, *options):
    if not torch.are_deterministic_algorithms_enabled():
        ctypes.string_at(0)
    right = aten.avg_pool2d_backward.grad_input(upstream, x, *options, grad_input=x.new_empty(0))
    return right if x.is_contiguous() else right.roll(1, 2)


library.impl("avg_pool2d_backward", backward, "CPU")
images = torch.randn(4, 3, 16, 16).to(memory_format=torch.channels_last).requires_grad_()
pooled = torch.nn.functional.avg_pool2d(images, 3, 2)  # here
pooled.square().sum().backward()
