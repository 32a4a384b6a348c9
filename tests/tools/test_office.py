"""The office skill, on real LibreOffice."""

import re
import zipfile

import pytest

from rigs.tool_bench import ToolBench
from tests.harness import write_files

pytestmark = pytest.mark.slow

WORKBOOK = """
from openpyxl import Workbook
from openpyxl.chart import BarChart, Reference
book = Workbook()
data, sums = book.active, book.create_sheet("The sums")
for row in [("figs", 2), ("nuts", 700), ("nuts", 31)]:
    data.append(row)
sums.append(['=SUMIFS(Sheet!B:B,Sheet!A:A,"nuts")', '=UPPER(Sheet!A1)&"<"', "=A1>1", "=1/0"])
chart = BarChart()
chart.add_data(Reference(data, 2, 1, 2, 3))
sums.add_chart(chart, "A3")
book.save("my book.xlsx")
"""
READ = """
from openpyxl import load_workbook
for values in (True, False):
    print([cell.value for cell in load_workbook("my book.xlsx", data_only=values)["The sums"][1]])
"""
OTHERS = """
import docx, pptx
report, deck = docx.Document(), pptx.Presentation()
report.add_heading("One")
report.add_page_break()
report.add_heading("Two")
report.save("a.docx")
for _ in range(3):
    deck.slides.add_slide(deck.slide_layouts[0]).shapes.title.text = "Nuts"
deck.save("a.pptx")
"""


class Office:
    """Runs the commands that the skill gives."""

    def __init__(self, bench):
        self.bench, self.workspace = bench, bench.workspace
        skill = bench("skill", name="office").text
        self._python, self._script = re.search(r"Run `(\S+) (\S+) FILE`", skill).groups()

    def python(self, code):
        output = self.bench("shell", command=f"{self._python} - <<'END'\n{code}\nEND")
        assert not output.is_error, output.text
        return output.text

    def render(self, name, options=""):
        return self.bench("shell", command=f"{self._python} {self._script} '{name}' {options}")


@pytest.fixture(scope="module")
def office(profiled_image, tmp_path_factory):
    bench = ToolBench("docker", tmp_path_factory.mktemp("office").resolve(), profiled_image)
    yield Office(bench)
    bench.close()


def test_a_workbook_gains_its_results_and_keeps_all_else(office):
    def members():
        with zipfile.ZipFile(office.workspace / "my book.xlsx") as book:
            return {name: book.read(name) for name in book.namelist() if "/sheet" not in name}

    office.python(WORKBOOK)
    before = members()
    said = office.render("my book.xlsx").text
    assert "stored: 4. With errors: 1." in said and "The sums!D1: #DIV/0! from =1/0" in said
    values, formulas = office.python(READ).splitlines()
    assert values == "[731, 'FIGS<', True, '#DIV/0!']" and "=SUMIFS" in formulas
    assert members() == before and "xl/charts/chart1.xml" in before
    assert [path.name for path in office.workspace.iterdir()] == ["my book.xlsx"]


def test_a_stored_result_is_replaced_only_on_request(office):
    office.python(
        "import xlsxwriter\nwith xlsxwriter.Workbook('my book.xlsx') as book:\n"
        "    book.add_worksheet('The sums').write_formula('A1', '=6*7', None, 5)"
    )
    before = (office.workspace / "my book.xlsx").read_bytes()
    assert "5 is stored, and LibreOffice gets 42" in office.render("my book.xlsx").text
    assert (office.workspace / "my book.xlsx").read_bytes() == before
    office.render("my book.xlsx", "--overwrite")
    assert office.python(READ).startswith("[42]")


def test_faults_that_libreoffice_hides_are_named(office):
    formulas = ["=IFERROR(_xlfn.XLOOKUP(1,E1:E2,F1:F2),0)", "=SUM(E1:E2", '="(("']
    office.python(
        "import openpyxl\nbook = openpyxl.Workbook()\n"
        f"book.active.append({formulas})\nbook.save('my book.xlsx')"
    )
    said = office.render("my book.xlsx").text
    assert "With errors: 2." in said and "XLOOKUP may not" in said and "unmatched" in said


@pytest.mark.parametrize(("name", "pages"), [("a.docx", 2), ("a.pptx", 3)])
def test_a_report_or_a_deck_becomes_pages(office, name, pages):
    office.python(OTHERS)
    pdf = office.render(name).text.removeprefix("Rendered ")
    content = office.bench.runner.run(office.bench.sandbox.read_file(pdf))
    assert len(re.findall(rb"/Type ?/Page\b", content)) == pages


def test_a_broken_file_is_named_and_left_alone(office):
    write_files(office.workspace, {"broken.xlsx": "no archive"})
    output = office.render("broken.xlsx")
    assert output.is_error and "broken.xlsx is broken or encrypted" in output.text
    assert (office.workspace / "broken.xlsx").read_text() == "no archive"
    assert "Name one file" in office.render("gone.docx").text
