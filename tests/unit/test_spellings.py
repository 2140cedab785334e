"""Other spellings read as the clean one does. What is ambiguous or absurd is refused."""

import json
from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runner.cli import main
from runner.cli.parser import parse
from runner.cli.workload_choice import choose_workloads
from runner.model.errors import BadInput
from runner.model.units import parse_duration, parse_size
from runner.stacks.matrix import patterns, values
from runner.stacks.yaml_files import syntax

STACK = "stacks:\n  - torch: 1.6\n"
ID = "torch1.6.0-cuda10.2-cudnn7.6.5-py3.7"


def refusal(read, text):
    with pytest.raises(BadInput) as caught:
        read(text)
    return str(caught.value)


@pytest.mark.parametrize("bom", ["", "\ufeff"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_encoding(matrix, encoding, bom):
    text = f"{bom}{STACK}    name: café 上\n".replace("\n", "\r\n")
    assert [(s.id, s.label) for s in matrix.stacks(text.encode(encoding))] == [(ID, "café 上")]


@pytest.mark.parametrize(
    ("text", "clean"),
    [
        (f"---\n{STACK}---\n", STACK),
        (f"Version: 1.0\nWorkloads:\n{STACK}", STACK),
        ("x-a: &a {torch: 1.6}\n.b: &b {torch: 1.1}\nstacks: [{<<: [*a, *b]}]", STACK),
        ("stacks: [{torch: !!str 1.6}]", STACK),
        (STACK + "    As-Of: 2020/8/1", STACK + "    as_of: 2020-08-01"),
        (STACK + "    python: py38", STACK + "    python: 3.8"),
        (STACK + "    cudnn: 7603", STACK + "    cudnn: 7.6.3"),
        (STACK + "    pip: [Scikit_Learn, PyTorch]", STACK + "    pip: scikit-learn"),
        (STACK + "    system: LibGL1", STACK + "    system: libgl1"),
        (STACK + "    expect: [AWD_LSTM]", STACK + "    expect: {awd-lstm: fail}"),
        (STACK + f"    note: {json.dumps('🙂')}", STACK + "    note: 🙂"),
    ],
)
def test_stack_reads_as_the_clean_one(matrix, text, clean):
    assert matrix.stacks(text) == matrix.stacks(clean)


@pytest.mark.parametrize(
    ("entry", "clean"),
    [
        ("AWD_LSTM", "awd-lstm"),
        ("command: a\xa0--gpu\xa0", "{command: a --gpu}"),
        ("{command: a, Network: Yes, root: OFF}", "{command: a, network: true}"),
        ("{command: a, mounts: {Source: b, Writable: on}}", "{command: a, mounts: 'b:RW'}"),
        ("command: a\n    match: |\n      b\n", "{command: a, match: b}"),
    ],
)
def test_workload_reads_as_the_clean_one(matrix, entry, clean):
    assert matrix.workloads(f"workloads:\n  - {entry}") == matrix.workloads(f"workloads: [{clean}]")


def test_own_workload_keeps_a_name_that_is_like_a_builtins(matrix):
    text = STACK + "    expect: [Smoke]\nworkloads: [{name: Smoke, command: a}]"
    assert matrix.stacks(text)[0].request.expect == {"Smoke": "fail"}
    chosen = choose_workloads(
        parse(["run", "--workload", "Smoke", "AWD_LSTM"]), matrix.entries(text)
    )
    assert [(w.name, w.builtin) for w in chosen] == [("Smoke", None), ("awd-lstm", "awd-lstm")]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("cuda: 10.10", "not a CUDA version"),
        ("cuda: [10,1]", "'1' is not a CUDA version"),
        ("python: [3.9, 3.1]", "write 3.10"),
        ("cudnn: 9100", "not a cuDNN version"),
        ("mxnet: 1,6", "Write it like 1.6"),
        ("mxnet: [1,6]", "'6' is not a release"),
        ("mxnet: 1.5 1.6", "Several go in a list"),
        ("mxnet: 1.6+cu999", "not a release"),
        ("mxnet: 1." + "6" * 5000, "over 1,000 characters"),
        ("as_of: 01/02/2020", "with the year first"),
        ("as_of: 9999-12-31", "not a date"),
        ("pip: requirements.txt", "go in `requirements`"),
        ("pip: !include more.yaml", "'!include' for a tag"),
        ("note: !!python/object/apply:os.getcwd []", "for a tag"),
        ("note: error: none", "quote a value that holds `: `"),
        ("note: *bold*", "This is not YAML"),
        ('note: "C:\\Users"', "in single quotes"),
        ('note: "\\Uffffffff"', "in single quotes"),
        ('note: "\\ud800"', "is no character"),
        ("note: 'open\n\n\n", "Close the quotation mark"),
        ("pip: [six\nworkloads: smoke", "Close the bracket"),
        ("note: a\x1b", "control character"),
        ("\u200bcuda: 10.1", "does not show"),
        ("workloads: [smoke]", "belongs at the top level"),
        ("trials: 3", "in an entry under `workloads`"),
    ],
    ids=lambda value: value[:25],
)
def test_stack_is_refused_at_its_line(matrix, line, words):
    said = refusal(matrix.stacks, f"{STACK}    {line}")
    assert "matrix.yaml:3: " in said
    assert words in said


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("survive: 1:30", "not a duration"),
        ("survive: 31d", "at most 30d"),
        ("trials: 1.000", "a whole number"),
        ("network: host", "neither true nor false"),
        ("shm_size: " + "9" * 400 + "g", "not a size"),
        ("setup: ! grep nan log", "in quotes if it starts with !"),
        ("args: --name 'a", "give a list of arguments"),
        ("project: ''", "This path is blank"),
        ("env: [A=1]", "as in {name: value}"),
        ("mounts: {data: }", "needs a target"),
        ("match: a{99999999999999999999}", "not a regular expression"),
        ("match: " + "(" * 499 + ")" * 499, "not a regular expression"),
        ("match: (\\w+\\s*)+failed", "can take hours"),
        ("match: Error(.|\\s)*failed", "can take hours"),
        ('match: "\\bnan"', "would never match"),
        ("match: \u201cnan\u201d", "would never match"),
    ],
    ids=lambda value: value[:25],
)
def test_workload_is_refused_at_its_line(matrix, line, words):
    said = refusal(matrix.workloads, f"workloads:\n  - command: a\n    {line}")
    assert "matrix.yaml:3: " in said
    assert words in said


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (f"{STACK}---\nworkloads: [smoke]", ":4: a second YAML document"),
        (f"```yaml\n{STACK}```", "Remove Markdown's"),
        (f"{STACK}Version: 2", "Upgrade cudamatrix"),
        (f"{STACK}workload:", ":3: Unknown key `workload`"),
        (f"{STACK}common: &a 1", "starts with x-"),
        (f"{STACK}    PyTorch: 1.1", "`torch` and `PyTorch` are the same key"),
        ("stacks:\n  - <<: {torch: 1.1}\n    <<: {torch: 1.6}", ":3: `<<` is repeated"),
        ("stacks:\n\xa0\xa0- torch: 1.6", ":2: this key has a no-break space"),
        ("# 上\n\ngpus: T4".encode("utf-16")[:-1], ":3: This is not UTF-8"),
        ("workloads: {command: a, match: ошибка}".encode("cp1251"), ":1: This is not UTF-8"),
    ],
)
def test_file_is_refused(matrix, text, words):
    assert words in refusal(matrix.stacks, text)


