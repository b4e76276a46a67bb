"""Every report, measured in Chromium at a laptop's width and a phone's.

The data and the report code are real. The predictions are made up, since training would take most of the time.
"""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from helpers import customers, sales
from pictures import colour_folders, encoded, mask_folders, sound_folders, tones
from PIL import Image
from playwright.sync_api import sync_playwright

from headrace import components
from headrace.evaluation import gate
from headrace.evaluation.assessment import Extras, Importance, write_evaluation
from headrace.evaluation.report import templates
from headrace.evaluation.scoring import score
from headrace.kinds.kind import load_dataset
from headrace.kinds.series.evaluation import Backtest
from headrace.models.algorithm import find_algorithm
from headrace.models.manifest import Training
from headrace.tasks.segmentation.outcome import decode_mask

LAPTOP, PHONE = 1366, 360
QUIET = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
QUIET += ["--disable-component-update", "--disable-sync"]
DATA, DATASET, REPORT = Path("data.csv"), Path("dataset"), Path("report.html")

MEASURE = """() => {
  const problems = [], boxes = [], texts = [], slack = 1;
  const say = (what, element) => problems.push(`${what}: ${(element.textContent || element.tagName).slice(0, 70)}`);
  const leaves = (box, frame) => Math.max(
    frame.left - box.left, box.right - frame.right, frame.top - box.top, box.bottom - frame.bottom) > slack;
  const frameOf = element => element.closest("svg, .card, figure, body").getBoundingClientRect();
  const headsNoFigure = element => element.matches("th") && (element.cellIndex === 0
    || [...element.closest("table").rows].slice(1).every(row => !row.cells[element.cellIndex]?.textContent));

  if (document.documentElement.scrollWidth > innerWidth) problems.push("scrolls: the page");
  for (const element of document.querySelectorAll("body *")) {
    if (!element.checkVisibility()) continue;
    const style = getComputedStyle(element), label = getComputedStyle(element, "::before");
    const confines = style.overflow !== "visible" || element.matches("td, th");
    if (element instanceof HTMLElement && confines) {
      if (element.scrollWidth > element.clientWidth + slack) say("scrolls", element);
      if (style.overflow !== "visible" && element.scrollHeight > element.clientHeight + slack) say("cut", element);
    }
    if (element.matches("img, svg, table")) {
      const box = element.getBoundingClientRect();
      if (leaves(box, frameOf(element.parentElement))) say("outside", element);
      if (!element.matches("table")) {
        if (Math.min(box.width, box.height) < 40) say("small", element);
        boxes.push({box, element});
      }
    }
    if (label.content.startsWith('"')) {
      texts.push(JSON.parse(label.content));
      if (parseFloat(label.fontSize) < 9) say("small", element);
    }
    for (const node of element.childNodes) {
      if (node.nodeType !== Node.TEXT_NODE || !node.data.trim()) continue;
      const range = new Range(), matrix = element.getScreenCTM?.();
      range.selectNode(node);
      if (parseFloat(style.fontSize) * (matrix ? Math.hypot(matrix.a, matrix.b) : 1) < 9) say("small", element);
      const lines = [...range.getClientRects()].filter(box => box.width && box.height);
      if (lines.length > 1 && /^-?[\\d,.]+%?$/.test(node.data.trim())) say("broken number", element);
      if (lines.some(box => leaves(box, frameOf(element)))) say("outside", element);
      boxes.push(...lines.map(box => ({box, element, node})));
      // A phone gets fewer ticks, and a large matrix says that it has no counts there.
      if (!element.closest(".ticks, .matrix") && !headsNoFigure(element)) texts.push(node.data.trim());
    }
  }
  boxes.sort((one, other) => one.box.top - other.box.top);
  boxes.forEach((one, at) => {
    for (let next = at + 1; next < boxes.length && boxes[next].box.top < one.box.bottom - slack; next++) {
      const other = boxes[next];
      const shared = Math.min(one.box.right, other.box.right) - Math.max(one.box.left, other.box.left);
      const related = one.node && other.node ? one.node === other.node
        : one.element.contains(other.element) || other.element.contains(one.element);
      if (shared > slack && !related) say(`overlaps ${other.element.textContent.slice(0, 30)}`, one.element);
    }
  });
  const pictures = boxes.filter(each => !each.node).length;
  return {problems, texts, pictures};
}"""


@pytest.fixture(scope="module")
def page(tool):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=tool("chromium"), args=QUIET)
        yield browser.new_page(offline=True)
        browser.close()


def problems_of(page, path):
    page.goto(path.absolute().as_uri())
    found = {}
    for width in (LAPTOP, PHONE):
        page.set_viewport_size({"width": width, "height": 800})
        found[width] = page.evaluate(MEASURE)
    problems = [f"{width}: {text}" for width, each in found.items() for text in each["problems"]]
    problems += [f"{PHONE}: vanishes: {text}" for text in set(found[LAPTOP]["texts"]) - set(found[PHONE]["texts"])]
    if found[PHONE]["pictures"] < found[LAPTOP]["pictures"]:
        problems.append(f"{PHONE}: vanishes: a picture")
    return problems


