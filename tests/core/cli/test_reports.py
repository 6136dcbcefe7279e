import subprocess
from pathlib import Path
from xml.etree import ElementTree

from markdown_it import MarkdownIt

from dalsegno import markdown
from dalsegno.cli import reports
from support.servers import program

NASTY = "a|b <img src=x> [c](d) *e* _f_ `g` @all nll_per_note\n# h"


def test_text_in_a_markdown_table_stays_text():
    html = MarkdownIt().enable("table").render(markdown.table(("name",), [(NASTY,)]))
    assert "<td>a|b &lt;img src=x&gt; [c](d) *e* _f_ `g` @\u200ball nll_per_note # h</td>" in html


def test_what_could_not_be_evaluated_is_an_error_in_well_formed_junit():
    suite = ElementTree.fromstring(reports.junit("r1:latest", None, f"{NASTY}\x1b\0"))[0]
    assert (suite.get("tests"), suite.get("errors"), suite.get("failures")) == ("1", "1", "0")
    assert suite.find("testcase/error").get("message").startswith(NASTY)


def test_the_github_actions_example_passes_actionlint():
    example = Path(__file__).parents[3] / "examples" / "ci" / "github-actions.yml"
    done = subprocess.run(
        [program("actionlint", "install it, as .ci/run does"), example], capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout
