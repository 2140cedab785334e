"""How far a shared image's evidence speaks for another GPU."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from runner.diagnosis.compatibility import predict
from runner.model.errors import BadInput, HostProblem
from runner.model.gpu import Card
from runner.model.known_good import GpuModel, KnownGood
from runner.model.prediction import Contents, Prediction
from runner.model.versions import numbers
from runner.stacks.builds import catalogue

Suits = Literal["tested", "likely", "unknown", "no"]


@dataclass(frozen=True)
class Suitability:
    suits: Suits
    reason: str
    """How this GPU differs from the nearest evidence, and what is predicted."""
    similarity: int = 0


def suitability_of(
    record: KnownGood, card: Card | None, failed_here: Mapping[str, str]
) -> Suitability:
    """`failed_here` has this folder's own results against an image, by its content."""
    if record.content in failed_here:
        return Suitability(
            "no", f"The results here speak against it. {failed_here[record.content]}"
        )
    if card is None:
        return Suitability("unknown", "This machine has no GPU to compare with.")
    tested = [each.gpu for each in record.evidence if each.gpu]
    nearest = max(tested, key=lambda gpu: _similarity(gpu, card), default=None)
    similarity = _similarity(nearest, card) if nearest else 0
    if similarity == 4:
        return Suitability("tested", "It passed on this kind of GPU, with this driver.", similarity)
    prediction = _prediction(record, card)
    reason = (
        f"{_difference(nearest, card)} Predicted here: {prediction.verdict}. {prediction.reason}"
    )
    if prediction.verdict == "fails":
        return Suitability("no", reason, similarity)
    is_likely = nearest and (prediction.verdict == "runs" or similarity >= 2)
    return Suitability("likely" if is_likely else "unknown", reason, similarity)


def _similarity(gpu: GpuModel, card: Card) -> int:
    same = (
        True,
        gpu.capability == card.capability,
        gpu.name == card.name,
        gpu.driver == card.driver,
    )
    return (*same, False).index(False)


def _difference(gpu: GpuModel | None, card: Card) -> str:
    if gpu is None:
        return "It has passed only on the CPU."
    if gpu.name == card.name:
        yours = card.driver or "not given"
        return f"It passed on this kind of GPU with driver {gpu.driver}; yours is {yours}."
    return f"It passed on {gpu.card}; yours is {card}."


def _prediction(record: KnownGood, card: Card) -> Prediction:
    stack = record.stack
    if stack.framework is None:
        return Prediction("unknown", "It holds neither torch nor MXNet.")
    source = record.lock.inputs.get("source") if record.lock else None
    wanted = (stack.framework, stack.version, stack.cuda, source)
    builds = (b for b in catalogue.builds() if (b.framework, b.version, b.cuda, b.source) == wanted)
    unlisted = Contents(stack.framework, stack.version, stack.cuda, stack.cudnn)
    return predict(next((Contents.of(build, stack.cudnn) for build in builds), unlisted), card)


def best_first(
    known: Sequence[KnownGood], card: Card | None, failed_here: Mapping[str, str]
) -> list[tuple[KnownGood, Suitability]]:
    def merit(pair: tuple[KnownGood, Suitability]) -> tuple[object, ...]:
        record, found = pair
        on_gpu = sum(each.seconds for each in record.evidence if each.gpu)
        order = -get_args(Suits).index(found.suits)
        return order, found.similarity, on_gpu, numbers(record.stack.version or "")

    return sorted(
        ((record, suitability_of(record, card, failed_here)) for record in known),
        key=merit,
        reverse=True,
    )


def best_of(ranked: Sequence[tuple[KnownGood, Suitability]]) -> KnownGood:
    if not ranked:
        raise BadInput("images/ has no records here. Give a record, an image's name or a file.")
    record, found = ranked[0]
    if found.suits == "no":
        raise HostProblem(
            f"No record suits this machine. The nearest is {record.name}: {found.reason} Name it "
            "to pull it anyway."
        )
    return record
