"""Each renderer shows every kind of block, and keeps a user's text as text."""

import io
from html.parser import HTMLParser
from typing import get_args

import pytest
from markdown_it import MarkdownIt
from rich.console import Console

from runner.views import document as blocks
from runner.views.console import make_console
from runner.views.document import (
    Code,
    Command,
    Conclusion,
    Curve,
    ErrorLine,
    Listing,
    Paragraph,
    Plot,
    Point,
    Private,
    Section,
    Spread,
    Styled,
    Table,
    TableCell,
    ValuePlot,
)
from runner.views.renderers import html, markdown, terminal

TEXTS = [
    "plain",
    "<script>x</script><img src=x> &amp;",
    "a|b `c` ``` *d* _e_ [f](g) ~h~ [red]i",
    "# 1. \\ \" ' @you",
    "- item",
    "1) first",
    "+",
]


def everywhere(text):
    """The text in each place that all three formats show."""
    return [
        Conclusion("bad", text, [Paragraph(text), ErrorLine(text)]),
        Paragraph(Styled(Code(text), "strong")),
        Section(text, [Listing(text, "python")]),
        Section(text, [Paragraph(text)], is_folded=True),
        Table([text, "b"], [[Code(text), TableCell(text)]]),
    ]


def on_a_terminal(document, width=200):
    output = io.StringIO()
    terminal.render(document, Console(file=output, width=width, markup=False))
    return output.getvalue()


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)

    def handle_data(self, data):
        self.texts.append(data.strip())


def as_page(document):
    return Page(html.render(document, "Title", ""))


def as_posted(document):
    return Page(MarkdownIt().enable(["table", "strikethrough"]).render(markdown.render(document)))


@pytest.mark.parametrize("text", TEXTS)
@pytest.mark.parametrize("shown", [as_page, as_posted])
def test_text_stays_text_in_files(shown, text):
    page = shown(everywhere(text))
    assert page.tags == shown(everywhere("plain")).tags
    assert page.texts.count(text) == 11


@pytest.mark.parametrize("text", TEXTS)
def test_text_stays_text_in_the_terminal(text):
    assert on_a_terminal(everywhere(text)).count(text) == 11


def test_every_kind_of_block_is_shown():
    plot = Plot("torch", [Point("1.7", "torch 1.7", 2, 3, 0.9, False)])
    document = [*everywhere("x"), ErrorLine("Oops"), Listing("a = 1", "python"), plot]
    document.append(Command("replay", "run --seed 1"))
    document.append(ValuePlot("s", [Spread("torch 1.8", 2.5, 2, 3)], [Curve("run", [1, 1e300])]))
    assert set(map(type, document)) == set(get_args(blocks.Block))
    for text in (on_a_terminal(document), html.render(document, "", ""), markdown.render(document)):
        assert all(part in text for part in ("Oops", "a = 1", "1.7", "2/3", "2.5 s"))


def test_markdown_alone_leaves_out_what_names_the_users_machine():
    document = [
        Paragraph(["On ", Private("node7")]),
        Command("replay", "run --seed 1"),
        Listing("a line of the log"),
        ErrorLine("No file /home/ann/x.bin"),
    ]
    private = ("node7", "run --seed 1", "a line of the log", "/home/ann")
    assert markdown.render(document) == "On\n\n`No file .../x.bin`\n"
    for text in (on_a_terminal(document), html.render(document, "", "")):
        assert all(part in text for part in private)


def test_listing_ends_its_last_line():
    assert on_a_terminal([Listing("a = 1", "python"), Paragraph("Next")]) == "a = 1\nNext\n"


def test_terminal_wraps_sentences_and_leaves_commands_whole():
    line = "word " * 30 + "end"
    lines = on_a_terminal([Section("S", [Paragraph(line), Command("do", line)])], 80).splitlines()
    assert lines[-1] == f"  do: {line}"
    assert max(map(len, lines[:-1])) <= 80


def test_secret_is_masked_before_a_line_is_wrapped_or_cut():
    secret, output = "s3 " * 70 + "s3", io.StringIO()
    document = [Paragraph(secret), Paragraph(secret, fit="cut"), Table(["a"], [[secret]])]
    terminal.render(document, make_console(output, lambda text: text.replace(secret, "***")))
    assert output.getvalue().count("***") == 3
    assert "s3" not in output.getvalue()


@pytest.mark.parametrize(
    ("code", "public"),
    [
        ('p = "file:///home/alice/data/x"', 'p = ".../x"'),
        ('p = "lib:/home/alice/lib"', 'p = "lib:.../lib"'),
        ('os.environ["MASTER_ADDR"] = "node17.lab.edu"', 'os.environ["MASTER_ADDR"] = "HOST"'),
        ('start("tcp://node17:2345")', 'start("tcp://HOST:2345")'),
        ('connect(host="db.corp")', 'connect(host="HOST")'),
        ("torchrun --master-addr node17 a.py", "torchrun --master-addr HOST a.py"),
        ('os.environ["MASTER_ADDR"] = "localhost"', None),
        ("master_addr=arguments.address", None),
        ("loss = total /n/ 2", None),
        ('get("https://example.org/a/b")', None),
    ],
)
def test_public_script_loses_its_places_and_keeps_its_code(code, public):
    assert markdown.render([Listing(code, "python")]).splitlines()[1] == (public or code)
