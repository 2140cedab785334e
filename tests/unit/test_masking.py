"""What is taken for a secret, and what is not."""

import os
import time
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runner.model.secrets import Masker, masker_for
from runner.model.workload import Workload
from runner.recipes.export import export_files
from runner.store.records import read_record
from tests.release.command import WRITTEN

RANDOM = "q7Zx2Lm9Rt4Vb8Nc1Kd5Hs3Wf6Jp0YgAeUo"
HEX = "3f9a1c7e5b2d8046" * 2


@pytest.fixture(autouse=True)
def no_variables(monkeypatch):
    monkeypatch.setattr(os, "environ", {})


def mask(text, **workload):
    os.environ["PYTEST_CURRENT_TEST"] = ""  # or the test's id would give the secret away
    return masker_for(Workload(name="w", folder=Path(), **workload))(text)


@pytest.mark.parametrize(
    ("form", "secret"),
    [
        *(
            (form, "s3cr3t-Value")
            for form in (
                "HF_TOKEN=§ python a.py",
                'declare -x AWS_SECRET_ACCESS_KEY="§"',
                "environ({'HOME': '/root', 'OPENAI_KEY': '§', 'A': 'b'})",
                '{"apiKey": "§"}',
                '{\\"client_secret\\": \\"§\\"}',
                "Namespace(lr=0.1, hf_token='§')",
                "['a.py', '--hf-token', '§']",
                "python a.py --password § --lr 1",
                "python a.py +wandb.api_key=§ lr=1",
                "  db_password: §",
                "token=§",
                "PGPASSWORD=§",
                "\x1b[32mHF_TOKEN\x1b[0m=§",
                "os.environ['HF_TOKEN'] = '§'",
                "> Authorization: Bearer §",
                "{'authorization': 'Basic §'}",
                "X-Api-Key: §",
                "Cookie: §",
                "postgres://me:§@db.example/x",
                "git+https://§@git.example/x.git",
                "url: /a.bin?x=1&token=§&y=2 (Caused by",
                "https://a.example/b?sv=1&sig=§",
                "`https://a.example/b?rlkey=§`",
                "https://a.example/b?X-Amz-Credential=§&X-Amz-Date=1",
                "curl -u me:§ https://a.example",
                "docker login -u me -p §",
                "wandb login §",
            )
        ),
        *(("got §.", prefix + RANDOM) for prefix in ("hf_", "ghp_", "sk-", "glpat-", "xoxb-")),
        ("id §", "AKIA" + RANDOM[:16].upper()),
        ("§", f"eyJ{RANDOM}.eyJ{RANDOM}.{RANDOM}"),
        ("Invalid token §", HEX),
        ("--key=§", HEX),
        ("https://a.example/§/a.whl", RANDOM),
        ("https://a.example/a.whl?§", HEX),
        ("--password=§", "sunshine"),
        ("DB_PASSWORD=§", "$ecret2024"),
        ("AWS_SECRET_ACCESS_KEY=§", "/JalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY"),
        ("mongodb://me:§@db.example/x", "ab/c#d1"),
        ("--wandb §", HEX + HEX[:8]),
        ("PASSWORD=§", "123456"),
        ("-----BEGIN RSA PRIVATE " + "KEY-----\n§-----END", f"{RANDOM}\n{RANDOM}\n"),
    ],
)
def test_secret_is_masked_and_nothing_else(form, secret):
    assert mask(form.replace("§", secret)) == form.replace("§", "***")


@pytest.mark.parametrize(
    "text",
    [
        "python a.py --max-tokens 512 --max_new_tokens=4096 tokenizer=bert-base-uncased",
        "TOKENIZERS_PARALLELISM=false PWD=/work/project HF_TOKEN_PATH=/a/token",
        "KeyError: 'token_ids'",
        "KeyError: 'HF_TOKEN'",
        "pad_token='[PAD]', eos_token='</s>', unk_token=unknown, bos_token_id=50256",
        "use_auth_token=True, token=None, token=1234, token: hello",
        "12.5 ms/token, loss_per_token=0.53, tokens/s: 1200, num_tokens=123456789",
        "SyntaxError: invalid token, and Unexpected token: identifier",
        "OSError: You must pass a token: log in, or pass `token=<your_token>`",
        '    login(token=args.token, password=os.environ["PW"], api_key=api_key)',
        "    token = tokenizer.convert_ids_to_tokens(ids)",
        "usage: a.py [--hf-token HF_TOKEN] [--password PASSWORD]",
        "error: argument --hf-token: expected one argument",
        "Missing key(s) in state_dict: key=encoder.layer.0.attention.key.weight",
        "forward pass: backward_pass=enabled, cache_key=resnet50",
        "RuntimeError: CUDA error: an illegal memory access was encountered",
        "cuDNN error: CUDNN_STATUS_EXECUTION_FAILED at /pytorch/aten/src/THC/THCGeneral.cpp:405",
        "task-specific-fine-tuning-of-a-model and sk-learn-compatible-estimators",
        f"https://a.example/packages/{HEX}/a.whl?revision={HEX}#sha256={HEX}",
        "https://a.example/search?author=ana&keyword=lstm",
        "cd a&&CONFIG=resnet50_imagenet_2020_final ./run",
        f"git+ssh://git@git.example/a.git@{HEX}",
        "https://me:${TOKEN}@a.example/${TOKEN}/a.whl?token=${TOKEN}",
        'HF_TOKEN=$HF_TOKEN python a.py --password "$PW"',
        f"GPG_KEY={HEX.upper()} NVIDIA_GPGKEY_SUM={HEX} apt-key adv --recv-keys {HEX}",
        "ssh://jsmith@gpu-box --credentials service.json CREDENTIALS=/keys/a",
        "    user, password = parsed.login",
        "--pip tiktoken==0.5 google-auth==2.6.6 google-auth=2.3=pyh6c4a22f_0",
        "adduser --disabled-password runner1 && cat /etc/passwd",
    ],
)
def test_ordinary_text_is_left_alone(text):
    assert mask(text) == text


