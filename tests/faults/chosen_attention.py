"""Flash attention is made to fail, in a script that asks for it by name."""

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel


def fail(*args, **kwargs):
    raise RuntimeError("the kernel has failed")


library = torch.library.Library("aten", "IMPL")
library.impl("_scaled_dot_product_flash_attention_for_cpu", fail, "CPU")
x = torch.randn(2, 4, 16, 8)
with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
    attended = torch.nn.functional.scaled_dot_product_attention(x, x, x)  # here
