"""Reading the values of a call's tensors before it runs, since none can be read after a fault."""

import contextlib
import io
import zipfile
from typing import Any, Dict, List

Json = Dict[str, Any]

MOST_SAVED_BYTES = 30_000_000  # a trial can be sent no more


def add_values(layouts: List[Json], tensors: List[Any], with_floats: bool) -> Dict[int, Any]:
    """Adds a summary to each layout. Returns copies of as many tensors as may be saved."""
    copies, room = {}, MOST_SAVED_BYTES
    # Indices come first, since no other values are as likely to matter.
    order = sorted(range(len(tensors)), key=lambda n: (_is_float(layouts[n]), tensors[n].numel()))
    for index in order:
        layout, tensor = layouts[index], tensors[index].detach()
        if not _is_readable(layout) or (_is_float(layout) and not with_floats):
            continue
        size = tensor.numel() * tensor.element_size()
        with contextlib.suppress(Exception):  # some types can be neither copied nor compared
            if size <= room:
                # A clone, since a view would be saved with all of its storage.
                copies[index] = tensor.cpu().contiguous().clone()
                room -= size
                layout["values"] = _summary(copies[index].view(-1), _is_float(layout))
            elif not _is_float(layout):
                layout["values"] = {"lowest": [int(tensor.min())], "highest": [int(tensor.max())]}
    return copies


def save(copies: Dict[int, Any], path: str, torch: Any) -> None:
    """Each tensor is a file of its own, so that a replay takes no more data than it needs."""
    with zipfile.ZipFile(path, "w") as archive:
        for index, tensor in copies.items():
            content = io.BytesIO()
            torch.save(tensor, content)
            archive.writestr(str(index), content.getvalue())


def _is_float(layout: Json) -> bool:
    return "float" in layout["dtype"] or "complex" in layout["dtype"]


def _is_readable(layout: Json) -> bool:
    if not (layout["is_ordinary"] and all(layout["shape"])):
        return False
    last = sum((size - 1) * step for size, step in zip(layout["shape"], layout["strides"]))
    return bool((layout["offset"] + last + 1) * layout["item_size"] <= layout["storage_bytes"])


def _summary(flat: Any, is_float: bool) -> Json:
    if is_float:
        flat = flat if flat.element_size() >= 4 else flat.float()
        finite = flat[(flat - flat) == 0]
        ends = [[float(finite.min())], [float(finite.max())]] if len(finite) else [[], []]
        has_nan, has_infinity = bool((flat != flat).any()), bool((flat.abs() == 1e999).any())
        return {
            "lowest": ends[0],
            "highest": ends[1],
            "has_nan": has_nan,
            "has_infinity": has_infinity,
        }
    flat = flat.long()
    low, high = int(flat.min()), int(flat.max())
    # The next ones count where the extreme is a marker, such as `ignore_index`.
    return {
        "lowest": [low, int(flat[flat > low].min())] if low < high else [low],
        "highest": [high, int(flat[flat < high].max())] if low < high else [high],
        "is_sorted": bool((flat[1:] >= flat[:-1]).all()),
    }
