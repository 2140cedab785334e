"""Reading results and NaN from what scripts print."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runner.diagnosis.failures import explain
from runner.diagnosis.not_finite import first_not_finite, sign_of_first, stops_for_nan
from runner.diagnosis.numbers import TOLERANCE, gaps
from runner.guest.output import BoundedLog
from runner.guest.printed import MOST_POINTS, Reader
from runner.model.readings import Series
from runner.model.trial import Observation


def read(text, chunk=1 << 16):
    reader, data = Reader(), text.encode()
    for start in range(0, len(data), chunk):
        reader.add(data[start : start + chunk])
    return [Series(**each) for each in reader.finish()]


def values(text):
    return [value for series in read(text) for value in series.lows]


def apart(one, other):
    found = gaps(read(one), read(other), TOLERANCE).values()
    return {gap.label: gap.place for gap in found if gap.size > 1}


@pytest.mark.parametrize(
    ("line", "results"),
    [
        ("epoch  3 | loss 3.2559 | 0.77 ms", [3, 3.2559]),
        ("[05:48:14] step 10 loss 0.00623", [10, 0.00623]),
        ("2024-05-01 12:00:03,120 INFO val_acc=0.785 [133814.8 it/s]", [0.785]),
        ("{'loss': 1.5, 'train_runtime': 12.3, 'train_samples_per_second': 81.2}", [1.5]),
        ("iter 5: loss 4.2, time 31.55ms, mfu 12.10%", [5, 4.2]),
        ("tensor(0.25, device='cuda:0', grad_fn=<AddBackward0>)", [0.25]),
        ("torch 1.12.1+cu102", []),
        ("saved to /tmp/run-1738/ckpt_12.pt", []),
        ("peak memory: 926 MB", []),
        ("Training took 12.5 seconds", []),
        ("tokens/sec: 1520.3", []),
        ("pid 4411 listening on port 29500", []),
        ("a.py:3: UserWarning: 2 workers are more than 1\n  loader = DataLoader(x, 2)", []),
        ("Test set: Average loss: 0.0491, Accuracy: 9,834", [0.0491, 9834]),
        ("\x1b[32mloss\x1b[0m 1e-05", [1e-5]),
    ],
)
def test_results_are_told_from_other_numbers(line, results):
    assert values(line) == results


def test_progress_bar_gives_only_its_last_values():
    bar = "\rEpoch 0: {}%|██  | 1/4 [00:00<00:00, 35.32it/s, loss={}]"
    assert values(bar.format(25, 1.65) + bar.format(100, 0.68)) == [0.68]


@given(st.lists(st.floats(-1e9, 1e9), min_size=1, max_size=40), st.integers(1, 50))
def test_numbers_survive_any_split_of_the_stream(numbers, chunk):
    (series,) = read("".join(f"loss {each!r}\r\n" for each in numbers), chunk)
    assert list(series.lows) == numbers


@given(st.binary(max_size=300))
def test_any_bytes_give_finite_values(data):
    reader = Reader()
    reader.add(data + b" loss 1e999 nan")
    assert all(math.isfinite(value) for each in reader.finish() for value in each["lows"])


def test_one_odd_value_in_a_long_run_is_kept_in_bounded_memory():
    usual = [f"loss {1 + step % 7 / 1000}\n" for step in range(30000)]
    odd = [*usual[:9000], "loss 1.5\n", *usual[9001:]]
    assert len(read("".join(odd))[0].lows) <= MOST_POINTS
    assert 8800 < apart("".join(usual), "".join(odd))["loss"] <= 9001


@pytest.mark.parametrize(
    ("one", "other", "found"),
    [
        ("loss 1214.6772", "loss 1214.6774", {}),
        ("loss 2.3026", "loss 2.2969", {}),
        ("error 1.2e-7", "error 4.8e-7", {}),
        ("loss 0.2", "loss 0.3", {}),
        ("loss 2.4278\nloss 1.8455", "loss 2.4278\nloss 2.2444", {"loss": 2}),
        ("norm 868.13", "norm 0.00", {"norm": 1}),
        ("norm 131.86", "norm nan", {"norm": 1}),
        ("new line 5\nloss 1.000", "loss 1.000", {}),
    ],
)
def test_rounding_is_no_difference(one, other, found):
    assert apart(one, other) == found


@pytest.mark.parametrize(
    "log",
    [
        "step 10 loss nan",
        "query grad norm nan",
        "query grad norm nan\nvalue grad norm 165.23",
        "blocks.0.attn grad norm: nan\nblocks.1.attn grad norm: 0.3",
        "epoch 1 train loss nan val loss 0.7",
        "loss nan\nvalidation loss 0.7",
        "ep1 mse 0.3\nep2 mse inf",
        "step 1 mse 0.3\nAverage mse inf",
        "{'loss': '1.2', 'epoch': '1'}\n{'loss': 'nan', 'epoch': '2'}",
        "generator: loss=nan\ncritic: loss=0.7",
        "{'loss': nan, 'lr': 0.001}",
        '{"loss": NaN}',
        "loss=tensor(nan, grad_fn=<MeanBackward0>)",
        "loss: 0.5\nloss: inf",
        "tensor([[0.1, nan],\n        [nan, nan]])",
        "Epoch 1: 50%|█████ | 2/4 [00:00<00:00, 45it/s, loss=nan]",
        "| epoch 3 | valid loss   nan | valid ppl      nan",
        "3,nan,0.5",
        "loss -nan",
    ],
)
def test_nan_as_a_result_is_found(log):
    assert first_not_finite(log)


@pytest.mark.parametrize(
    "log",
    [
        "best=inf",
        "best val loss: inf\nbest val loss: 0.5",
        "Validation loss decreased (inf --> 0.512). Saving model",
        "val_loss improved from inf to 0.4",
        "Checking for NaN values",
        "[INFO] nanoGPT is financial information",
        "Namespace(clip=inf, fill=nan)",
        "mask tensor([[0., -inf], [0., 0.]])",
        "loss nan\nloss 0.7\nloss 0.6",
        "initial loss nan\nstep 1 loss 0.7",
        "step 2 loss 2.0 overflow grad_norm inf\nstep 3 loss 1.9 grad_norm 1.0",
        "skipped: True grad_norm: inf\nskipped: False grad_norm: 1.0",
        "Sanity check: val_loss=nan\nEpoch 1: val_loss=0.4",
        "round_0 loss nan\nround_1 loss 0.3",
        "took 3 s grad_norm inf\ntook 300 ms grad_norm 1.0",
        "{'loss': '1.2', 'grad_norm': 'inf'}\n{'loss': '1.1', 'grad_norm': '0.9'}",
        "{'nan_policy': 'nan', 'p': 'inf'}",
        "train loss 0.9 val loss nan\ntrain loss 0.8 val loss 0.7",
        "step1 grad norm inf\nstep2 grad norm 1.2",
        "[1/9] grad norm inf\n[2/9] grad norm 1.2",
        "loss 2.5 grad norm inf\nloss 2.4 grad norm 1.2",
        "12:00:01 INFO grad norm inf\n12:00:02 INFO grad norm 1.2",
        "0/4 [00:00<?, ?it/s, loss=nan]\r2/4 [00:00<00:00, 45it/s, loss=0.7]",
        "grad_norm 1.5\ngrad_norm inf\ngrad_norm 1.2",
        "a.py:3: RuntimeWarning: NaN is in the data\n  x = nan",
        "loaded /data/nan/inf.txt",
        "no NaN found",
    ],
)
def test_nan_as_a_word_or_a_placeholder_is_not(log):
    assert not first_not_finite(log)


@pytest.mark.parametrize(
    ("log", "sign"),
    [
        ("step 0 best=inf\nepoch loss nan", "loss nan"),
        ("{'loss': '0.5'}\n{'loss': 'nan'}", "loss': 'nan"),
        ("loss nan\nloss 0.5\nloss nan", None),
        ("loss \x1b[31mnan", None),
        ("loss 0.5", None),
    ],
)
def test_sign_of_nan_is_printed_no_sooner_than_the_nan(log, sign):
    assert sign_of_first(log) == sign


def test_nan_in_the_part_of_a_log_that_is_dropped_is_seen():
    log = BoundedLog(None, None)
    for step in range(30000):
        log.add(f"step {step} loss {'nan' if step == 9000 else 0.5} {'.' * 200}\n".encode())
    assert "step 9000" in first_not_finite(log.text()).line


def raising(error, source="check(loss)"):
    return f'Traceback (most recent call last):\n  File "a.py", line 1, in f\n    {source}\n{error}'


@pytest.mark.parametrize(
    ("log", "expected"),
    [
        ("Loss is nan, stopping training\n{'lr': 0.1}", True),
        (raising("FloatingPointError: Loss became infinite or NaN at iteration=7!"), True),
        (raising("RuntimeError: The total norm for gradients is non-finite"), True),
        (raising("AssertionError", "assert not torch.isnan(loss).any()"), True),
        (raising("AssertionError", "assert len(batch) == 8"), False),
        (raising("AttributeError: `np.NaN` was removed in the NumPy 2.0 release."), False),
        (raising("OSError: cannot read /home/nan/data"), False),
        ("loss nan\n" + raising("RuntimeError: CUDA error: an illegal memory access"), False),
        ("best loss inf\nusage: train.py", False),
    ],
)
def test_script_that_stops_for_nan(log, expected):
    failure = explain(Observation(exit_code=1, duration=1, log=log))
    assert stops_for_nan(failure, log) == expected
