"""The page in a real browser, as a new user meets it."""

import asyncio
import re
import threading
from pathlib import Path

import openpyxl
import polars as pl
import pytest

from tests.support import read_csv, reply, wait_until, write_keys
from tests.ui.support import API_KEY, MARKUP, chromium, geocoder, paged_orders, write_customers


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def tab(browser, ui):
    """Opens the page. No script may fail, break the policy, or ask anything of another address."""
    faults = []

    def open_tab():
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("console", lambda said: "Content Security" in said.text and faults.append(said.text))
        page.on("request", lambda asked: asked.url.startswith(ui.address) or faults.append(asked.url))
        page.goto(ui.address)
        return page

    with browser.new_context() as context:
        context.set_default_timeout(60_000)
        yield open_tab
    assert faults == []


def click(page, *names):
    for name in names:
        page.get_by_role("button", name=name, exact=True).click()


def press(page, name):
    """Reach a control with Tab alone, and press Enter on it."""
    target = page.get_by_role("button", name=name, exact=True)
    target.wait_for()
    for _ in range(100):
        if target.evaluate("element => element === document.activeElement"):
            return page.keyboard.press("Enter")
        page.keyboard.press("Tab")
    return pytest.fail(f"Tab never reaches {name}")


def see(page, name, role="heading"):
    page.get_by_role(role, name=name, exact=True).first.wait_for()


def test_a_messy_workbook_is_geocoded(tab, serve):
    api, page = serve(geocoder), tab()
    click(page, "New job")
    see(page, "Add a file from elsewhere…", "button")
    page.locator("input[type=file]").set_input_files(write_customers("../Customers.xlsx"))
    see(page, "300 rows, 5 columns")
    click(page, "Next: the request")
    page.get_by_label("A curl command").fill(f"{api.url}/json?address=10+Downing+St,+London&key={API_KEY}")
    click(page, "Use this request", "Street", "City", "Next: try five rows")
    page.locator("[data-records=results]").click()
    page.get_by_label("rank", exact=True).uncheck()
    page.get_by_label("New name for location.lat").fill("Latitude")
    page.keyboard.press("Enter")
    see(page, "Latitude", "columnheader")
    assert len(api.seen) == 5
    click(page, "Next: run it", "Run")
    with page.expect_download() as download:
        page.get_by_role("link", name="Download Customers-result.xlsx").click()
    download.value.save_as("../got.xlsx")

    book = openpyxl.load_workbook("../got.xlsx")
    title, _, header, *rows = book["Customers"].values
    assert (title[0], book["Read me"]["A3"].value) == ("Customers to visit, 2026", "=SUM(Customers!E:E)")
    assert header[5:] == ("label", "Latitude", "location.lng", "_records")
    assert rows.pop(150) == (None,) * 9
    for _, street, city, _, _, label, latitude, _, count in rows:
        found = (f"{street}, {city}", int(street.split()[0]) / 10, 2 if "High" in street else 1)
        assert (label, latitude, count) == ((None, None, 0) if "Nowhere" in street else found)
    assert (len(rows), len(api.seen)) == (300, 299)
    assert API_KEY not in Path("job.toml").read_text(encoding="utf-8") + page.content()


def test_rows_with_no_match_that_the_trial_missed_are_mended_after_the_run(tab, serve):
    def finder(seen):
        return reply({"error": "Unable to geocode"}, 404) if "Nowhere" in seen.query["q"] else [{"lat": 1.5}]

    rows = [f"{n} {'Nowhere' if n == 9 else 'Millbank'} St,Oslo,a,b,c,d" for n in range(12)]
    Path("stores {old}.csv").write_text("\n".join(["Street,City,,Note,Note,Tag {a}", *rows]))
    api, page = serve(finder), tab()
    click(page, "New job")
    page.get_by_label("File in this folder").select_option("stores {old}.csv")
    click(page, "Next: the request")
    page.get_by_label("A curl command").fill(f"{api.url}/?key={API_KEY}&format=json&q=Empire+State")
    click(page, "Use this request", "Street", "City")
    assert page.locator(".chip").all_inner_texts() == ["Street", "City"]
    click(page, "Next: try five rows")
    see(page, "lat", "columnheader")
    assert page.get_by_role("columnheader").all_inner_texts() == ["Street", "City", "lat"]
    click(page, "Next: run it", "Run", "Look at the failed rows", "Yes", "Next: run it", "Run")
    see(page, "Finished")
    see(page, "1 Rows", "link")
    assert [row["lat"] for row in read_csv("stores old-result.csv")] == ["1.5"] * 9 + [""] + ["1.5"] * 2
    assert api.seen[0].query["q"] == "0 Millbank St, Oslo"


