"""Matrix files as people write them."""

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from runner.guest.workloads import parameters
from runner.model.errors import BadInput
from runner.model.units import parse_duration
from runner.stacks.matrix import schema, values

CLEAN = "stacks:\n  - torch: 1.10\n    cuda: 11.3\n"
reuses_its_folder = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace("\n", "\r\n"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        f"# Größe\n{CLEAN}".encode("cp1252"),
        "version: 1\nstacks: {torch: '1.10.x', cuda: CUDA 11.3.1}\nworkloads:\n",
        "stacks:\n  - <<: &shared {cuda: 11.3, torch: 1.1}\n    torch: 1.10\n",
    ],
)
def test_other_spellings_read_the_same(matrix, text):
    assert [s.id for s in matrix.stacks(text)] == ["torch1.10.2-cuda11.3-cudnn8.2.0-py3.7"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "is empty"),
        ("stacks: []", "No stack is left"),
        ("stack:\n  - torch: 1.6", ":1: Unknown key `stack`. Did you mean stacks?"),
        (CLEAN + "    pyton: 3.7", ":4: Unknown key `pyton`. Did you mean python?"),
        ("Stacks:\n  - Torch: 1.6\n\n    Cuda: x", ":4: 'x' is not a CUDA version"),
        (CLEAN + "    cuda: 10.2", ":4: `cuda` is repeated"),
        (CLEAN + "\tpython: 3.7", ":4: YAML allows no tab"),
        (CLEAN.replace("torch: ", "torch:\xa0"), "Line 2 has a no-break space"),
        (CLEAN + "    python:", ":4: `python` has no value"),
        (CLEAN + "    mxnet: 1.4", ":2: A stack needs exactly one of"),
        (CLEAN + "    pip: ['--index-url=x']", ":4: '--index-url=x' is not a package"),
        (CLEAN + '    pip: ["a\\nRUN b"]', "is not a package"),
        (CLEAN + "    pip: ['a @ https://me:secret@host/a.whl']", "//***@host"),
        ('stacks: [{image: "a\\nRUN b"}]', "is not an image name"),
        ("stacks: [{env: /opt/venv, pip: six}]", "used as it is. Remove `pip`"),
        ("stacks: [{torch: 1.6.0+cu101, cuda: 10.2}]", "Keep one"),
        ("stacks: [1.6]", ":1: Expected `key: value`"),
        ("version: 2\nnew-key: 1", "Upgrade cudamatrix"),
        (CLEAN + "exclude: [{reason: why}]", "would exclude every stack"),
        ("a: &a [*a]", "nests or repeats too much"),
        (b"stacks:\n  - name: caf\xe9", ":2: This is not UTF-8"),
        ("#" * 1_000_001, "over 1 MB"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_mistake_in_stacks_names_its_line_and_cure(matrix, text, words):
    with pytest.raises(BadInput) as refusal:
        matrix.stacks(text)
    assert words in str(refusal.value)


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ("smok", "Did you mean smoke?"),
        ("script: absent.py", "There is no script"),
        ("{script: a.py, command: b}", "exactly one of"),
        ("{name: awd-lstm, args: {bach: 2}}", "has no --bach. It takes: --embedding"),
        ("{name: awd-lstm, args: --dropout 1}", "--dropout must be a number from 0 to under 1"),
        ("{name: smoke, trials: 0}", "`trials`"),
        ("{name: smoke, timeout: soon}", "not a duration"),
        ("{name: smoke, timeout: 1m, survive: 1m}", "Keep one"),
        ("{name: smoke, match: '('}", "not a regular expression"),
        ("{name: smoke, env: {A B: 1}}", "not the name of an environment variable"),
    ],
)
def test_mistake_in_workloads_names_its_line_and_cure(matrix, entry, words):
    with pytest.raises(BadInput, match=r"matrix\.yaml:2: ") as refusal:
        matrix.workloads(f"workloads:\n  - {entry}")
    assert words in str(refusal.value)


def test_workload_keys(matrix):
    plain, tuned = matrix.workloads(
        "workloads:\n  - awd-lstm\n"
        "  - {name: big, builtin: awd-lstm, args: {batch: 128}, env: {A: 1.10}, timeout: 1h30m}"
    )
    assert (plain.name, plain.builtin, plain.trials) == ("awd-lstm", "awd-lstm", 3)
    assert (tuned.name, tuned.env, tuned.timeout) == ("big", {"A": "1.10"}, 5400)
    on_cpu = parameters.parse("awd-lstm", tuned.args, on_gpu=False)
    on_gpu = parameters.parse("awd-lstm", tuned.args, on_gpu=True)
    assert (on_cpu.batch, on_gpu.batch, on_gpu.embedding, on_gpu.hidden) == (128, 128, 400, 1152)
    assert on_cpu.hidden < 100


KEYS = st.sampled_from([*schema.StackEntry.model_fields, *schema.WorkloadEntry.model_fields])
SCALARS = st.none() | st.text(max_size=8) | st.sampled_from(["1.6", "10.2", "3.7", "smoke", "2m"])
VALUES = (
    SCALARS
    | st.lists(SCALARS, max_size=2)
    | st.dictionaries(st.text(max_size=3), SCALARS, max_size=2)
)
ENTRIES = st.lists(SCALARS | st.dictionaries(KEYS, VALUES, max_size=3), max_size=2)


@settings(reuses_its_folder, max_examples=300)
@given(st.sampled_from(["stacks", "workloads", "exclude"]), ENTRIES)
def test_any_structure_is_read_or_refused_with_its_place(matrix, section, entries):
    try:
        workloads = matrix.workloads(yaml.safe_dump({section: entries}))
    except BadInput as refusal:
        assert "matrix.yaml:" in str(refusal)  # noqa: PT017
    else:
        assert all(w.builtin or w.script or w.command for w in workloads)


@reuses_its_folder
@given(st.integers(0, len(CLEAN)), st.binary(min_size=1, max_size=3))
def test_any_damage_is_read_or_refused_with_the_files_name(matrix, place, damage):
    try:
        entries = matrix.entries(CLEAN[:place].encode() + damage + CLEAN[place:].encode())
    except BadInput as refusal:
        assert "matrix.yaml" in str(refusal)  # noqa: PT017
    else:
        assert len(entries.content.stacks) <= 1


@given(
    st.integers(8, 19),
    st.integers(0, 9),
    st.sampled_from(["{}.{}", "cu{}{}", "CUDA {}.{}", "{}.{}.243"]),
)
def test_every_spelling_of_a_cuda_version(major, minor, form):
    assert values.cuda(form.format(major, minor)) == f"{major}.{minor}"


@given(st.integers(0, 99), st.integers(0, 99), st.integers(1, 99))
def test_durations_add_up(hours, minutes, seconds):
    assert (
        parse_duration(f"{hours}h {minutes}min{seconds}s") == hours * 3600 + minutes * 60 + seconds
    )
