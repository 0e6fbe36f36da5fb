"""Searching in real Chromium. What the page shows is held against SQL."""

import base64
from urllib.parse import urlencode, urlsplit

from playwright.sync_api import expect

from tests.support.engine import one, until
from tests.support.pictures import png
from tests.viewer.serving import BIG_KEY, MARKUP, ODD_NAME, ct_slice

DROP = """([name, data]) => {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File([Uint8Array.from(atob(data), (c) => c.charCodeAt(0))], name));
    document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true, cancelable: true }));
}"""


def drop(page, name, data):
    expect(page.locator("#cases .face, #results .face").last).to_be_attached()
    page.evaluate(DROP, [name, base64.b64encode(data).decode()])


def shows(page, ids):
    names = page.locator("#results .name")
    expect(names).to_have_text([f"{getattr(id, 'id', id)}.png" for id in ids])
    assert ids


def test_from_the_printed_link_to_a_search_by_keyboard(tab, viewer, client):
    tab.goto(viewer.origin)
    expect(tab.get_by_text("Open the link that")).to_be_visible()
    tab.goto(viewer.link)
    tab.get_by_label("Collection", exact=True).select_option("cases")
    assert "token" not in tab.url
    expect(tab.locator("#cases .face")).to_have_count(24)
    tab.get_by_label("Find a case").fill("14.PNG")
    expect(tab.locator("#cases .face")).to_have_count(1)
    tab.keyboard.press("ArrowDown")
    tab.keyboard.press("Enter")
    matches = client.search("cases", like_id=14, k=12)
    shows(tab, matches)
    expect(tab.locator("#results .score")).to_have_text([f"{match.score:.3f}" for match in matches])
    expect(tab.locator("#results img")).to_have_count(12)
    for _ in range(9):
        tab.keyboard.press("[")
    by_image = client.search("cases", like_id=14, k=12, weights=[0.95, 0.05])
    assert [match.id for match in by_image] != [match.id for match in matches]
    shows(tab, by_image)

    image, clinical = client.connection.execute("select * from cbidr.ideal('cases', like_id => 14)").fetchone()[:2]
    expect(tab.locator("#plot")).to_contain_text(f"The ideal point, at {image:.3g} and {clinical:.3g}")
    expect(tab.locator("#plot circle")).to_have_count(len(client.search("cases", like_id=14, k=100)))

    tab.keyboard.press("s")
    tab.get_by_role("button", name="Copy for psql").click()
    expect(tab.locator("#toast")).to_have_text("Copied.")
    copied = client.connection.execute(tab.evaluate("navigator.clipboard.readText()"))
    assert [row[1] for row in copied] == [match.id for match in by_image]
    tab.keyboard.press("Escape")
    with tab.expect_download() as download:
        tab.keyboard.press("e")
    assert download.value.path().read_text().splitlines()[1].startswith(f"1,{by_image[0].id},")


def test_the_slider_neither_waits_for_a_scan_nor_repeats_one(tab, visit, client):
    asked, held = [], []
    tab.on("request", lambda request: request.method == "POST" and asked.append(request))
    tab.route("**/ask/diagnose?*", lambda route: held.append(route))
    page = visit("collection=cases&id=14")
    expect(page.locator("#plot circle").first).to_be_attached()
    page.get_by_label("Diverse").check()
    picked = [row.id for row in client.diverse("cases", like_id=14, k=12)]
    shows(page, client.search("cases", like_id=14, among=picked, k=12))
    for weight in (0, 90):
        page.locator("#weight").fill(str(weight))
        matches = client.search("cases", like_id=14, among=picked, k=12, weights=[100 - weight, weight])
        expect(page.locator("#results .score")).to_have_text([f"{match.score:.3f}" for match in matches])
        expect(page.locator("#plot")).to_have_attribute("aria-busy", "false")
    paths = [urlsplit(request.url).path for request in asked]
    assert (paths.count("/api/ask/diagnose"), paths.count("/api/ask/ideal")) == (1, 1)
    assert [r.post_data_json["mode"] for r in asked if "/search?" in r.url].count("diverse") == 1
    held[0].continue_()
    expect(page.locator("#diagnose .bar")).to_have_count(3)


