"""`report` on real results, and its page in a real browser."""

import json
import shutil
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from playwright.sync_api import expect

from tests.support.cli import Project
from tests.support.wheels import wheel

NAME = '<b>a|b</b> `c` *d* "&amp;'
MARKUP = "</pre><script>document.title='owned'</script><img src=x> ``` [a](b) ]]> | @you"
FAILS = f"""
import os, sys
sys.stdout.buffer.write(b"\\x1b[31m\\x00\\xff\\xef\\xbf\\xbe line of the log\\n")
if int(os.environ["CUDAMATRIX_SEED"]) % 2 and "CUDA_LAUNCH_BLOCKING" not in os.environ:
    raise ValueError({MARKUP!r})
"""


@pytest.fixture(scope="module")
def results(torch_env, tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("results"), {"CUDA_VISIBLE_DEVICES": ""})
    project.write("repro.py", FAILS)
    project.matrix(
        stacks=[{"env": str(torch_env), "name": NAME, "expect": ["known"]}, {"env": "<absent>"}],
        workloads=[
            {"name": NAME, "script": "repro.py", "trials": 4},
            {"name": "known", "command": "false", "trials": 1},
            {"name": "sound", "command": "true"},
        ],
    )
    done = project("run", "--seed", 0, "--report", "run.html")
    assert done.stdout.endswith(f"Report: {project.folder / 'run.html'}\n")
    project("report", "--output", "r.html", "r.md", "r.xml")
    return project


@pytest.mark.slow
def test_page_leads_with_the_answer_and_each_cell_opens(results, visit):
    page = visit(results.folder / "r.html")
    expect(page.locator("main > :first-child")).to_contain_text("It is no GPU result")
    expect(page.locator("h2").first).to_contain_text(f"{NAME} fails on 1 of 1 stack")
    expect(page.get_by_role("dialog")).to_have_count(0)
    page.get_by_role("button", name="FLAKY 2/4").click()
    dialog = page.get_by_role("dialog")
    expect(dialog.locator(".error")).to_have_text(f"ValueError: {MARKUP}")
    expect(dialog.locator(".log")).to_contain_text("line of the log")
    expect(dialog.locator(".command")).to_contain_text("--seed 1 ")
    page.keyboard.press("Escape")
    expect(dialog).to_have_count(0)
    page.get_by_role("button", name="unavailable").first.press("Enter")
    expect(dialog).to_contain_text("<absent> has no bin/python")
    assert page.locator("script, img, b b, code b").count() == 0
    assert page.title().startswith("cudamatrix report")


CONTRASTS = """() => {
  const pixel = new OffscreenCanvas(1, 1).getContext("2d");
  const light = colour => {
    pixel.fillStyle = colour; pixel.fillRect(0, 0, 1, 1);
    const linear = value => ((value / 255 + .055) / 1.055) ** 2.4;
    const [r, g, b] = [...pixel.getImageData(0, 0, 1, 1).data].map(linear);
    return .2126 * r + .7152 * g + .0722 * b + .05;
  };
  return [...document.querySelectorAll("body, .cell, main > .warning, .conclusion")]
    .map(getComputedStyle)
    .map(style => light(style.color) / light(style.backgroundColor));
}"""


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_page_is_legible_in_both_schemes_and_on_a_phone(results, visit, scheme):
    size = {"width": 380, "height": 700}
    page = visit(results.folder / "r.html", color_scheme=scheme, viewport=size)
    ratios = page.evaluate(CONTRASTS)
    assert min(ratio if scheme == "dark" else 1 / ratio for ratio in ratios) >= 4.5
    assert page.evaluate("document.documentElement.scrollWidth") <= 380
    assert {text[0] for text in page.locator(".cell b").all_inner_texts()} == set("✓◐✕∅")


def test_markup_stays_text_in_markdown(results):
    tokens = MarkdownIt("commonmark").enable("table").parse((results.folder / "r.md").read_text())
    inline = [child for token in tokens for child in token.children or ()]
    assert {token.type for token in inline} == {"text", "code_inline"}
    assert {NAME, f"ValueError: {MARKUP}"} <= {token.content for token in inline}
    assert sum(token.type == "th_open" for token in tokens) == 4  # the stack and 3 workloads


