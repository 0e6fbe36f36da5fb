"""Query and result side by side, in real Chromium."""

import pytest
from playwright.sync_api import expect

from tests.support.engine import one, until

TONE = "(canvas) => canvas.getContext('2d').getImageData(48, 32, 1, 1).data[0]"


def open_first_result(page):
    page.locator("#results .face").first.click()
    expect(page.locator(".pane .stage:visible")).to_have_count(2)
    return page.locator(".pane.query"), page.locator(".pane.result")


def move_to(pane, x, y):
    """To these shares of the image."""
    box = pane.locator(".stage").bounding_box()
    pane.page.mouse.move(box["x"] + x * box["width"], box["y"] + y * box["height"], steps=2)


def drag(pane, start, end, button="left"):
    move_to(pane, *start)
    pane.page.mouse.down(button=button)
    move_to(pane, *end)
    pane.page.mouse.up(button=button)


def shows_tone(pane, tone):
    until(lambda: abs(pane.locator("canvas").evaluate(TONE) - tone) <= 1, seconds=60)


def test_windows_act_on_hounsfield_units_and_the_series_scrolls(visit):
    page = visit("collection=scans&id=3")
    page.locator("#results [data-id='4']").click()
    query, result = page.locator(".pane.query"), page.locator(".pane.result")
    expect(result.locator(".slices")).to_have_text("4 / 4")
    expect(page.locator(".pane .stage:visible")).to_have_count(2)
    move_to(result, 0.25, 0.5)
    expect(result.locator(".corner.left")).to_contain_text("-1000 HU")  # which the stored window shows as black
    shows_tone(result, 128)

    page.get_by_label("Window preset").select_option("Brain")  # 0 to 80
    shows_tone(query, 255 * 30 / 80)
    page.mouse.wheel(0, -100)
    expect(result.locator(".elsewhere")).to_have_text("\N{MINUS SIGN}1: case 5")
    shows_tone(result, 255 * 50 / 80)
    drag(query, (0.5, 0.5), (0.9, 0.5), button="right")
    assert float(page.get_by_label("Window width").input_value()) > 100
    page.keyboard.press("2")
    expect(result.locator(".corner.right")).to_contain_text("W 1500 L -600")
    shows_tone(result, 255 * (50 + 1350) / 1500)


def test_a_result_opens_in_the_querys_window(visit):
    page = visit("collection=scans&id=3")
    expect(page.locator("#results .face").first).to_be_visible()
    page.keyboard.press("v")
    expect(page.locator(".pane .stage:visible")).to_have_count(1)
    page.keyboard.press("2")
    page.keyboard.press("ArrowRight")
    expect(page.locator(".pane.result .corner.right")).to_contain_text("W 1500 L -600")


def test_a_late_answer_does_not_change_which_case_is_marked(visit, client):
    before, after = (client.search("cases", like_id=12, weights=weights)[0].id for weights in (None, [1, 0]))
    assert before != after
    page, held = visit("collection=cases&id=12"), []
    expect(page.locator("#results .face")).to_have_count(12)
    page.route("**/search?*", lambda route: held.append(route))
    page.locator("#weight").fill("0")
    open_first_result(page)
    held[0].continue_()
    expect(page.locator("#results .face").first).to_have_attribute("data-id", str(after))
    page.keyboard.press("r")
    expect(page.locator(".pane.result [aria-pressed=true]")).to_have_count(1)
    assert client.marked("cases", True, like_id=12) == [before]


def test_zoom_and_pan_are_linked_until_unlinked(visit):
    page = visit("collection=cases&id=2")
    panes = open_first_result(page)

    def views():
        boxes = [(pane.locator(".stage").bounding_box(), pane.bounding_box()) for pane in panes]
        return [pytest.approx((box["x"] - frame["x"], box["y"], box["width"]), abs=2) for box, frame in boxes]

    fitted = views()[0].expected
    page.keyboard.press("+")
    drag(panes[0], (0.5, 0.5), (0.6, 0.4))
    moved, other = views()
    assert moved.expected == other
    assert moved.expected[2] == pytest.approx(1.25 * fitted[2], abs=1)
    assert moved.expected[0] == pytest.approx(fitted[0], abs=2)  # a tenth to the right undoes the zoom's shift
    page.keyboard.press("l")
    page.keyboard.press("0")
    assert views() == [fitted, moved.expected]


def test_a_drawn_region_is_saved_and_searched_by(visit, db, client):
    page = visit("collection=cases&id=10")
    query, _ = open_first_result(page)
    page.keyboard.press("b")
    drag(query, (0.25, 0.25), (0.75, 0.5))
    page.keyboard.press("ArrowDown")  # with no slice to go to
    expect(page.get_by_label("Region", exact=True)).to_have_value("64,64,192,128")
    page.get_by_label("Annotation text").fill("upper margin")
    page.get_by_role("button", name="Save annotation").click()
    expect(query.locator("polygon.annotation")).to_have_count(1)
    assert db.execute("select region, text from cbidr.annotations where id = 10").fetchall() == [
        ("(192,128),(64,64)", "upper margin")
    ]

    page.get_by_role("button", name="upper margin").click()
    page.get_by_role("button", name="Search by region").click()
    expect(page.locator("#query-title")).to_contain_text("Region of 10.png")
    upload = client.upload("cases", one(db, "select image from cases where id = 10"), region="64,64,192,128")
    clinical = {"age": 40, "smoker": True, "signs": ["pain"]}
    matches = client.search("cases", like_upload=upload, clinical=clinical, filter={"patient": {"ne": "p5"}}, k=12)
    expect(page.locator("#results .name")).to_have_text([f"{match.id}.png" for match in matches])
    expect(page.locator("#diagnose")).to_contain_text("A region is compared with whole images")
