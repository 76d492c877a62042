import re
from pathlib import Path

from tests.rigs.interface import commands_page
from wattveil_edge.gateway.settings import DeviceSettings, OwnersPolicy
from wattveil_protocol.settings.table import flattened
from wattveil_protocol.settings.toml_file import load_settings
from wattveil_protocol.settings.writing import MAIN_SETTINGS, commented_toml

ROOT = Path(__file__).parents[2]
PAGES = [*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md")]


def test_the_settings_pages_list_every_setting_as_it_is():
    page, tuning = ((ROOT / f"docs/reference/{name}.md").read_text() for name in ("settings", "tuning"))
    study, device = load_settings(), DeviceSettings()
    data = {name for name in flattened(study) if name.startswith("data.")}
    assert commented_toml(study, only=MAIN_SETTINGS) in page
    assert commented_toml(study, only=data) in page
    assert commented_toml(study, only=flattened(study).keys() - {*MAIN_SETTINGS, *data}) in tuning
    assert commented_toml(device, only=flattened(device).keys() - data) in page
    assert commented_toml(OwnersPolicy()) in page


def test_every_file_that_the_docs_point_to_exists():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\(([^)#:]+)[)#]", page.read_text())]
    assert len(links) > 20
    assert [link for page, link in links if not (page.parent / link).exists()] == []


def test_every_section_that_the_docs_point_to_exists():
    def anchors(page):
        headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
        return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}

    links = [
        (page.parent / file if file else page, anchor)
        for page in PAGES
        for file, anchor in re.findall(r"\]\(([^)#:]*)#([^)]+)\)", page.read_text())
    ]
    assert len(links) > 20
    assert [(page.name, anchor) for page, anchor in links if anchor not in anchors(page)] == []


def test_the_index_lists_every_page():
    index = (ROOT / "docs/README.md").read_text()
    pages = [page.relative_to(ROOT / "docs") for page in (ROOT / "docs").rglob("*.md")]
    assert [page.name for page in pages if f"({page})" not in index] == ["README.md"]


def test_the_commands_page_is_their_help():
    assert (ROOT / "docs/reference/commands.md").read_text() == commands_page()
