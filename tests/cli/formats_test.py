"""Each format, read back with a public parser."""

import json
import re
import shutil
import subprocess
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import unquote

import pytest
from conftest import BROKEN_STEP, WARNED_STEP, culprit, read_report, read_sarif, write_config
from junitparser import Error, Failure, JUnitXml

FORMATS = ["--json", "report.json", "--sarif", "report.sarif", "--junit", "junit.xml", "--html", "report.html"]
HOSTILE = "\"'<script>alert(1)<script>]]> &amp; 100%0A,{0} [a](b)\n::error::x\r\x1b[2J\u202e ##[error]"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.text = set(), [], ""
        self.feed(Path(path).read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.text += data


def replace_strings(value, keep=("rule", "severity", "status", "fingerprint", "pass", "patch")):
    """The report, with every text that a user has a hand in made hostile."""
    if isinstance(value, dict):
        return {key: each if key in keep else replace_strings(each) for key, each in value.items()}
    if isinstance(value, list):
        return [replace_strings(each) for each in value]
    return "/" + HOSTILE if isinstance(value, str) else value


def test_sarif_locates_the_cause_from_the_repository_root(monkeypatch):
    Path(".git").mkdir()
    write_config("models/my net.json", BROKEN_STEP)
    monkeypatch.chdir("models")
    culprit("run", "my net.json", *FORMATS, status=1)
    run = read_sarif()
    [result] = run["results"]
    place = result["locations"][0]["physicalLocation"]
    region = place["region"]
    line = Path("my net.json").read_text().splitlines()[region["startLine"] - 1]
    assert place["artifactLocation"]["uri"] == "models/my%20net.json"
    assert line[region["startColumn"] - 1 : region["endColumn"] - 1] == "out *= 2"
    assert read_report()["findings"][0]["fingerprint"] in result["partialFingerprints"].values()
    assert result["codeFlows"][0]["threadFlows"][0]["locations"][0]["location"]["physicalLocation"] == place
    assert run["tool"]["driver"]["rules"][result["ruleIndex"]]["help"]["markdown"].startswith("# inplace-conflict")


@pytest.mark.parametrize(
    ("subject", "file"),
    [("env A=1 python src/train.py a.py", "src/train.py"), ("./bin/train --fast", "train"), ("", "unknown")],
)
def test_every_sarif_location_has_a_file(subject, file):
    report = json.loads(culprit("run", write_config("m.json", BROKEN_STEP), "--json", "-", status=1).stdout)
    report["subject"], report["environment"]["processes"] = subject, []
    nowhere = {"kernel": "gather", "label": "here"}
    report["findings"][0].update(cause=nowhere, symptom=nowhere, chain=[nowhere], related=[nowhere])
    Path("saved.json").write_text(json.dumps(report))
    culprit("report", "saved.json", *FORMATS, status=1)
    [result] = read_sarif()["results"]
    assert [each["physicalLocation"]["artifactLocation"]["uri"] for each in result["locations"]] == [file]
    assert not result.keys() & {"relatedLocations", "codeFlows"}


def test_a_sarif_fix_applies_and_cures():
    culprit("run", write_config("m.json", BROKEN_STEP), "--verify-fixes", *FORMATS, status=1)
    lines = Path("m.json").read_text().splitlines(keepends=True)
    for edit in reversed(read_sarif()["results"][0]["fixes"][0]["artifactChanges"][0]["replacements"]):
        region = edit["deletedRegion"]
        lines[region["startLine"] - 1 : region["endLine"] - 1] = [edit["insertedContent"]["text"]]
    Path("m.json").write_text("".join(lines))
    culprit("run", "m.json")


@pytest.mark.parametrize(("fail_on", "warned"), [("error", []), ("warning", [Failure])])
def test_junit_has_a_case_for_each_config(fail_on, warned):
    configs = [write_config("a/m.json", BROKEN_STEP), write_config("b/m.json", WARNED_STEP), "c/m.json"]
    culprit("run", *configs, *FORMATS, "--fail-on", fail_on, status=2)
    [suite] = JUnitXml.fromfile("junit.xml")
    assert [case.name for case in suite] == configs
    assert [[type(result) for result in case.result] for case in suite] == [[Failure], warned, [Error]]
    assert (suite.tests, suite.failures, suite.errors) == (3, 1 + len(warned), 1)
    assert read_sarif()["invocations"][0]["executionSuccessful"] is False


def test_text_names_a_file_from_the_working_folder_if_it_is_under_that():
    config = Path(write_config("models/a.json", BROKEN_STEP)).resolve()
    assert "--> models/a.json:" in culprit("check", config, status=1).stdout
    Path("model").mkdir()
    assert f"--> {config}:" in culprit("check", config, status=1, cwd="model").stdout


def test_a_saved_report_renders_the_same_without_its_config():
    first = culprit("run", write_config("m.json", BROKEN_STEP), "--verify-fixes", *FORMATS, status=1)
    written = {name: Path(name).read_text() for name in FORMATS[1::2]}
    Path("m.json").unlink()
    Path("report.json").rename("saved.json")
    assert culprit("report", "saved.json", *FORMATS, status=1).stdout == first.stdout
    assert {name: Path(name).read_text() for name in written} == written


@pytest.mark.parametrize("source", ["file name", "every text"])
def test_users_text_stays_text(monkeypatch, source):
    command = ["run", write_config(HOSTILE + ".json", BROKEN_STEP), "--verify-fixes"]
    if source == "every text":
        report = json.loads(culprit(*command, "--json", "-", status=1).stdout)
        report["curves"] = {HOSTILE: {HOSTILE: [1, 2]}}
        Path("saved.json").write_text(json.dumps(replace_strings(report)))
        command = ["report", "saved.json"]
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", "summary.md")
    output = culprit(*command, *FORMATS, status=1).stdout

    [annotation] = [line for line in output.splitlines() if line.lstrip().startswith("::") and ":::" not in line]
    _, properties, _ = annotation.split("::", 2)
    assert [each.split("=")[0] for each in properties.split(",")] == [
        *["error file", "line", "endLine", "col", "endColumn", "title"]
    ]
    assert "100%250A" in properties
    for text in [output, *(Path(name).read_text() for name in ("junit.xml", "report.html", "summary.md"))]:
        assert not re.search("[\x1b\r\u202e]|##\\[", text)
    for page in (Page("report.html"), Page("summary.md")):
        assert "script" not in page.tags
        assert "<script>alert(1)<script>]]> &amp;" in page.text
    assert "\n" not in Path("summary.md").read_text().strip()
    assert "<script>alert(1)" in next(iter(next(iter(JUnitXml.fromfile("junit.xml"))))).name
    assert HOSTILE in read_report()["subject"]
    assert HOSTILE in unquote(read_sarif()["results"][0]["locations"][0]["physicalLocation"]["artifactLocation"]["uri"])


def test_a_file_name_that_is_not_utf8_spoils_no_format():
    name = write_config("caf\udce9.json", BROKEN_STEP)
    culprit("run", name, *FORMATS, status=1)
    assert read_report()["subject"] == "caf\ufffd.json"
    assert read_sarif()["results"][0]["locations"][0]["physicalLocation"]["artifactLocation"]["uri"] == "caf%E9.json"
    assert JUnitXml.fromfile("junit.xml").failures == 1


@pytest.fixture
def page_with_every_figure():
    mask = "torch.arange(4 * 36).reshape(4, 6, 6).eq(50).long() * 255"
    data = {"columns": {"x": {"generate": "torch.randn(4, 1, 6, 6)"}, "y": {"generate": mask}}, "batch_size": 1}
    objects = {"model": "Conv2d(1, 3, 1)", "criterion": "CrossEntropyLoss()", "optimizer": "SGD(model.parameters())"}
    Path("mask.json").write_text(json.dumps({"objects": objects, "data": {"train": data}}))
    step = ["optimizer.zero_grad()", "loss = F.mse_loss(model(x), y)", "loss.backward()", "optimizer.step()"]
    culprit("run", "mask.json", write_config("diverges.json", step, lr=50, epochs=50), *FORMATS, status=1)
    return Path("report.html").resolve()


def test_the_page_has_its_figures_and_needs_nothing_else(page_with_every_figure):
    page = Page(page_with_every_figure)
    classes = {value for name, value in page.attributes if name == "class"}
    assert {"path", "curve", "fault", "offender", "layers"} <= classes
    assert "train: gradient norm" in page.text
    assert all(value.startswith("#") for name, value in page.attributes if name in ("href", "src"))
    assert not re.search(r"url\(|@import", page.text)


@pytest.mark.skipif(not shutil.which("chromium"), reason="no browser: install chromium to check the page's layout")
def test_the_page_fits_a_narrow_screen_in_a_browser(page_with_every_figure):
    Path("frame.html").write_text("""<iframe src="report.html" width="360" onload="
        const page = this.contentDocument.documentElement, mark = page.querySelector('.offender');
        document.title = JSON.stringify([page.scrollWidth - page.clientWidth, mark.getBoundingClientRect().width])
    "></iframe>""")
    flags = ["--headless", "--no-sandbox", "--allow-file-access-from-files", "--disable-background-networking"]
    command = ["chromium", *flags, f"--user-data-dir={Path.cwd()}/profile", "--dump-dom", "frame.html"]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    overflow, offender_width = json.loads(re.search("<title>(.*)</title>", dom)[1])
    assert overflow == 0
    assert offender_width > 10


def save_script_report(**first_edit):
    """A finding with one fix, which edits two files."""
    here = Path.cwd()
    edits = [
        {"line": 3, "removed": "    decay.step()\n", "added": "", "file": str(here / "engine.py"), **first_edit},
        {"line": 9, "removed": "", "added": "  decay.step()\n", "file": str(here / "train.py")},
    ]
    site = {"file": str(here / "train.py"), "line": 2, "source": "decay = StepLR(optimizer, 3)"}
    finding = {"rule": "schedule-mismatch", "severity": "warning", "message": "too often", "fingerprint": "0" * 16}
    finding |= {
        "cause": site,
        "symptom": site,
        "fixes": [{"description": "move it", "verified": False, "edits": edits}],
    }
    report = {"schema_version": 1, "subject": "python train.py", "status": "findings", "findings": [finding]}
    Path("saved.json").write_text(json.dumps(report))
    return edits


def test_every_format_shows_the_edits_of_a_script_with_their_files():
    edits = save_script_report()
    github = {"GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": "summary.md"}
    text = culprit("report", "saved.json", *FORMATS, env=github).stdout
    assert json.loads(Path("report.json").read_text())["findings"][0]["fixes"][0]["edits"] == edits
    [fix] = read_sarif()["results"][0]["fixes"]
    assert [change["artifactLocation"]["uri"] for change in fix["artifactChanges"]] == ["engine.py", "train.py"]
    [annotation] = [line for line in text.splitlines() if line.startswith("::warning")]
    pages = [Page("report.html").text, Page("summary.md").text, Path("junit.xml").read_text()]
    for shown in (text.replace(annotation, ""), unquote(annotation), *pages):
        assert re.search(r"(?s)move it \(not verified\).*engine\.py.*-     decay.*train\.py.*\+   decay", shown)


def test_an_edit_of_a_line_with_a_credential_is_left_out():
    save_script_report(removed='login(token="hunter2hunter2")\n')
    text = culprit("report", "saved.json", *FORMATS).stdout
    assert "move it" in text
    assert "hunter2" not in text + "".join(Path(name).read_text() for name in FORMATS[1::2])