def test_the_forms_become_arguments(visit, client):
    page = visit("collection=cases")
    page.locator("#clinical").get_by_label("smoker").select_option("yes")
    shows(page, client.search("cases", clinical={"smoker": True}, k=12))
    page.get_by_role("button", name="Pick a case").click()
    page.locator("#cases [data-id='6']").click()
    expect(page.locator("#clinical").get_by_label("age")).to_have_value("36")
    page.get_by_title("Remove lump").click()
    page.get_by_label("Include the same patient").check()
    page.locator("[name=distance]").select_option("chebyshev")
    page.get_by_role("button", name="Add filter").click()
    page.get_by_label("Column").select_option("age")
    page.get_by_label("Value").fill("37")
    page.keyboard.press("Enter")
    asked = {"like_id": 6, "same_patient": True, "distance": "chebyshev", "filter": {"age": {"gte": 37}}, "k": 12}
    shows(page, client.search("cases", clinical={"signs": ["pain"]}, **asked))

    page.get_by_label("Range").check()
    within = client.within("cases", float(page.get_by_label("Radius").input_value()), **asked | {"k": None})
    shows(page, client.search("cases", clinical={"signs": ["pain"]}, among=[row.id for row in within], **asked))
    page.get_by_label("Radius").fill("0")
    page.keyboard.press("Enter")
    expect(page.locator("#answer-message")).to_contain_text("Widen it")


def test_diagnosis_bars_and_marks(visit, client):
    page = visit("collection=cases&id=8")
    diagnoses = client.diagnose("cases", like_id=8)
    bars = page.locator("#diagnose .bar")
    expect(bars.locator("span:first-child")).to_have_text([row.label for row in diagnoses])
    bars.nth(1).click()
    shows(page, diagnoses[1].ids)
    page.get_by_role("button", name="Back to all results").click()
    first, second, *_ = matches = client.search("cases", like_id=8, k=12)
    shows(page, matches)

    for key in ("ArrowRight", "x", "ArrowRight", "r"):
        page.keyboard.press(key)
    expect(page.locator("#results [aria-pressed=true]")).to_have_count(2)
    assert (client.marked("cases", False, like_id=8), client.marked("cases", True, like_id=8)) == (
        [first.id],
        [second.id],
    )
    page.keyboard.press("a")
    shows(page, client.search("cases", like_id=8, k=12, irrelevant=[first.id], relevant=[second.id]))


def test_auto_and_the_second_opinion(visit, client):
    page = visit("collection=cases&id=16")
    page.locator("[name=descriptor]").select_option("auto")
    matches = client.search("cases", like_id=16, k=12, descriptor="auto")
    expect(page.locator("#summary")).to_contain_text(f"histogram, {matches[0].distance}")
    shows(page, matches)
    query = "select label, votes, ids from cbidr.opinion('cases', like_id => 16)"
    label, votes, ids = client.connection.execute(query).fetchone()
    expect(page.locator("#opinion")).to_contain_text(f"{votes} of the 10 nearest")
    page.locator("#opinion").get_by_role("button", name=label).click()
    shows(page, client.search("cases", like_id=16, descriptor="auto", among=ids))


def test_a_new_image_is_tagged_and_a_tag_becomes_a_filter(visit, db, client):
    page = visit("collection=cases")
    drop(page, "new.png", png(101))
    upload = client.upload("cases", png(101))
    tags = db.execute("select concept, name, ids from cbidr.concepts('cases', like_upload => %s)", [upload]).fetchall()
    bars = page.locator("#concepts .bar")
    expect(bars.locator("span:first-child")).to_have_text([name for _, name, _ in tags])
    concept, name, ids = tags[0]
    bars.first.click()
    shows(page, client.search("cases", like_upload=upload, among=ids, k=len(ids)))

    page.get_by_label(f"Filter by {name}").click()
    shows(page, client.search("cases", like_upload=upload, k=12, filter={"tags": {"contains": [concept]}}))
    page.get_by_role("button", name="SQL").click()
    statements = page.locator("#sql pre").text_content().split("\n\n")
    filtered = {text.removeprefix("select * from cbidr.").partition("(")[0]: "filter =>" in text for text in statements}
    assert (filtered["search"], filtered["diagnose"], filtered["concepts"]) == (True, False, False)


