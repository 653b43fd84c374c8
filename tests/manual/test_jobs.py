"""The jobs in examples/ give the right values."""

from pathlib import Path

import openpyxl
import polars as pl

import batchrunner
from batchrunner.demo.data import orders, region
from tests.manual.pages import blocks
from tests.support import read_csv


def test_the_workbook_has_rows_with_no_match_and_with_several(examples, api):
    url = f"{api}/geocode?q={{Address}}"
    batchrunner.run(keys="customers.xlsx", url=url, records="results", output="out.xlsx", write="beside")
    header, *rows = list(openpyxl.load_workbook("out.xlsx")["Customers"].values)[2:]
    assert [row[header.index("_records")] for row in rows] == [1, 1, 2, 0, 1, 1]


def test_the_macro_and_its_five_line_job_agree(examples, api):
    (job,) = blocks("docs/tasks/alteryx.md", "toml")
    assert len(job.splitlines()) == 5
    Path("regions.toml").write_text(job)
    for path in ("regions.yxmd", "regions.toml"):
        batchrunner.run(path, params={"api": api})
    saved = [row["value"] for row in read_csv("all_regions.csv") if row["name"].endswith(".store_id")]
    assert [row["store_id"] for row in read_csv("stores.csv")] == saved != []


def test_the_geocoder_job(examples):
    result = batchrunner.run("geocode.toml")
    rows = read_csv("places.csv")
    assert (result.calls, [row["customer"] for row in rows]) == (1, ["C1", "C2", "C3", "C4"])
    assert rows[0]["lat"] == rows[2]["lat"] != rows[1]["lat"]


def test_the_report_job(examples):
    expected = [order for row in read_csv("regions.csv") for order in orders(row["region_id"])]
    found = batchrunner.run("report.toml").frame.select("order_id", pl.col("total").cast(pl.String))
    assert found.rows() == [(order["order_id"], f"{order['total']:.2f}") for order in expected]


def test_the_soap_job(examples):
    assert batchrunner.run("soap.toml").ok
    cities = [region(row["region_id"])["stores"][0]["address"]["city"] for row in read_csv("regions.csv")]
    assert [row["City"] for row in read_csv("cities.csv")] == cities


def test_the_upload_job(examples):
    assert batchrunner.run("upload.toml").frame.rows() == [
        (name, f"Our {name}", Path(f"{name}.csv").stat().st_size) for name in ("addresses", "reviews")
    ]


def test_the_download_job(examples):
    files = batchrunner.run("download.toml").frame
    assert files.height == len(read_csv("regions.csv"))
    assert [Path(path).stat().st_size for path in files["path"]] == files["bytes"].to_list()


def test_the_paged_job(examples):
    assert batchrunner.run("orders.toml").calls > 5
    expected = [order["order_id"] for row in read_csv("regions.csv") for order in orders(row["region_id"])]
    assert pl.read_parquet("orders.parquet")["order_id"].to_list() == expected


def test_the_login_job(examples):
    assert batchrunner.run("login.toml").done == len(read_csv("regions.csv"))


def test_the_chat_job(examples):
    frame = batchrunner.run("chat.toml").frame
    assert frame.columns == ["review_id", "mood", "tokens"]
    assert frame["mood"].to_list() == ["positive", "negative", "positive"]


def test_the_labels_job(examples):
    result = batchrunner.run("labels.toml")
    assert result.frame.select("mood", "stars", "refund").row(1) == ("negative", 1, True)
    assert result.meters["usd"] > 0
