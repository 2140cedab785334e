"""Computing an operator's results again on the CPU, by code that does not share its faults."""

import itertools
import math
import re
from typing import Any, Callable, Dict, List, Optional

from .calls import Call, flattened

Arguments = Dict[str, Any]

_ATTENTION = re.compile(r"_scaled_dot_product_(cudnn|flash|efficient)_attention")
_MOST_SCORES = 1 << 26  # of one head
_RNNS = ("rnn_relu", "rnn_tanh", "lstm", "gru")  # by cuDNN's `mode`
# What these give depends on ties, on the order of threads, on a last digit, or on buffers
# that each device fills in its own way.
_AMBIGUOUS = re.compile(
    r"linalg_(svd|eig|qr|lu|ldl)|geqrf|unique|^topk|^argm|^scatter_?$|index_(put|copy)|^put|unpool"
    r"|nearest|quantize|ctc_loss|(log_sigmoid|embedding_bag|multilabel_margin_loss)\w*_backward"
    r"|as_strided|histc|floor_divide|fmod|remainder"
)
# In half precision these lose most of their digits, by design.
_ACCUMULATES = re.compile(
    r"index_add|scatter_|^cum|sampler|linalg_m|(upsample|_pad|embedding).*backw"
)


def has_reference(torch: Any, operator: Any, call: Call, tensors: List[Any]) -> bool:
    """Whether there is one right result, and the CPU can be given the same inputs."""
    name, given = call.name, dict(call.arguments)
    is_ordinary = all(
        type(each) in (torch.Tensor, torch.nn.Parameter)
        and each.layout == torch.strided
        and not (each.is_nested or each.is_quantized or each.is_complex())
        and "float8" not in str(each.dtype)
        for each in tensors
    )
    is_half = any(each.dtype in (torch.float16, torch.bfloat16) for each in tensors)
    is_random = torch.Tag.nondeterministic_seeded in operator.tags
    if _ATTENTION.match(name) or name.startswith("_cudnn_rnn"):
        is_random = bool(given.get("dropout_p") or (given.get("train") and given["dropout"]))
    is_ambiguous = _AMBIGUOUS.search(name) or (is_half and _ACCUMULATES.search(name))
    is_ambiguous = is_ambiguous or given.get("rounding_mode")
    return is_ordinary and call.operator.startswith("aten::") and not (is_random or is_ambiguous)


def name_of_reference(call: Call) -> str:
    return "the plain formula" if _ATTENTION.match(call.name) else "float64 on the CPU"


def compute(torch: Any, operator: Any, call: Call, convert: Callable[[Any], Any]) -> List[Any]:
    """`convert` gives each argument as the reference takes it. Raises if it cannot be done."""
    given = {name: convert(value) for name, value in call.arguments}
    uses_onednn = torch.backends.mkldnn.enabled
    torch._C._set_mkldnn_enabled(False)  # the public switch can be frozen
    try:
        if _ATTENTION.match(call.name):
            return _attention(torch, given, "flash" in call.name and "cpu" not in call.name)
        if call.name in _OF_CUDNN:
            return _OF_CUDNN[call.name](torch, given)
        if call.name == "_fused_rms_norm_backward":  # the CPU has no kernel for it
            operator = torch._decomp.decomposition_table[operator]
        if "half_to_float" in given:
            given["half_to_float"] = False
        items, count = list(given.items()), call.facts["positional"]
        result = operator(*[value for _, value in items[:count]], **dict(items[count:]))
        return flattened(items[0][1] if result is None else result)
    finally:
        torch._C._set_mkldnn_enabled(uses_onednn)


