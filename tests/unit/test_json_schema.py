"""The JSON Schema for editors agrees with what cudamatrix reads."""

import json
import re

import pytest
import yaml
from jsonschema import Draft7Validator
from pydantic import ValidationError

from runner.stacks.matrix import schema
from tests.support.cli import ROOT

SCHEMA = json.loads(schema.json_schema())
# For each model, the least that it needs, and a value for each key.
EXAMPLES = {
    schema.MatrixFile: (
        "{}",
        "{stacks: {torch: 1.6}, exclude: {cuda: 10.2}, workloads: smoke, gpus: T4, version: 1}",
    ),
    schema.StackEntry: (
        "{torch: 1.6}",
        """{torch: auto, mxnet: 1.4, cuda: 10.2, cudnn: 9.1, python: 3.8, image: 'a/b:1', env: /a,
        source: conda-forge, pip: numpy<1.20, requirements: none, system: libgl1, nvcc: true,
        expect: fail, as_of: '2019-06-30', name: production, note: why}""",
    ),
    schema.ExcludeEntry: (
        "{torch: 1.6}",
        "{torch: 1.6, mxnet: 1.4, cuda: 10.2, cudnn: 7.6, python: 3.6, reason: why}",
    ),
    schema.WorkloadEntry: (
        "{name: smoke}",
        """{name: awd-lstm, script: a.py, command: ls, builtin: smoke, args: --batch 128,
        env: {A: 1}, trials: 10, timeout: 2m, survive: 90, match: Error, isolation: process,
        project: ., setup: ls, mounts: 'results:rw', network: true, root: 'yes',
        capabilities: SYS_PTRACE, shm_size: 64m, symptom: slow, metric: 'acc (.*)', tolerance: 1%,
        min_change: 0.2}""",
    ),
    schema.MountEntry: ("{source: data}", "{source: /mnt/coco, target: data, writable: true}"),
    schema.GpuEntry: ("{name: V100}", "{name: RTX 3090, driver: 470.86}"),
}


def editor_takes(data, part=SCHEMA):
    return Draft7Validator(part | {"$defs": SCHEMA["$defs"]}).is_valid(data)


def model_takes(data, model):
    try:
        model.model_validate(yaml.load(json.dumps(data), yaml.BaseLoader))
    except ValidationError:
        return False
    return True


def test_it_is_a_schema_that_describes_every_key():
    Draft7Validator.check_schema(SCHEMA)
    assert {"MatrixFile", *SCHEMA["$defs"]} == {model.__name__ for model in EXAMPLES}
    for part in (SCHEMA, *SCHEMA["$defs"].values()):
        assert all(key["description"] for key in part["properties"].values())


@pytest.mark.parametrize("model", EXAMPLES)
def test_both_take_the_same_shapes(model):
    part = SCHEMA["$defs"].get(model.__name__, SCHEMA)
    least, examples = map(yaml.safe_load, EXAMPLES[model])
    assert examples.keys() == model.model_fields.keys()
    for key, example in examples.items():
        is_kind = model is schema.StackEntry and key in ("mxnet", "image", "env")
        entry = ({} if is_kind else least) | {key: example}
        assert model_takes(entry, model), entry
        for shape in (example, [example], [[example]], {"A": example}, {"A": [example]}):
            entry[key] = shape
            assert editor_takes(entry, part) == model_takes(entry, model), entry


MORE_EXAMPLES = [
    """
    stacks:
      - {torch: 2.5.1, cudnn: [9.1, 9.5]}
      - {mxnet: 1.4.0, cuda: 9.2}
      - image: pytorch/pytorch:1.7.0-cuda11.0-cudnn8-devel
    workloads: [lstm-to-gpu, {name: mine, script: repro.py}]
    """,
    """
    x-vision: &vision {python: 3.7, pip: [torchvision]}
    stacks: [{<<: *vision, torch: 1.4}, {<<: *vision, torch: 1.6}]
    """,
    """
    # yaml-language-server: $schema=.cudamatrix/matrix.schema.json
    stacks: [{torch: [1.1, 1.6], system: [libgl1]}]
    workloads:
      - name: train
        project: .
        setup: python -m nltk.downloader punkt
        mounts: [/mnt/coco:data, results:rw]
        command: python train.py --gpu
        survive: 20m
    """,
]


def test_it_takes_the_default_matrix_and_the_examples_in_the_docs(matrix):
    pages = [page.read_text() for page in (ROOT / "docs").glob("*.md")]
    examples = re.findall(r"(?s)```yaml\n(.*?)```", "".join(pages))
    assert examples
    for text in [(ROOT / "matrix.yaml").read_text(), *examples, *MORE_EXAMPLES]:
        Draft7Validator(SCHEMA).validate(yaml.safe_load(text))
        assert matrix.entries(text).content.stacks


@pytest.mark.parametrize(
    "text",
    [
        "stack: [{torch: 1.6}]",
        "stacks: [{torch: 1.6, pyton: 3.7}]",
        "stacks: [{torch: 1.6, mxnet: 1.4}]",
        "stacks: [{cuda: 10.1}]",
        "exclude: [{reason: why}]",
        "workloads: [smok]",
        "stacks: [{torch: 1.6, source: conda}]",
        "stacks: [{torch: 1.6, expect: broken}]",
        "workloads: [{name: smoke, trials: 0}]",
        "workloads: [{name: smoke, timeout: soon}]",
        "workloads: [{command: ls, mounts: [{source: a, writeable: true}]}]",
    ],
)
def test_it_marks_a_mistake(text):
    assert not editor_takes(yaml.safe_load(text))