@pytest.mark.parametrize(
    ("name", "value", "shown"),
    [
        ("HUB", "a-value-of-mine", "${HUB}"),
        ("HOOK", f"https://a.example/{HEX}", "${HOOK}"),
        ("S3", f"{RANDOM}/{RANDOM}", "${S3}"),
        ("DB_PASS", "hunter2", "***"),
        ("NCCL_TOKEN", "a-value-of-mine", "***"),
        ("MODE", "fast", None),
        ("METRIC_KEY", "accuracy", None),
        ("TOKEN_POOLING", "mean", None),
        ("WANDB_MODE", "disabled", None),
        ("STEPS", "100000000", None),
        ("PYTORCH_CUDA_ALLOC_CONF", "max_split_size_mb:128", None),
        ("DATA", "/mnt/coco/train2017", None),
        ("CONFIG", "settings.yaml", None),
        ("MAX_TOKENS", "4096", None),
        ("TOKENIZERS_PARALLELISM", "false", None),
    ],
)
def test_printed_value_of_a_workloads_variable(name, value, shown):
    assert mask(f"using {value} now", env={name: value}) == f"using {shown or value} now"


def test_value_that_match_looks_for_stays():
    assert mask("bad-layer-7", env={"FAULT": "bad-layer-7"}, match="bad-layer-7") == "bad-layer-7"


def test_inherited_variable_in_the_forms_that_a_script_prints():
    os.environ.update(DB_URL="db://me:pa%2Fss-w0rd@a", MY_SECRET='a "b" c/d', PASSWORD="laun")
    assert mask('pa/ss-w0rd a%20%22b%22%20c%2Fd a \\"b\\" c/d launch') == "*** *** *** launch"


def test_secret_that_a_log_names_is_masked_in_all_of_it():
    assert mask("API_KEY=abc12345x\nrefused abc12345x") == "API_KEY=***\nrefused ***"


@given(st.text(st.characters(min_codepoint=32, max_codepoint=0x17F)), st.booleans())
def test_any_argument_is_masked_in_the_log_and_the_replay(more, is_joined):
    secret = f"canary{more}7end"
    args = [f"--password={secret}"] if is_joined else ["--password", secret]
    assert mask(f"got {secret} here", args=args) == "got *** here"
    assert Masker().command_line(args) in ("'--password=<secret>'", "--password '<secret>'")


@pytest.mark.parametrize(
    "unit",
    [
        "a",
        "token",
        "key=",
        "token: ",
        "://",
        "://a:",
        "?a=",
        "?",
        "eyJ",
        "sk-",
        "login ",
        "curl ",
        "pw='",
    ],
)
def test_time_grows_with_the_length_only(unit):
    def seconds(times):
        started = time.process_time()
        mask(unit * times)
        return time.process_time() - started

    assert seconds(16_000) < 40 * seconds(1000) + 0.05


def test_export_carries_a_variable_through_as_it_is():
    record = read_record(next(WRITTEN.glob("images/*")))
    *layers, last = record.lock.layers
    address = "https://a.example/a.whl?token=${TOKEN}"
    last = last.model_copy(update={"pip": (last.pip[0].model_copy(update={"url": address}),)})
    lock = record.lock.model_copy(update={"layers": (*layers, last), "version": 2})
    files = export_files(record.model_copy(update={"lock": lock}))
    assert f" @ {address} --hash" in files["requirements.txt"]
    assert "First set TOKEN" in files["README.md"]


@pytest.mark.parametrize("flag", ["--pass", "--db-pass", "--key"])
def test_short_flag_hides_a_password_and_no_plain_word(flag):
    assert mask("got my13hunter", command=("a.py", flag, "my13hunter")) == "got ***"
    assert mask("got val_loss", command=("a.py", flag, "val_loss")) == "got val_loss"