@pytest.mark.parametrize(
    "text", [r"(\d+\.)+\d+", r"(.*\n)*Error", "(CUDA|cuDNN)+", r"\(a+\)+", r"[\s\S]*", "[[]"]
)
def test_usual_pattern_is_taken(text):
    assert patterns.pattern(text) == text


def layered(first, form):
    """Each of 9 levels has the one below it 8 times."""
    lines = (f"x-{n}: &a{n} {form.replace('@', f'*a{n - 1}')}" for n in range(1, 10))
    return "\n".join([f"x-0: &a0 {first}", *lines])


@pytest.mark.timeout(30)
@pytest.mark.parametrize(
    "text",
    [
        layered("a", f"[{'@, ' * 8}]"),
        layered("{}", f"{{<<: [{'@, ' * 8}]}}"),
        layered("a", "{abc: @, abC: @, aBc: @, aBC: @, Abc: @, AbC: @, ABc: @, ABC: @}"),
        f"x-0: &a {'a' * 2000}\nstacks: [{'*a, ' * 1000}]",
        "a: &a {<<: *a}",
    ],
    ids=["lists", "merges", "keys alike", "long text", "circle"],
)
def test_aliases_that_explode(matrix, text):
    assert "repeats too much" in refusal(matrix.entries, text)


