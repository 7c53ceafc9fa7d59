"""A run's record as a page, as Markdown and as JSON."""

import json
import os
import re
import subprocess
from html.parser import HTMLParser
from unittest.mock import patch

import pytest
from markdown_it import MarkdownIt

from phasegate.blueprints.durations import spoken
from phasegate.blueprints.language.loader import load
from phasegate.blueprints.rehearsal.loader import load_with_rehearsal_inputs
from phasegate.cli.private_sandbox import private_sandbox
from phasegate.flows.commands.deploy import deploy
from phasegate.flows.commands.rehearse import rehearse
from phasegate.reports.charts import lanes, ticks
from phasegate.reports.html import report_html
from phasegate.reports.markdown import escape, run_markdown
from phasegate.reports.plan_markdown import plan_markdown
from phasegate.reports.report import build_report
from phasegate.tasks.plan.model import Plan, StepPlan
from phasegate.tasks.run.options import Options
from phasegate.tasks.state.records import RunRecord, Sample, Span, StepRecord
from support.stacks import value

MARKUP = (
    "<script>document.title='ran'</script><img src=x onerror=\"document.title='ran'\">"
    "</td><b id=bold>**bold**</b> [link](x) | `code` &amp; ünï"
)


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.elements, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.elements.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data

    @property
    def tags(self):
        return {tag for tag, _ in self.elements}