def long(name):
    return f"{name}_OF_THE_WAREHOUSE_measured_at_the_end_of_each_month_and_then_summed"[:60]


def stand_in(dataset, noise=1.0):
    """A trained model, as far as a report can tell. It says the test split's labels, with noise."""
    split, classes, random = dataset["test"], dataset.info.label.classes, np.random.default_rng(0)
    if dataset.task == "segmentation":
        masks = [np.roll(decode_mask(each), 2, 0) for each in split.blobs("masks")]
        outputs = {
            "mask_png": np.array([encoded(Image.fromarray(each), "PNG") for each in masks], object),
            "probabilities": np.full((len(masks), 8, 8, len(classes)), 1 / len(classes)),
        }
    elif dataset.task == "classification":
        odds = np.exp(3 * np.eye(len(classes))[split.labels] + random.normal(0, 1.5, (len(split), len(classes))))
        outputs = {"probabilities": odds / odds.sum(axis=1, keepdims=True)}
    elif dataset.task == "multilabel":
        chances = 0.4 * split.labels + 0.6 * random.random(split.labels.shape)
        outputs = {"probabilities": chances, "tags": chances > 0.5}
    else:
        actual = np.asarray(split.labels)
        spread = noise * actual.std() / 4
        value = actual + random.normal(0, spread, actual.shape)
        outputs = {"value": value, "quantile_0.1": value - spread, "quantile_0.9": value + spread}
    training = Training(
        settings={"epochs": 30, "batch_size": 32, "optimizer": "adamw", "learning_rate": 0.001},
        epochs=[{"epoch": at, "loss": 1e9 / at, "val_loss": 1.2e9 / at} for at in range(1, 31)],
        config=None,
        **{"devices": "1 CPU", "parameters": 10**9, "best_epoch": 28, "examples_per_second": 1e4, "input_wait": 0},
    )
    return SimpleNamespace(
        classes=classes,
        fingerprint=f"noise {noise}",
        algorithm=find_algorithm("network"),
        info=SimpleNamespace(training=training, decision=None, dataset=dataset.info, kind=dataset.kind),
        task=dataset.task,
        kind=SimpleNamespace(raw_batches=lambda split: []),
        predict_batches=lambda batches: iter([outputs]),
    )


def evaluate(*slices):
    dataset = load_dataset(DATASET)
    model = stand_in(dataset)
    outcome = score(dataset, dataset["test"], model)
    size = outcome.terms().metrics()[outcome.primary.name]
    ranked = [Importance(column=name, loss=size, interval=(-size / 9, 2 * size)) for name in slices]
    write_evaluation(outcome, dataset, model, list(slices), Extras("test", ranked), Path(), REPORT)


def awkward_table(rows=300, seed=0):
    random = np.random.default_rng(seed)
    return customers(rows, seed).assign(
        **{
            long("site"): random.choice([long(each) for each in ("north", "south", "west")], rows),
            long("turnover"): random.normal(0, 4e8, rows).round(2),
            "serial": 1e9 + random.integers(0, 500, rows),
        }
    )


def two_classes():
    awkward_table().to_csv(DATA, index=False)
    components.preprocess_table(DATA, DATASET, "churned")
    evaluate("region", long("site"))


def classes(names):
    frame = customers(15 * len(names))
    frame.assign(**{long("label"): np.resize(names, len(frame))}).to_csv(DATA, index=False)
    components.preprocess_table(DATA, DATASET, long("label"), "classification")
    evaluate()


def three_long_classes():
    classes([long(each) for each in "abc"])


def twelve_classes():
    classes(range(12))


def forty_long_classes():
    classes([long(each) for each in range(40)])


def large_counts():
    """Matrices of more examples than a test can afford."""
    template = templates().from_string(
        '{% extends "page.html" %}{% import "parts.html" as parts %}{% block content %}<div class="figures">'
        "{% for each in tables %}{{ parts.matrix(each) }}{% endfor %}</div>{% endblock %}"
    )
    tables = [
        {"classes": [f"class {at}" for at in range(size)], "counts": (np.eye(size, dtype=int) * most + 7).tolist()}
        for size, most in [(2, 10**9), (4, 10**4), (6, 500), (9, 10**6), (21, 9_000), (21, 888_000)]
    ]
    REPORT.write_text(template.render(tables=tables, version=""), encoding="utf-8")


def tags():
    frame, random = awkward_table(), np.random.default_rng(0)
    chosen = [";".join(map(long, random.choice(12, 3, replace=False))) for _ in frame.index]
    frame.assign(tags=chosen).to_csv(DATA, index=False)
    components.preprocess_table(DATA, DATASET, "tags", "multilabel")
    evaluate(long("site"))