def test_reading_stops_at_a_limit(matrix, monkeypatch):
    monkeypatch.setattr(syntax, "MAX_VALUES", 50)
    assert ":50: this is past" in refusal(matrix.entries, "- a\n" * 100 + "'")
    assert ":21: this is past" in refusal(matrix.entries, "[\n" * 100_000)


def many(form, number):
    return [form.format(n) for n in range(number)]


def test_limits_on_stacks_and_cells(matrix, capsys):
    def text(releases, workloads):
        stacks = {"torch": many("1.{}", releases), "cudnn": many("9.{}", 50)}
        own = [{"name": name, "command": "a"} for name in many("w{}", workloads)]
        return json.dumps({"stacks": stacks, "workloads": own})

    assert len(matrix.entries(text(40, 10)).requests(0)) == 2000
    assert ":1: The lists multiply to over 2,000" in refusal(matrix.entries, text(41, 1))
    assert ":1: With 11 workloads" in refusal(matrix.entries, text(40, 11))
    matrix.entries(text(1, 11))
    flags = ["--torch", *many("1.{}", 40), "--cudnn", *many("9.{}", 50)]
    assert main(["run", "--matrix", str(matrix.path), "--device=cpu", *flags]) == 2
    assert "over 20,000 cells" in capsys.readouterr().err


@pytest.mark.parametrize("path", ["~nobody-at-all", "a" * 300, "loop"])
@pytest.mark.parametrize("key", ["command: a, project", "script"])
def test_path_that_cannot_exist(matrix, capsys, key, path):
    (matrix.path.parent / "loop").symlink_to("loop")
    matrix.entries(f"{STACK}workloads: [{{{key}: {path}}}]")
    assert main(["run", "--matrix", str(matrix.path), "--device=cpu"]) == 2
    assert "matrix.yaml:3: There is no" in capsys.readouterr().err


@given(st.dates(date(2000, 1, 1), date(2099, 12, 31)), st.sampled_from("-/."))
def test_any_day_with_the_year_first(day, mark):
    assert values.day(f"{day.year}{mark}{day.month}{mark}{day.day:02}") == day


@given(st.integers(7, 9), st.integers(0, 9), st.integers(0, 99))
def test_any_cudnn_as_torch_prints_it(major, minor, patch):
    number = major * (10_000 if major == 9 else 1000) + minor * 100 + patch
    assert values.cudnn(str(number)) == f"{major}.{minor}.{patch}"


@given(st.text("0123456789.,+-cuvxmsg \n٣²", max_size=10))
def test_any_value_is_refused_with_an_example_or_is_stable(text):
    for read in (values.release, values.cuda, values.cudnn, values.python):
        try:
            clean = read(text)
        except ValueError as error:
            assert "rite " in str(error)  # noqa: PT017
        else:
            assert read(clean) == clean
            assert set(clean) <= set("0123456789.+cu")
    for read in (parse_duration, parse_size):
        try:
            assert read(text) > 0
        except ValueError as error:
            assert repr(text) in str(error)  # noqa: PT017