@pytest.fixture
def in_browser(tmp_path, tool):
    """The DOM that Chromium makes of a file."""
    browser = tool("chromium")
    flags = [
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--host-resolver-rules=MAP * ~NOTFOUND",
        f"--user-data-dir={tmp_path / 'profile'}",
        *(["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []),
    ]

    def render(path):
        arguments = [browser, *flags, "--dump-dom", path.as_uri()]
        return subprocess.run(arguments, capture_output=True, encoding="utf-8", check=True).stdout

    return render


def roll():
    def span(kind, label, start, end):
        return Span(kind=kind, label=label, start=1000 + start, end=end and 1000 + end)

    db = StepRecord(name="db", state="ready", started=1000, finished=1040)
    db.spans = [span("stack", "create", 0, 40), span("boot", "Db", 5, 30)]
    cache = StepRecord(name="cache", state="ready", started=1000, finished=1010)
    web = StepRecord(name="web", state="ready", started=1000, finished=1100)
    web.upstream = ["cache", "db"]
    web.spans = [
        span("boot", "Web", 5, 20),
        span("wait", "Web", 20, 40),
        span("configure", "Web", 40, 50),
        span("batch", "Web batch 1", 50, 75),
        span("batch", "Web batch 2", 70, None),
    ]
    counts = {50: 4, 60: 5, 70: 3, 90: 4}
    web.samples = [Sample(series="serving Web", time=1000 + t, value=n) for t, n in counts.items()]
    return RunRecord(
        id="1",
        kind="deploy",
        blueprint="shop",
        state="running",
        started=1000,
        steps=[db, cache, web],
    )


def test_a_report_has_the_path_the_lanes_and_the_capacity():
    report = build_report(roll(), alive=False)
    assert (report.verdict, report.seconds, report.finished) == ("interrupted", 100, False)
    assert report.critical_path == ["db", "web"]
    [capacity] = report.capacity
    assert (capacity.first, capacity.low, capacity.high, capacity.last) == (4, 3, 5, 4)
    found = [(lane.label, [bar.kind for bar in lane.bars]) for lane in lanes(report.steps[2])]
    instances = ("Web", ["boot", "wait", "configure"])
    assert found == [("", []), instances, ("Web batches", ["batch"]), ("", ["batch"])]
    elements = Page(report_html(report)).elements
    styles = {attrs.get("class"): attrs.get("style") for _, attrs in elements}
    assert styles["bar wait"] == "left:20.0%;width:20.0%"
    assert styles["bar batch cut"] == "left:70.0%;width:30.0%"


@pytest.mark.parametrize("seconds", [0, 0.3, 7, 95, 4000, 130_000])
def test_the_axis_has_a_few_round_ticks(seconds):
    assert 1 <= len(ticks(seconds)) <= 9
    assert all(re.fullmatch(r"\d+(\.\d)? (s|min|h)", label) for _, label in ticks(seconds))


def test_markup_in_a_failure_reason_stays_text_in_a_browser(site, command, in_browser):
    site.blueprint({"a": value("1")})
    site.scenario(faults=[{"kind": "resource", "reason": MARKUP}])
    record = site.deploy()
    assert command("report", "--output", "run.html").returncode == 0
    page = Page(in_browser(site.folder / "run.html"))
    assert page.text.count(MARKUP) == 1 and "Deploy of app: failed" in page.text
    assert page.tags.isdisjoint({"script", "img", "link", "a"})
    assert not any(attrs.keys() & {"src", "href"} for _, attrs in page.elements)
    assert any(attrs.get("class", "").startswith("bar stack") for _, attrs in page.elements)

    naive = site.write("naive.html", f"<title>report</title><p>{record.message}</p>")
    assert "<title>ran</title>" in in_browser(naive)


def test_markup_stays_text_in_markdown():
    record = roll()
    record.message = record.steps[0].message = record.steps[0].outputs["Out"] = MARKUP
    plan = Plan("deploy", "shop", {"a": StepPlan("a", "s", "r", "update")})
    plan.steps["a"].warn("error", f"\n```\n{MARKUP}")
    render = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render
    assert "script" in Page(render(MARKUP)).tags
    for markdown, count in ((run_markdown(record), 3), (plan_markdown(plan), 1)):
        page = Page(render(markdown))
        assert page.text.count(MARKUP) == count
        assert page.tags.isdisjoint({"script", "img", "b", "a"})
    for text in ("- a", "1. a", "2) a", "# a", "> a", "---", "===", "~~a~~", "a\\", "1.5 s"):
        assert render(escape(text)) == f"<p>{text.replace('>', '&gt;')}</p>\n"


def test_the_latest_run_is_the_default_and_rehearsals_make_a_trend(site, command):
    def reported(*arguments):
        return json.loads(command("report", "--json", *arguments).stdout)

    def rehearsed(rto):
        site.blueprint({"a": value("1")}, rehearsal={"region": "eu-west-1", "rto": rto})
        return rehearse(load_with_rehearsal_inputs(site.path), site.options())

    first, second = rehearsed(300), rehearsed(0.01)
    latest = reported()
    assert (latest["id"], latest["verdict"], latest["sandbox"]) == (second.id, "RTO missed", False)
    assert [(one["rto"], one["time_to_ready"]) for one in latest["trend"]] == [
        (300, first.notes["rehearsal"]["time_to_ready"]),
        (0.01, second.notes["rehearsal"]["time_to_ready"]),
    ]
    assert [bar["kind"] for bar in latest["steps"][0]["bars"]] == ["stack", "teardown"]
    assert 'class="column bad"' in command("report").stdout
    assert [one["id"] for one in reported("--run", first.id)["trend"]] == [first.id]
    deployed = site.deployed()
    assert reported()["id"] == deployed.id
    assert command("report", "-o", "run.md").returncode == 0
    assert (site.folder / "run.md").read_text().startswith("# Deploy of app: succeeded")

    for arguments, said in (
        (["--run", "../nope"], "There is no run ../nope"),
        (["--sandbox"], "There is no recorded run"),
        (["--output", "missing/run.html"], "cannot be written"),
    ):
        refused = command("report", *arguments)
        assert (refused.returncode, refused.stdout) == (2, "") and said in refused.stderr


def test_a_sandbox_run_is_reported_without_credentials_or_a_region(site, command, monkeypatch):
    site.blueprint({"a": value("1")})
    with patch.dict(os.environ), private_sandbox(None) as private:
        record = deploy(load(site.path), Options(**private.choices))

    def reported_without_aws():
        with monkeypatch.context() as bare:
            for name in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "REGION", "DEFAULT_REGION"):
                bare.delenv(f"AWS_{name}")
            return command("report")

    result = reported_without_aws()
    assert record.id in result.stdout and "sandbox run" in result.stdout
    real = site.deployed()
    assert real.id in command("report").stdout
    assert record.id in command("report", "--sandbox").stdout
    result = reported_without_aws()
    assert record.id in result.stdout and "Real runs cannot be read" in result.stderr


def test_times_keep_their_seconds_and_batches_their_numbers():
    assert [spoken(one) for one in (119, 148, 660, 3599.7)] == [
        "119 s",
        "2 min 28 s",
        "11 min",
        "1 h 0 min",
    ]
    assert '"label">batch 2<' in report_html(build_report(roll()))
