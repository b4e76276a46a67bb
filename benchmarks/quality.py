"""Scores of the stock pipelines with default settings on public data, as the mean over seeds.

python benchmarks/quality.py [--data FOLDER] [NAME ...]
"""

import argparse
import statistics
import tempfile
from dataclasses import dataclass, field

import public_data

import headrace


@dataclass(frozen=True)
class Case:
    pipeline: str
    data: str
    metric: str
    target: float
    params: dict[str, object] = field(default_factory=dict)
    seeds: int = 5


RESNET = "hf://timm/resnet18.a1_in1k"
CASES = {
    "adult": Case("table", "adult/adult.csv", "auc", 0.915, {"label": "income"}),
    "abalone": Case("table", "abalone/abalone.csv", "r2", 0.53, {"label": "rings"}),
    "penguins": Case("table", "penguins/penguins.csv", "accuracy", 0.95, {"label": "species"}),
    "bike_sharing": Case(
        "forecast",
        "bike_sharing/hour.csv",
        "rmse",
        59,
        {"label": "cnt", "lookback": 24, "drop": "instant,dteday,casual,registered"},
        3,
    ),
    "bike_sharing_auto": Case(
        "forecast",
        "bike_sharing/hour.csv",
        "rmse",
        59,
        {"label": "cnt", "lookback": 24, "drop": "instant,dteday,casual,registered", "algorithm": "auto"},
        3,
    ),
    "flowers": Case("images", "flowers", "accuracy", 0.7, seeds=3),
    "flowers_backbone": Case("images", "flowers", "accuracy", 0.75, {"backbone": RESNET}, 3),
    "flowers_finetuned": Case("images", "flowers", "accuracy", 0.9, {"backbone": RESNET, "finetune": True}, 3),
    "nuclei": Case("segmentation", "nuclei", "foreground_iou", 0.88, seeds=3),
    "nuclei_backbone": Case(
        "segmentation", "nuclei", "foreground_iou", 0.88, {"backbone": RESNET, "finetune": True}, 3
    ),
    "spoken_digits": Case("arrays", "spoken_digits/manifest.csv", "accuracy", 0.95, seeds=3),
    "spoken_digits_by_speaker": Case("arrays", "spoken_digits/manifest.csv", "accuracy", 0.75, {"group": "speaker"}, 3),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    public_data.add_option(parser)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(CASES))
    arguments = parser.parse_args()
    public_data.require(arguments.data, [CASES[name].data for name in arguments.names or CASES])
    for name in arguments.names or CASES:
        case = CASES[name]
        params = {"data": arguments.data / case.data, **case.params}
        with tempfile.TemporaryDirectory() as home:
            runs = [
                headrace.run(case.pipeline, {**params, "seed": seed}, home=home, quiet=True)
                for seed in range(case.seeds)
            ]
        scores = [run.outputs["metrics"][case.metric] for run in runs]
        mean = statistics.mean(scores)
        met = mean <= case.target if case.metric == "rmse" else mean >= case.target
        verdict = f" (target {case.target}: {'met' if met else 'MISSED'})"
        each = ", ".join(f"{score:.3f}" for score in scores)
        slowest = max(run.seconds for run in runs)
        print(f"{name}: {case.metric} {mean:.4f}{verdict}; seeds {each}; slowest run {slowest:.0f} s", flush=True)


if __name__ == "__main__":
    main()
