"""Which of the user's requirements cannot be had together."""

import re
from collections.abc import Callable, Sequence

from packaging.utils import canonicalize_name

from runner.model.stack import Stack


def explain(stack: Stack, said: str, can_have: Callable[[Sequence[str]], bool]) -> str:
    """`said` is the resolver's own account, which follows the names."""
    request = stack.request
    asked = [*request.pip, *request.links, *request.constraints]
    words = set(map(canonicalize_name, re.findall(r"[\w.-]*\w", said)))
    named = [text for text in asked if canonicalize_name(re.split(r"[^\w.-]", text)[0]) in words]
    clash = asked if can_have(named) else named
    for text in list(clash):
        if not can_have(rest := [other for other in clash if other != text]):
            clash = rest
    names = [f"`{t}` ({request.origins[t]})" if t in request.origins else f"`{t}`" for t in clash]
    if len(names) > 1:
        return f"{' and '.join(names)} clash. Loosen one, or override it in `pip`. {said}"
    if names:
        held = f"{stack.framework} {stack.version} and Python {stack.python}"
        return (
            f"{names[0]} cannot be had with {held if stack.build else 'this image'}. "
            f"Loosen it, or override it in `pip`. {said}"
        )
    return said
