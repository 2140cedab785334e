"""Operators that only a GPU has, on the CPU. The one that is named is made wrong, and no other."""

import sys

import torch

aten, library = torch.ops.aten, torch.library.Library("aten", "IMPL")
lstm, norm = torch.nn.LSTM(5, 7, 2, batch_first=True), torch.nn.BatchNorm1d(6)
batch = 700_000 if "huge" in sys.argv else 4
x, state = torch.randn(batch, 6, 5, requires_grad=True), torch.zeros(2, batch, 7)
nothing = torch.empty(0)
query, bias = torch.randn(2, 4, 9, 8, requires_grad=True), torch.randn(2, 4, 9, 9)
attended = torch.nn.functional.scaled_dot_product_attention(query, query * 2, query * 3, bias)
weights, output, normed = list(lstm.parameters()), lstm(x)[0], norm(x)
mean, inverse = x.mean((0, 2)), (x.var((0, 2), unbiased=False) + norm.eps).rsqrt()
key, value = (query * 2).detach().requires_grad_(), (query * 3).detach().requires_grad_()
by_torch = torch.nn.functional.scaled_dot_product_attention(query, key, value, bias)
of_rnn = torch.autograd.grad(output, [x, *weights], output.sin())
rnn = (2, 7, 0, 2, True, 0.0, True, False, [], None)
as_under_autocast = [each.view(-1, 1) for each in weights]
of_input = x, weights, 4, nothing, state, state
gain, inverse_rms = torch.randn(5, requires_grad=True), x.square().mean(2, True).rsqrt()
CALLS = {
    "_cudnn_rnn": ([x, as_under_autocast, *of_input[2:], *rnn], [output, *[nothing] * 4]),
    "_fused_rms_norm_backward": (
        [x.sin(), x, [5], inverse_rms, gain, [True, True]],
        torch.autograd.grad(x * inverse_rms * gain, [x, gain], x.sin()),
    ),
    "_cudnn_rnn_backward": (
        [*of_input, output, output.sin(), None, None, *rnn, nothing, [True, False, False, True]],
        [of_rnn[0], None, None, list(of_rnn[1:])],
    ),
    "cudnn_batch_norm": (
        [x, norm.weight, norm.bias, None, None, True, 0.1, norm.eps],
        [normed, *[nothing] * 3],
    ),
    "cudnn_batch_norm_backward": (
        [x, normed.sin(), norm.weight, None, None, mean, inverse, norm.eps, nothing],
        torch.autograd.grad(normed, [x, norm.weight, norm.bias], normed.sin()),
    ),
    "_scaled_dot_product_cudnn_attention": (
        [query, key, value, bias, False],
        [attended, nothing, nothing, nothing, 9, 9, nothing, nothing, nothing],
    ),
    "_scaled_dot_product_cudnn_attention_backward": (
        [
            by_torch.sin(),
            query,
            key,
            value,
            *[nothing] * 4,
            bias,
            nothing,
            nothing,
            9,
            9,
            0.0,
            False,
        ],
        torch.autograd.grad(by_torch, [query, key, value], by_torch.sin()),
    ),
}
for name, (arguments, (first, *others)) in CALLS.items():
    results = (first.detach() * (1.5 if name in sys.argv else 1), *others)
    library.impl(name, lambda *_, results=results, **__: results, "CPU")
    with torch.no_grad():
        getattr(aten, name)(*arguments)