def test_a_mammograms_lesion_is_outlined(visit, db, client, shared_data):
    db.execute("create table films (id int primary key, image bytea)")
    for id, film in enumerate(sorted((shared_data / "mammograms" / "images").iterdir())[:3]):
        db.execute("insert into films values (%s, %b)", [id, film.read_bytes()])
    client.attach("films", descriptors=["mammogram_location"])
    client.wait("films")
    circle = visit("collection=films&id=0").locator("#results [data-id='2'] circle.lesion")
    drawn = ",".join(circle.get_attribute(name) for name in ("cx", "cy", "r"))
    assert one(db, "select cbidr.lesion('films', 2) ~= %s::circle", drawn)


def test_a_dropped_dicom_fills_the_form_and_a_bad_file_says_why(visit):
    page = visit("collection=scans")
    drop(page, "new.dcm", ct_slice(6, PatientAge="051Y", PatientSex="M"))
    expect(page.locator("#results .name").first).to_have_text("Case 6")
    expect(page.locator("#results .face")).to_have_count(3)  # one for each series
    expect(page.locator("#clinical").get_by_label("age")).to_have_value("51")
    expect(page.locator("#clinical").get_by_label("sex")).to_have_value("male")
    drop(page, "huge.png", bytes(2_000_001))
    expect(page.locator("#toast")).to_contain_text("limit of 2 MB")
    drop(page, "letter.txt", b"Dear colleague")
    expect(page.locator("#answer-message")).to_contain_text("Open another image")
    expect(page.locator("#results .face")).to_have_count(0)


def test_a_reading_of_a_file_is_there_when_it_is_dropped_again(visit):
    page = visit("collection=cases")
    drop(page, "new.png", png(100))
    page.locator("#record").click()
    form = page.locator("#reading")
    form.get_by_label("Diagnosis").fill(MARKUP)
    form.get_by_label("Add finding").select_option("BI-RADS")
    form.locator("#findings select").select_option("4a")
    form.get_by_label("Your name").fill("A. N.")
    form.get_by_role("button", name="Save reading").click()
    expect(form).to_be_hidden()
    drop(page, "again.png", png(100))
    expect(page.locator("#query-title")).to_have_text("again.png")
    expect(page.locator("#own li")).to_contain_text(f"{MARKUP}BI-RADS4aA. N. (postgres)")
    page.once("dialog", lambda dialog: dialog.accept())
    page.get_by_label("Remove this reading").click()
    expect(page.locator("#own li")).to_have_count(0)


def test_stored_text_stays_text_and_large_keys_stay_whole(visit):
    page = visit(urlencode({"collection": ODD_NAME, "id": BIG_KEY}))
    expect(page.locator("#results .label")).to_have_text([MARKUP, MARKUP])
    assert {int(face.get_attribute("data-id")) for face in page.locator("#results .face").all()} == {
        BIG_KEY + 1,
        BIG_KEY + 2,
    }
    expect(page.locator("#results polygon.region")).to_have_count(2)
    page.locator(f"#results [data-id='{BIG_KEY + 2}']").click()
    expect(page.locator("#facts")).to_contain_text(f"case {BIG_KEY + 2}")
    expect(page.locator("img[src=x]")).to_have_count(0)


def test_the_page_of_collections(visit, db, client):
    evaluation = client.evaluate("cases", folds=2)
    page = visit("page=collections")
    cases = page.get_by_role("article", name="cases")
    expect(cases.get_by_role("row", name="histogram").first.get_by_role("cell")).to_have_text(
        ["histogram", "", "29", "0", "1", "0"]
    )
    expect(cases.get_by_role("row", name="cut short")).to_contain_text("30")
    expect(cases.locator(".figures b").first).to_have_text(f"{int(100 * evaluation['top1'] + 0.5)}%")
    chosen = db.execute(
        "select label, distance from cbidr.associations where collection = 'cases'::regclass and chosen"
    )
    assert chosen.rowcount == 3
    for label, distance in chosen:
        expect(cases.get_by_role("row", name=label)).to_contain_text(distance)
    expect(page.get_by_role("article", name="scans")).to_contain_text("cbidr evaluate scans")
    with page.expect_download() as download:
        cases.get_by_role("button", name="Save the report").click()
    assert download.value.path().read_text() == client.evaluations("cases")[-1]["report"]

    failed = one(db, "select at from cbidr.failures where id = 30")
    cases.get_by_role("button", name="Retry").click()
    until(lambda: one(db, "select count(*) from cbidr.failures where id = 30 and at > %s", failed))
