import re

from rollcast.settings.pairings import MODELS, POLICIES
from rollcast.settings.reference import reference
from support import CHECKOUT

PAGES = [CHECKOUT / "README.md", *CHECKOUT.glob("docs/*.md")]


def test_the_settings_page_is_what_the_code_writes():
    assert (CHECKOUT / "docs/settings.md").read_text() == reference()


def test_the_table_of_pairings_is_the_codes():
    page = (CHECKOUT / "docs/architecture.md").read_text()
    assert f"| `policy.kind` | {' | '.join(f'`{model}`' for model in MODELS)} |" in page
    for policy, needs in POLICIES.items():
        cells = ["yes" if model in needs.models else "no" for model in MODELS]
        cells.append(", ".join(f"`{bonus}`" for bonus in needs.bonuses[1:]) or "none")
        assert f"| `{policy}` | {' | '.join(cells)} |" in page


def test_every_link_between_pages_leads_somewhere():
    links = [(p, link) for p in PAGES for link in re.findall(r"\]\(([\w./-]+)", p.read_text())]
    missing = [
        link for page, link in links if link != "https" and not (page.parent / link).exists()
    ]
    assert links and not missing