def test_junit_is_red_for_news_only(results):
    root = ElementTree.parse(results.folder / "r.xml").getroot()
    assert [root.get(key) for key in ("tests", "failures", "errors", "skipped")] == list("6131")
    failure = root.find(".//failure")
    assert failure.get("message").endswith(MARKUP)
    assert root.find(".//failure/..").get("name") == NAME
    assert "no GPU result" in root[0].get("name")


def test_trials_add_up_until_the_workload_changes(project, torch_env):
    def cell(*flags):
        project("report", "--output", "r.xml", *flags)
        return ElementTree.parse(project.folder / "r.xml").find(".//system-out").text.split(":")[0]

    assert "No trial has run" in project("report", code=2).stderr
    run = ["run", "--env", torch_env, "--script", project.write("a.py", ""), "--trials", 2]
    for seed in (0, 1):
        project(*run, "--seed", seed)
    assert (cell(), cell("--last")) == ("pass 0/3", "pass 0/2")
    project.write("a.py", "1 / 0")
    project(*run)
    assert cell() == "FAIL 2/2"
    for command in ("python -c 'raise ValueError(\"/home/me/x.bin\")'", "true"):
        project("run", "--env", torch_env, "--trials", 1, "--", command)
    project("report", "--output", "r.md")
    text = (project.folder / "r.md").read_text()
    assert "`ValueError: .../x.bin`" in text
    assert "Not reproduced: `command (2)`" in text
    assert "names no format" in project(*run, "--report", "r.pdf", code=2).stderr


@pytest.mark.slow
def test_searches_and_a_second_host(results, project, torch_env, fake_gpu, visit):
    shutil.copy(results.folder / "repro.py", project.folder)
    uses_gpu = "echo 900 > $FAKE_GPU_STATE/used; sleep 0.5; exit 1"
    project("run", "--env", torch_env, "--trials", 1, "--", uses_gpu)
    project("mitigate", "--env", torch_env, "--script", "repro.py", "--rarest", 0.5, "--seed", 1)
    project("report", "--results", results.folder, "--output", "r.html", "r.md")
    page = visit(project.folder / "r.html")
    assert set(page.locator(".matrix thead small").all_inner_texts()) == {"A: TITAN RTX", "B: CPU"}
    expect(page.locator(".conclusion.is-good", has_text="cured")).to_contain_text("launch-blocking")
    page.locator("td", has=page.locator("meter")).locator(".cell.fail").click()
    expect(page.get_by_role("dialog")).to_contain_text("900 of 24000 MiB")
    assert "TITAN RTX (capability 7.5, driver 440.59)" in (project.folder / "r.md").read_text()


def test_bisect_is_plotted_and_comes_with_its_dockerfiles(project, index, visit):
    for version in ("1.0", "2.0"):
        index.add(wheel("helper", version))
    project.write("a.py", "import helper; assert helper.__version__ < '2'")
    flags = ["--torch", 1.6, "--package", "helper", 1, 2, "--engine", "local", "--rarest", 0.5]
    first = ["--torch", 1.6, "--pip", "helper==1.0", "--engine", "local", "--trials", 2]
    (reused, _) = project.cells(*first, "--script", "a.py", "--script", project.write("b.py", ""))
    found = project.json("bisect", *flags, "--script", "a.py")
    project("report", "--last", "--output", "last.jsonl")
    lines = map(json.loads, (project.folder / "last.jsonl").read_text().splitlines())
    ids = {line["trial"]["id"] for line in lines if "trial" in line}
    assert (len(ids), ids > set(reused["trial_ids"])) == (found["trials"], True)

    project("report", "--output", "r.html", "r.md")
    page = visit(project.folder / "r.html")
    expect(page.locator("h2").first).to_contain_text("a starts failing between helper 1.0 and 2.0")
    good, bad = (mark.bounding_box() for mark in page.locator("svg circle").all())
    belief = page.locator("svg .belief").bounding_box()
    assert good["y"] > bad["y"]
    assert good["x"] < belief["x"] < bad["x"]
    assert (project.folder / "r.md").read_text().count("```dockerfile") == 2
