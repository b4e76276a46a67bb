"""Data frames and functions as parameters, and the result in a real kernel."""

import html
from pathlib import Path

import nbclient
import nbformat
import pandas as pd
import polars as pl
import pytest
from helpers import ROOT, customers
from same_process import cli

import headrace


@pytest.mark.slow
def test_a_kernel_runs_the_example_and_shows_steps_metrics_and_report(tmp_path):
    notebook = nbformat.read(ROOT / "examples/notebook.ipynb", 4)
    nbclient.NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
    _, first, second, third = (
        next((each.data for each in cell.outputs if each.output_type == "execute_result"), None)
        for cell in notebook.cells
        if cell.cell_type == "code"
    )
    page = first["text/html"]
    assert all(text in page for text in ("preprocess", "<th>accuracy</th>")) and "Confusion" in html.unescape(page)
    assert second["text/plain"] == "{'preprocess': 'cached', 'train': 'ran', 'evaluate': 'ran'}"
    assert "Gentoo" in third["text/plain"]


def test_the_cache_sees_a_frame_s_content_and_pruning_removes_its_copy():
    pipeline = headrace.Pipeline("<b>")
    pipeline.step("prepare", "preprocess_table", data=pipeline.param("data", "uri"), label="churned")
    frame = customers(200).assign(code=[7, "x"] * 100).set_index("region")

    def run(data):
        return headrace.run(pipeline, {"data": data}, quiet=True)

    assert [run(each).steps["prepare"].status for each in (frame, frame.copy(), frame[1:])] == ["ran", "cached", "ran"]
    lazy = pl.from_pandas(frame.astype({"code": str}).reset_index()).lazy()
    ours, theirs = (headrace.load_dataset(run(each).steps["prepare"].outputs["dataset"]) for each in (frame, lazy))
    pd.testing.assert_frame_equal(ours["train"].to_pandas()[0], theirs["train"].to_pandas()[0])
    assert "&lt;b&gt;" in run(frame)._repr_html_()
    cli("runs", "prune", "--keep", "1")
    assert len(list(Path("home/given").iterdir())) == 1
