"""How people write the calls that reach some of torch's inner operators."""

import ast
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from runner.model.findings import Call

_ATTENTION = (
    "F.scaled_dot_product_attention(query, key, value, attn_mask=attn_bias, "
    "dropout_p=dropout_p, is_causal=is_causal, scale=scale)"
)
_NORMALISED = "weight=weight, bias=bias, training=training"
_WINDOW = "kernel_size, stride=stride, padding=padding"
# Each name stands for the operator's argument of that name, and N for its number of dimensions.
_FORMS = {
    r"_scaled_dot_product_(flash|efficient|cudnn)_attention(_for_cpu)?": _ATTENTION,
    r"nll_loss(2d)?_forward": (
        "F.nll_loss(self, target, weight=weight, ignore_index=ignore_index, reduction=reduction)"
    ),
    r"binary_cross_entropy": "F.binary_cross_entropy(self, target, weight=weight)",
    r"reflection_pad\dd": 'F.pad(self, padding, mode="reflect")',
    r"replication_pad\dd": 'F.pad(self, padding, mode="replicate")',
    r"_cdist_forward": "torch.cdist(x1, x2, p=p)",
    r"_pdist_forward": "torch.pdist(self, p=p)",
    r"embedding": "F.embedding(indices, weight, padding_idx=padding_idx, sparse=sparse)",
    r"_embedding_bag(_forward_only)?": (
        "F.embedding_bag(indices, weight, offsets, mode=mode, sparse=sparse, "
        "per_sample_weights=per_sample_weights, include_last_offset=include_last_offset)"
    ),
    r"(cudnn|native)_batch_norm": f"F.batch_norm(input, running_mean, running_var, {_NORMALISED})",
    r"native_layer_norm": "F.layer_norm(input, normalized_shape, weight=weight, bias=bias)",
    r"native_group_norm": "F.group_norm(input, group, weight=weight, bias=bias)",
    r"convolution": (
        "F.convNd(input, weight, bias=bias, stride=stride, padding=padding, dilation=dilation, "
        "groups=groups)"
    ),
    r"_softmax": "torch.softmax(self, dim)",
    r"_log_softmax": "torch.log_softmax(self, dim)",
    r"max_pool\dd_with_indices": f"F.max_poolNd(self, {_WINDOW}, ceil_mode=ceil_mode)",
    r"avg_pool\dd": f"F.avg_poolNd(self, {_WINDOW}, ceil_mode=ceil_mode)",
    r"_adaptive_avg_pool\dd": "F.adaptive_avg_poolNd(self, output_size)",
    r"upsample_nearest\dd": "F.interpolate(self, size=output_size)",
    r"upsample_bilinear2d": (
        'F.interpolate(self, size=output_size, mode="bilinear", align_corners=align_corners)'
    ),
}
_NAMED = {"reduction": ("none", "mean", "sum"), "mode": ("sum", "mean", "max")}
_DEFAULTS = {
    "ignore_index": -100,
    "padding_idx": -1,
    "reduction": 1,
    "mode": 1,
    "groups": 1,
    "p": 2,
}


class PublicCall(NamedTuple):
    function: str
    arguments: list[str]
    attention_backend: str | None = None


def public_call(call: Call, text_of: Callable[[Any], str]) -> PublicCall | None:
    """`text_of` writes one argument's value. None if the operator has no such form."""
    form = next((form for name, form in _FORMS.items() if re.fullmatch(name, call.name)), None)
    if not (form and call.operator.startswith("aten::")) or call.arguments.get("transposed"):
        return None
    written = ast.parse(form, mode="eval").body
    assert isinstance(written, ast.Call)
    arguments = [text_of(call.arguments.get(ast.unparse(each))) for each in written.args]
    for keyword in written.keywords:
        name = ast.unparse(keyword.value)
        value: Any = call.arguments.get(name, 0 if name == "mode" else None)
        if isinstance(keyword.value, ast.Constant):
            arguments.append(f"{keyword.arg}={text_of(keyword.value.value)}")
        elif not _is_default(name, value):
            shown = text_of(_NAMED[name][value] if name in _NAMED else value)
            arguments.append(f"{keyword.arg}={shown}")
    digit = re.search(r"(\d)d", call.name)
    dimensions = digit[1] if digit else str(len(call.tensors[0].shape) - 2)
    function = ast.unparse(written.func).replace("Nd", f"{dimensions}d")
    backend = re.match(r"_scaled_dot_product_(\w+?_attention)", call.name)
    return PublicCall(function, arguments, backend[1].upper() if backend else None)


def _is_default(name: str, value: Any) -> bool:
    if isinstance(value, list):
        return set(value) <= {"padding": {0}, "dilation": {1}}.get(name, set())
    return value is None or value == _DEFAULTS.get(name, 0)