def quantiles():
    awkward_table().to_csv(DATA, index=False)
    components.preprocess_table(DATA, DATASET, long("turnover"), derive={long("twice"): "serial * 2"})
    evaluate(long("site"), "serial")


def preprocess_sales(folder, step, **options):
    frame = sales(150, future=0)
    frame["store"], frame["sales"] = frame.store.map(long), frame.sales * 3e5
    frame["day"] = frame.day.min() + (frame.day - frame.day.min()).dt.days * pd.Timedelta(step)
    frame.rename(columns={name: long(name) for name in ("store", "day", "sales")}).to_csv(DATA, index=False)
    components.preprocess_series(DATA, folder, long("sales"), 14, 3, [long("day")], long("store"), season=7, **options)
    return load_dataset(folder)


def forecast():
    preprocess_sales(DATASET, "1D")
    evaluate(long("store"))


def backtest():
    folds = [preprocess_sales(Path(f"fold{at}"), "1h", fold=f"{at}/2") for at in (1, 2)]
    pooled = Backtest(folds[-1].info, [score(each, each["test"], stand_in(each)) for each in folds])
    extras = Extras("test", figures=[pooled.figure()])
    write_evaluation(pooled.outcome, folds[-1], stand_in(folds[-1]), [], extras, Path(), REPORT)


def images():
    for folder in list(colour_folders("data", 40).iterdir()):
        folder.rename(folder.with_name(long(folder.name)))
    components.preprocess_images(Path("data"), DATASET, size=16)
    evaluate()
    assert "The worst mistakes" in REPORT.read_text()


def masks():
    components.preprocess_masks(mask_folders("data", 30, classes=3), DATASET, size=16)
    evaluate()


def arrays():
    components.preprocess_arrays(tones("data"), DATASET)
    evaluate("speaker")


def sounds():
    components.preprocess_audio(sound_folders("data", 6), DATASET, bands=16)
    evaluate()


def comparison():
    awkward_table().to_csv(DATA, index=False)
    components.preprocess_table(DATA, DATASET, long("turnover"))
    dataset = load_dataset(DATASET)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(gate, "load_model", lambda folder: stand_in(dataset, 3))
        patch.setattr(gate, "_load_live", lambda registry, dataset: gate.LiveModel(stand_in(dataset), 12, None))
        patch.setattr(gate, "find_overlap", lambda live, dataset, split: gate.Overlap(np.arange(len(split)), 0))
        slices = [long("site"), "serial"]
        components.compare_models(DATASET, Path(), "registry", Path("verdict.json"), REPORT, slices=slices)


def validation():
    old, new, data = awkward_table(), awkward_table(seed=1), Path(f"{long('data')}.csv")
    new.loc[::3, long("site")], new[long("turnover")] = long("east"), new[long("turnover")] + 1e9
    for frame, against, profile in ((old, "none-yet", "old.json"), (new, "old.json", "new.json")):
        frame.to_csv(data, index=False)
        components.validate_data(data, Path(profile), REPORT, against, fail=False)


EVALUATIONS = [two_classes, three_long_classes, twelve_classes, forty_long_classes, large_counts, tags, quantiles]
EVALUATIONS += [forecast, backtest, images, masks, arrays, sounds]


@pytest.mark.parametrize("make", [*EVALUATIONS, comparison, validation])
def test_nothing_is_clipped_overlapping_or_too_small(page, make):
    make()
    problems = problems_of(page, REPORT)
    assert not problems, "\n".join(problems[:20])


def test_each_fault_of_a_broken_page_is_caught(page):
    faults = [
        ('<p style="width: 500px">wide</p>', "360: scrolls: the page"),
        (f'<div style="overflow-x: auto">{long("a")}</div>', "360: scrolls: a_OF"),
        ('<div style="overflow: hidden; height: 20px">one<br>two</div>', "1366: cut: one"),
        (f'<div class="card" style="width: 99px">{long("a")}</div>', "1366: outside: a_OF"),
        ('<figure style="width: 50px"><img width="99" height="99"></figure>', "1366: outside: IMG"),
        ('<svg width="99" height="99"><text x="90" y="50">label</text></svg>', "1366: outside: label"),
        ('<svg><text y="50">one</text><text x="9" y="55">two</text></svg>', "1366: overlaps two: one"),
        ('<svg viewBox="0 0 980 300"><text y="50">shrunk</text></svg>', "360: small: shrunk"),
        ('<p style="width: 30px; overflow-wrap: anywhere">1,234,567</p>', "1366: broken number"),
        ("<style>@media (width < 400px) { b, img { display: none } }</style><b>0.5</b>", "360: vanishes: 0.5"),
        ('<img width="99" height="99">', "360: vanishes: a picture"),
    ]
    REPORT.write_text("<!doctype html>" + "".join(f"<div>{body}</div>" for body, _ in faults))
    found = problems_of(page, REPORT)
    assert [problem for _, problem in faults if not any(each.startswith(problem) for each in found)] == []
