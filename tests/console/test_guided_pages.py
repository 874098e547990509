"""Following the console's guide to the letter scores 100. With GPUDRILL_ALL_GUIDED set, every page is played."""

import time

import pytest
from playwright.sync_api import expect

import browsers
import guided
import labs
from gpudrill.content import library

pytestmark = pytest.mark.live

DRILLS = {"TrainingSlow": ["gpu-overheating", "--seed", 0, "--difficulty", "hard"]}
if guided.EVERY:
    DRILLS = {name: ["--page", name, "--seed", guided.SEED] for name in library.load().runbooks} | DRILLS


def region(page, title):
    return page.get_by_role("region", name=title, exact=True).first


def read_the_guide(page, cli):
    """Go to the incident, whose own graphs make an entry, and let the page catch up with the terminal."""
    page.get_by_role("link", name="Incident").click()
    labs.eventually(lambda: page.locator(".journal button").count() == len(cli.json("journal")) > 0)
    expect(region(page, "Next step").locator(".prose")).to_have_attribute("aria-busy", "false")
    return region(page, "Next step")


def fill_in_the_form(page, given):
    page.get_by_label("Cause").select_option(given["Cause"])
    page.get_by_label("Place").fill(given["Place"])
    page.keyboard.press("Enter")
    page.get_by_label("Hand over to").select_option(given["Hand over to"])
    for number in given["Evidence"].split(", "):
        page.locator(f"#entry-{number}").click()
        expect(page.locator(f"#entry-{number}")).to_have_attribute("aria-pressed", "true")


def do_the_first_line(page, card, learner):
    """A query has a button that runs it, a team is asked on the page, and the rest is copied into the terminal."""
    lines = card.locator(".line code").all_text_contents()
    if card.locator(".line").first.get_by_role("link", name="Run").count():
        learner.hear(f"Run: {lines[0]}")
        card.get_by_role("link", name="Run").first.click()
        expect(page.locator(".result, section.card").get_by_role("button", name="Cite entry").first).to_be_visible()
    elif lines[0].startswith("gpudrill ask "):
        learner.hear(f"Ask: {lines[0]}")
        page.get_by_label("Team", exact=True).select_option(lines[0].split()[-1])
        with page.expect_response("**/api/ask"):
            page.get_by_role("button", name="Ask", exact=True).click()
    else:
        learner.type_until_noticed(lines)


@pytest.mark.parametrize("name", sorted(DRILLS))
def test_doing_what_the_console_says_scores_100(tmp_path, name):
    with labs.running(tmp_path, "start", *DRILLS[name], "--guided") as cli, browsers.page() as page:
        learner = guided.Learner(cli)
        page.goto(cli.started["console"])

        # A dashboard has every reading in it, and is no evidence.
        first = read_the_guide(page, cli).inner_text()
        page.keyboard.press("5")
        expect(page.locator(".journal button").filter(has_text="GPU dashboard")).to_contain_text("overview")
        page.wait_for_load_state("networkidle")
        assert read_the_guide(page, cli).inner_text() == first

        while "Press Submit" not in (told := (card := read_the_guide(page, cli)).inner_text()):
            learner.hear(told[-400:])
            if card.locator("dl").count():
                parts = (card.locator(tag).all_inner_texts() for tag in ("dt", "dd"))
                fill_in_the_form(page, dict(zip(*parts, strict=True)))
                expect(card).to_contain_text("Press Submit")
            elif "Wait for" in told:
                expect(card).not_to_contain_text("Wait for", timeout=guided.LONGEST_SECONDS * 1000)
            else:
                time.sleep(guided.PAUSE_SECONDS * ("Wait a little" in told))
                do_the_first_line(page, card, learner)
        page.get_by_role("button", name="Submit…").click()
        page.get_by_role("button", name="Submit", exact=True).click()
        expect(region(page, "Grade")).to_be_visible()
        learner.check_the_grade()
        expect(region(page, "Grade")).to_contain_text("100✓ PASSED")
        expect(page.get_by_text("Play it again")).to_contain_text(cli.json("debrief")["debrief"]["again"])
        assert page.faults == []
