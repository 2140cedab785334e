"""The `share` commands."""

import re
from argparse import Namespace
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from runner.cli.call import HOST_LACKS, INTERRUPTED, OK, Call
from runner.cli.parser import program
from runner.diagnosis.suitability import best_first, suitability_of
from runner.model.errors import BadInput
from runner.model.events import Event
from runner.model.files import check_replaceable
from runner.model.known_good import REPOSITORY, KnownGood
from runner.model.stack import Stack, starts_id
from runner.store.bundles import is_bundle
from runner.store.records import read_record, record_paths
from runner.store.results import read_store, store_path
from runner.views.results import sharing as views

if TYPE_CHECKING:
    from runner.sharing.send import Offer, Sharing


def share(call: Call) -> int:
    call.learn_secrets_of_matrix()
    ways = {"push": _push, "save": _save, "export": _export, "list": _list, "pull": _pull}
    return ways[call.arguments.way](call)


def _push(call: Call) -> int:
    from runner.sharing.send import push

    repository = call.arguments.repository.rstrip("/")
    if not re.fullmatch(REPOSITORY, repository) or "/" not in repository:
        raise BadInput(
            "That is no repository. Write it in lower case, with no https:// and no tag, like "
            "registry.example/me/torch. Each stack gets a tag of its own."
        )
    call = _with_results(call)
    return _tell(call, push(_offer(call, _chooser(call)), repository, call.context))


def _save(call: Call) -> int:
    from runner.sharing.send import save

    path = call.arguments.file
    if path.is_dir() or path.suffix in (".json", ".gz", ".tgz", ".zip", ".xz", ".zst"):
        raise BadInput(f"{path} would be a plain tar file. Give a name such as images.tar.")
    can_force = path.is_file() and not path.is_symlink()
    cure = "Give another name, or --force." if can_force else "Give another name."
    check_replaceable(path, lambda: call.arguments.force or is_bundle(path), cure)
    call = _with_results(call)
    return _tell(call, save(_offer(call, _chooser(call)), path, call.context))


def _export(call: Call) -> int:
    from runner.sharing.send import Offer, export

    call = _with_results(call)
    is_chosen = _chooser(call)
    known = [record for record in _known(call) if is_chosen(record.stack.id)]
    has_run = store_path(call.context.project).exists()
    nothing = Offer([], is_chosen, None, call.arguments.allow_cpu, call.masker)
    offer = _offer(call, is_chosen, may_be_empty=bool(known)) if has_run or not known else nothing
    return _tell(call, export(offer, known, call.arguments.folder))


def _with_results(call: Call) -> Call:
    arguments = call.arguments
    if arguments.env:
        from runner.cli.own_environment import proven

        return proven(call)
    if arguments.script or arguments.rest or arguments.trials:
        raise BadInput(
            "`share` runs trials only for your own environment. Name that with --env, or `run` "
            "the workload first and then share without it."
        )
    return call


def _chooser(call: Call) -> Callable[[str], bool]:
    """By id. --stack may also name one that an earlier command made from flags."""
    if call.arguments.stack:
        return _named_by(call, call.arguments.stack)
    ids = {stack.id for stack in _listed(call)}
    return lambda name: not ids or name in ids


def _named_by(call: Call, wanted: Sequence[str]) -> Callable[[str], bool]:
    named = {stack.id for stack in _listed(call) if stack.request.name in wanted}
    return lambda name: name in named or any(starts_id(text, name) for text in wanted)


def _listed(call: Call) -> list[Stack]:
    return call.selection.stacks(None) if call.selection.names_stacks else []


def _offer(call: Call, is_chosen: Callable[[str], bool], *, may_be_empty: bool = False) -> "Offer":
    from runner.commands.stored_secrets import learn_stored
    from runner.sharing.evidence import evidence_by_stack
    from runner.sharing.send import Offer

    arguments = call.arguments
    with read_store(store_path(call.context.project)) as store:
        learn_stored(call.masker, store.answers())
        found = evidence_by_stack(store)
    offer = Offer(found, is_chosen, _workloads(arguments, call), arguments.allow_cpu, call.masker)
    ran = sorted({name for tested in found for name in tested.names})
    cure = f"Run it first, or give --stack one of: {', '.join(ran)}." if ran else "Run it first."
    if not (offer.latest() or may_be_empty):
        raise BadInput(f"None of those stacks has results here. {cure}")
    for text in () if may_be_empty else arguments.stack or ():
        if not any(map(_named_by(call, [text]), ran)):
            raise BadInput(f"No stack {text} has results here. {cure}")
    return offer


def _workloads(arguments: Namespace, call: Call) -> set[str] | None:
    if not arguments.workload or arguments.script or arguments.rest:
        return None
    return {*arguments.workload, *call.selection.files_workloads()}


def _tell(call: Call, sharing: "Sharing") -> int:
    is_export = call.arguments.way == "export"
    document = views.sharing_json(sharing)
    call.show(document, views.sharing_document(sharing, is_export))
    if sharing.problem:
        raise sharing.problem
    return OK if sharing.shared else HOST_LACKS


def _known(call: Call) -> list[KnownGood]:
    known = []
    for path in record_paths(call.context.project):
        try:
            known.append(read_record(path))
        except BadInput as error:
            call.progress(Event("warning", f"Passed over: {error}"))
    return known


def _failed_here(call: Call) -> dict[str, str]:
    from runner.commands.stored_secrets import learn_stored
    from runner.sharing.evidence import contradictions, evidence_by_stack

    if not (path := store_path(call.context.project)).exists():
        return {}
    with read_store(path) as store:
        learn_stored(call.masker, store.answers())
        return contradictions(evidence_by_stack(store))


def _list(call: Call) -> int:
    arguments, selection = call.arguments, call.selection
    has_card = arguments.gpu_model or selection.devices.gpu
    card, *more = selection.cards_to_check() if has_card else [None]
    if more:
        raise BadInput("`share list` compares with one GPU. Give --gpu-model once.")
    ranked = best_first(_known(call), card, _failed_here(call))
    document = {"records": [views.fit_json(*pair) for pair in ranked]}
    call.show(document, views.records_document(ranked, card))
    return OK


def _pull(call: Call) -> int:
    from runner.sharing.receive import receive

    arguments, gpu, known = call.arguments, call.selection.devices.gpu, _known(call)
    if gpu and known and not (arguments.wanted or arguments.allow_cpu):
        known = [record for record in known if not record.is_cpu_only]
        if not known:
            raise BadInput("Every record has CPU evidence only. Name one, or give --allow-cpu.")
    call.announce_device()
    failed_here = _failed_here(call)
    received = receive(arguments.wanted, known, failed_here, gpu, call.context)
    pairs = [
        (each, suitability_of(each.record, gpu.card if gpu else None, failed_here))
        for each in received
    ]
    document = {"pulled": [views.received_json(*pair, program()) for pair in pairs]}
    call.show(document, views.received_document(pairs, program()))
    if any(each.smoke.interrupted for each in received):
        return INTERRUPTED
    return OK if any(each.is_usable for each in received) else HOST_LACKS
