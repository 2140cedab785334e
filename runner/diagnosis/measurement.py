"""Whether the stack that a process loaded is the one that was asked for."""

from runner.model.lock import Lock
from runner.model.stack import Loaded, Stack, StackFacts
from runner.model.versions import agree


def mismatch(stack: Stack, lock: Lock | None, loaded: Loaded) -> str | None:
    """What differs, in a sentence. An `image` or `env` stack is whatever it turns out to hold."""
    if not (stack.build and lock):
        return None
    if stack.cuda and stack.framework == "torch" and not loaded.built_for_cuda:
        return f"Asked for CUDA {stack.cuda}, but this torch was built without CUDA."
    # A built-in cuDNN that nobody asked for is only the catalogue's note, and the measurement wins.
    cudnn = lock.version_of(stack.build.cudnn_package or "") or stack.request.cudnn
    for what, wanted, found, library in (
        (loaded.framework, stack.version, loaded.version, ""),
        ("Python", stack.python, loaded.python, ""),
        ("CUDA", stack.cuda, loaded.built_for_cuda, ""),
        ("CUDA", stack.cuda, loaded.cuda_runtime, "cudart"),
        ("cuDNN", cudnn, loaded.cudnn, "cudnn"),
    ):
        if wanted and found and not agree(wanted, found):
            if path := loaded.libraries.get(library):
                return (
                    f"Asked for {what} {wanted}, but it loaded {what} {found} from {path}. "
                    "Check LD_LIBRARY_PATH and the base image."
                )
            return (
                f"Asked for {what} {wanted}, but the build holds {what} {found}. "
                "Check which files your index serves, then use --relock."
            )
    return None


def differs(measured: StackFacts, loaded: Loaded) -> str | None:
    """Whether a trial loaded something other than its stack does, as by another Python."""
    found = loaded.facts(measured.id)
    for key in ("version", "python", "cuda", "cudnn"):
        own, other = getattr(measured, key), getattr(found, key)
        if own and other and own != other:
            what = loaded.framework if key == "version" else key
            return (
                f"The stack has {what} {own}, but the workload loaded {other}. "
                "Start it with plain `python`, and install no other in `setup`."
            )
    return None