def _attention(torch: Any, given: Arguments, masks_from_the_end: bool) -> List[Any]:
    """One head at a time, so that a long sequence fits. With a gradient, the backward results."""
    query, key, value = given["query"], given["key"], given["value"]
    rows, columns = query.size(2), key.size(2)
    if rows * columns > _MOST_SCORES:
        raise ValueError("too long")
    bias = given.get("attn_bias", given.get("attn_mask"))
    bias = (query.new_zeros(()) if bias is None else bias).expand(*query.shape[:3], columns)
    hidden = torch.ones(rows, columns, dtype=torch.bool, device="cpu")
    hidden = hidden.triu(1 + (columns - rows) * masks_from_the_end) & bool(given.get("is_causal"))
    scale = 1 / math.sqrt(query.size(3)) if given.get("scale") is None else given["scale"]
    upstream = given.get("grad_out", given.get("grad_out_"))
    output = query.new_zeros(*query.shape[:3], value.size(3))
    gradients = [torch.zeros_like(each) for each in (query, key, value)]
    for head in range(query.size(1)):
        shared = head * key.size(1) // query.size(1)
        q, k, v = query[:, head], key[:, shared], value[:, shared]
        scores = q @ k.transpose(1, 2) * scale + bias[:, head]
        weights = scores.masked_fill(hidden, -math.inf).softmax(2).to(v.dtype)
        output[:, head] = weights @ v
        if upstream is not None:
            of_weights = upstream[:, head] @ v.transpose(1, 2)
            of_scores = weights * (of_weights - (of_weights * weights).sum(2, True)) * scale
            gradients[0][:, head] = of_scores @ k
            gradients[1][:, shared] += of_scores.transpose(1, 2) @ q
            gradients[2][:, shared] += weights.transpose(1, 2) @ upstream[:, head]
    return [output] if upstream is None else gradients


def _batch_norm(torch: Any, given: Arguments) -> List[Any]:
    return flattened(torch.ops.aten.native_batch_norm(*given.values()))


def _batch_norm_backward(torch: Any, given: Arguments) -> List[Any]:
    """cuDNN's `save_var` holds the inverse of the deviation, as the native one's does."""
    names = ["grad_output", "input", "weight", "running_mean", "running_var", "save_mean"]
    arguments = [given[name] for name in names] + [
        given["save_var"],
        True,
        given["epsilon"],
        [True] * 3,
    ]
    return flattened(torch.ops.aten.native_batch_norm_backward(*arguments))


def _rnn_weights(given: Arguments) -> List[Any]:
    """Under autocast each comes as one column."""
    gates = {"lstm": 4, "gru": 3}.get(_RNNS[given["mode"]], 1) * given["hidden_size"]
    biases = [(-1,), (-1,)] * (given["weight_stride0"] >= 4)
    projection = [(given["proj_size"], -1)] * bool(given["proj_size"])
    shapes = itertools.cycle([(gates, -1), (gates, -1), *biases, *projection])
    return [each.reshape(shape) for each, shape in zip(given["weight"], shapes)]


def _rnn(torch: Any, given: Arguments) -> List[Any]:
    name, has_biases = _RNNS[given["mode"]], given["weight_stride0"] >= 4
    state = [given["hx"], given["cx"]] if name == "lstm" else given["hx"]
    shared = [state, _rnn_weights(given), has_biases, given["num_layers"], 0.0, given["train"]]
    if given["batch_sizes"]:
        sizes = torch.tensor(given["batch_sizes"], device="cpu")
        return flattened(
            getattr(torch, name)(given["input"], sizes, *shared, given["bidirectional"])
        )
    order = [given["bidirectional"], given["batch_first"]]
    return flattened(getattr(torch, name)(given["input"], *shared, *order))


def _rnn_backward(torch: Any, given: Arguments) -> List[Optional[Any]]:
    inputs = [given["input"], given["hx"], given["cx"], *given["weight"]]
    # Autograd is off inside an operator, and the reference's gradient needs it.
    untraced = torch._C._DisableTorchDispatch
    with torch.overrides.enable_reentrant_dispatch(), torch.enable_grad(), untraced():
        leaves = [each.requires_grad_() for each in inputs if each is not None]
        upstream = [given["grad_output"], given["grad_hy"], given["grad_cy"]]
        pairs = [pair for pair in zip(_rnn(torch, given), upstream) if pair[1] is not None]
        outputs, upstream = map(list, zip(*pairs))
        found = iter(torch.autograd.grad(outputs, leaves, upstream, allow_unused=True))
    return [None if each is None else next(found) for each in inputs]


_OF_CUDNN: Dict[str, Callable[[Any, Arguments], List[Any]]] = {
    "cudnn_batch_norm": _batch_norm,
    "cudnn_batch_norm_backward": _batch_norm_backward,
    "_cudnn_rnn": _rnn,
    "_cudnn_rnn_backward": _rnn_backward,
}
