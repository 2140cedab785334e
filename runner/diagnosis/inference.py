"""What a prediction, and the state of the card, add to an error that says little."""

from runner.diagnosis.causes import DESCRIPTIONS, cause_of_line
from runner.diagnosis.compatibility import accounts_for
from runner.model.failure import Failure
from runner.model.prediction import Prediction
from runner.model.trial import Observation

NEARLY_FULL = 0.95
SHORT_OF_MEMORY = "cuDNN and cuBLAS can report a lack of working memory with such an error."
_NOT_THE_STACKS_FAULT = ("shm", "out_of_memory", "device_assert", "hardware")


def with_inferred_cause(failure: Failure, seen: Observation, prediction: Prediction) -> Failure:
    if failure.cause == "timeout" and prediction.compiles_ptx:
        advice = f"The driver was probably still compiling its kernels. {prediction.reason}"
        return _inferred(failure, prediction, "stalls compiling PTX", advice)
    if not (cause_of_line(failure.line) or failure.cause == "crash"):
        return failure
    ground = accounts_for(prediction, failure.line)
    if ground and ground.cause == failure.cause:
        return failure.model_copy(update={"advice": ground.reason, "source": None})
    if failure.cause == "arch_unsupported" and prediction.verdict == "runs" and not failure.source:
        advice = "The framework has kernels for this GPU, so suspect code that was compiled apart."
        return failure.model_copy(update={"advice": advice})
    if failure.cause != "unknown":
        return failure
    if ground and ground.cause:
        advice = f"The error names no cause, but this was predicted. {ground.reason}"
        return _inferred(failure, prediction, f"likely {DESCRIPTIONS[ground.cause][0]}", advice)
    memory = seen.gpu_memory
    if memory and memory.total and memory.peak >= NEARLY_FULL * memory.total:
        advice = f"The GPU's memory was {memory.peak / memory.total:.1%} full. {SHORT_OF_MEMORY}"
        return failure.model_copy(
            update={"advice": f"{advice} Try a smaller batch.", "source": None}
        )
    return failure


def is_unpredicted(failure: Failure, prediction: Prediction) -> bool:
    """Whether the GPU's libraries failed, and neither the code nor a caveat accounts for it."""
    if failure.cause in _NOT_THE_STACKS_FAULT or not cause_of_line(failure.line):
        return False
    return accounts_for(prediction, failure.line) is None


def _inferred(failure: Failure, prediction: Prediction, summary: str, advice: str) -> Failure:
    cause = prediction.cause or "arch_unsupported"
    changes = {"cause": cause, "summary": summary, "advice": advice, "is_inferred": True}
    return failure.model_copy(update=changes | {"source": None})