def test_a_run_that_stops_for_its_pages_is_mended_by_a_trial(tab, serve):
    def from_0(seen):
        number = int(seen.query["page"])
        hits = [{"id": f"hit {n}"} for n in range(47)][max(0, 20 * number) :][:20]
        return {"hits": hits, "nbHits": 47, "page": number, "nbPages": 3}

    url = f"{serve(from_0).url}/search?page=1"
    Path("job.toml").write_text(f'url = "{url}"\nrecords = "hits"\noutput = "out.csv"\n')
    page = tab()
    page.get_by_role("link", name="job.toml").click()
    click(page, "Run")
    see(page, "The run stopped early")
    assert "\\n" not in page.locator(".report").inner_text()
    click(page, "Look at the failed rows", "Yes", "Next: run it", "Run")
    see(page, "Finished")
    assert len(read_csv("out.csv")) == 47


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("/v5/places/Los%20Angeles.json?access_token=abc", "/v5/places/{a}, {b}.json"),
        ("/v1/cities/London?format=json", "/v1/cities/{a}, {b}"),
        ("/v1/cities/", "/v1/cities/{a}, {b}"),
    ],
)
def test_columns_take_the_place_of_the_example_in_a_path(tab, typed, expected):
    write_keys(["x,y"], column="a,b")
    page = tab()
    click(page, "New job")
    page.get_by_label("File in this folder").select_option("keys.csv")
    click(page, "Next: the request")
    page.get_by_label("A curl command").fill(f"http://127.0.0.1{typed}")
    click(page, "Use this request", "a", "b")
    assert page.get_by_label("URL (GET)").input_value() == f"http://127.0.0.1{expected}"


def test_a_paged_api_is_fetched_by_keyboard_and_its_markup_stays_text(tab, serve):
    api, page = serve(paged_orders), tab()
    press(page, "New job")
    press(page, "I have no file: make one request")
    see(page, "Use this request", "button")
    page.get_by_label("A curl command").fill(f"curl {api.url}/orders -H 'Authorization: Bearer {API_KEY}'")
    press(page, "Use this request")
    press(page, "Next: try it")
    see(page, "There are more pages: fetch them?", "group")
    press(page, "Yes to all")
    see(page, MARKUP, "cell")
    press(page, "#2")
    page.locator(".tree").get_by_text(MARKUP).wait_for()
    assert page.locator("#injected").count() == 0
    press(page, "Next: run it")
    press(page, "Run")
    see(page, "Finished")
    assert pl.read_excel("result.xlsx", engine="openpyxl")["id"].to_list() == list(range(230))


def test_a_run_outlasts_its_tab_and_is_paused_resumed_and_retried(tab, ui, serve):
    gate = threading.Event()

    async def handler(seen):
        while seen.key == "20" and not gate.is_set():
            await asyncio.sleep(0.01)
        return reply({"error": MARKUP}, 404) if (seen.key, seen.attempt) == ("30", 1) else {"ok": True}

    api = serve(handler)
    job = f'keys = "{write_keys(range(40))}"\nurl = "{api.url}/{{id}}"\nconcurrency = 1\noutput = "out.csv"'
    Path("mine.toml").write_text(job)
    page = tab()
    page.get_by_role("link", name="mine.toml").click()
    click(page, "Run")
    see(page, "Running")
    page.close()
    wait_until(lambda: "20" in api.keys)

    page = tab()
    page.get_by_role("link", name=re.compile("mine.toml.*running")).click()
    click(page, "Pause")
    wait_until(lambda: ui("progress", job="mine.toml")["stopping"])
    gate.set()
    see(page, "Paused")
    click(page, "Resume")
    see(page, "Finished, with errors")
    page.locator(".cause").get_by_text("<img src=x").wait_for()
    assert page.locator("main img").count() == 0
    click(page, "Retry 1 failed key")
    see(page, "Finished")
    assert (len(read_csv("out.csv")), len(api.seen)) == (40, 41)


def test_an_empty_folder_offers_the_demo(tab):
    page = tab()
    click(page, "Open the demo")
    see(page, "40,000 rows, 1 column")
    click(page, "Next: the request", "Next: try five rows")
    see(page, "00005-5", "cell")
    assert "40,000 keys" in page.get_by_text("The whole job").inner_text()


def test_the_job_files_box_does_not_undo_a_later_change(tab, serve):
    job = Path("job.toml")
    job.write_text(f'url = "{serve().url}"\noutput = "out.csv"\n')
    page = tab()
    page.get_by_role("link", name="job.toml").click()
    summary, box = page.locator("#more summary"), page.get_by_label("The job file")
    summary.click()
    wait_until(box.input_value)
    job.write_text(later := job.read_text() + "# from an editor\n")
    box.fill(box.input_value() + "# from the page\n")
    click(page, "Save the file")
    wait_until(lambda: page.inner_text("#fault") or job.read_text() != later)
    assert job.read_text() == later
    summary.click()
    summary.click()
    wait_until(lambda: box.input_value() == later and not page.inner_text("#busy"))
    box.fill(later + "# from the page\n")
    click(page, "Save the file")
    wait_until(lambda: job.read_text() == later + "# from the page\n")


def test_a_mistyped_credential_can_be_replaced_where_the_run_stopped(tab, serve):
    api = serve(lambda seen: {"ok": 1} if seen.headers["Authorization"] == f"Bearer {API_KEY}" else 401)
    Path("job.toml").write_text(
        f'keys = "{write_keys(range(50))}"\nurl = "{api.url}/{{id}}"\noutput = "out.csv"\n'
        'headers = { Authorization = "Bearer ${SHOP_TOKEN}" }'
    )
    page = tab()
    page.get_by_role("link", name="job.toml").click()
    for value, button, heading in (
        ("mistyped", "Run", "The run stopped early"),
        (API_KEY, "Resume", "Finished"),
    ):
        page.get_by_label("${SHOP_TOKEN}").fill(value)
        click(page, button)
        see(page, heading)
    assert len(read_csv("out.csv")) == 50
