"""`make bench`: runs each benchmark, or those named, and holds its figures against their bars."""

import json
import multiprocessing
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from typing import Any, NamedTuple


class Bar(NamedTuple):
    title: str
    figure: Callable[[dict[str, Any]], float]
    at_least: float = float("-inf")
    at_most: float = float("inf")


BARS: dict[str, list[Bar]] = {
    "corruption_engine": [
        Bar("Fast engine against the reference", lambda r: r["total"]["speedup"], at_least=10),
        Bar(
            "  the corruption that gains least",
            lambda r: min(row["speedup"] for row in r["corruptions"].values()),
            at_least=1,
        ),
    ],
    "camera_set": [
        Bar("Camera set against the 19: 640×480", lambda r: r["640x480"]["ratio"], at_most=2),
        Bar("  12 megapixels", lambda r: r["12mp"]["ratio"], at_most=2),
    ],
    "pipeline": [Bar("Stack against the reference alone", lambda r: r["speedup"], at_least=6)],
    "real_model": [Bar("Stack against bare passes", lambda r: r["served_over_bare"], at_least=0.9)],
    "model_reuse": [
        Bar("Second question against the first", lambda r: r["second_over_first"], at_most=0.18),
        Bar("  change in probability", lambda r: r["max_probability_difference"], at_most=1e-4),
    ],
    "rationales": [
        Bar("16 rationales together against one by one", lambda r: r["ratio"], at_least=3),
        Bar("  those that differ", lambda r: r["other_rationales"], at_most=0),
    ],
    "lora_gate": [
        Bar("A LoRA's gate against one run", lambda r: r["ratio"], at_most=1.4),
        Bar("  change in the base's figures", lambda r: r["base_gap"], at_most=1e-4),
    ],
    "cached_run": [
        Bar("A cached run against the first", lambda r: r["cached_over_first"], at_most=0.12)
    ],
    "load_memory": [Bar("Peak memory against weights", lambda r: r["worst_ratio"], at_most=1.3)],
    "half_precision": [
        Bar("Ties in bfloat16", lambda r: r["ties"], at_most=0),
        Bar("  share of gaps near a step of 1/16", lambda r: r["share_near_a_step"], at_most=0.25),
        Bar("  what a batch changes in float32", lambda r: r["float32_batch_gap"], at_most=1e-4),
    ],
    "scale": [
        Bar("Whole sweep against a tenth: time a cell", lambda r: r["time_ratio"], at_most=1.3),
        Bar("  the evaluator's peak memory", lambda r: r["memory_ratio"], at_most=1.3),
        Bar("  that peak in MB", lambda r: r["peak_memory_mb"], at_most=1000),
    ],
    "large_tsv": [
        Bar("1 GB TSV: peak memory in MB", lambda r: r["peak_memory_mb"], at_most=500),
        Bar("  time a byte against a quarter", lambda r: r["time_per_byte_ratio"], at_most=1.5),
    ],
    "replicas": [Bar("Four replicas against one", lambda r: r["speedup"], at_least=3.4)],
    "agreement": [
        Bar("People's facts", lambda r: r["out_of_fold"]["facts"]["value"], at_least=0.7),
        Bar("  captions", lambda r: r["out_of_fold"]["captions"]["value"], at_least=0.67),
        Bar("  pairs", lambda r: r["caption-pairs"]["preference_agreement"]["value"], at_least=0.8),
        Bar(
            "  adverts", lambda r: r["advert-comments"]["balanced_accuracy"]["value"], at_least=0.8
        ),
        Bar(
            "  rationales",
            lambda r: r["question-rationales"]["balanced_accuracy"]["value"],
            at_least=0.72,
        ),
        Bar("  minutes for those five", lambda r: r["minutes_for_five"], at_most=25),
    ],
    "judges": [
        Bar(
            "Planted verdicts: entailment judge",
            lambda r: r["entailment"]["balanced_accuracy"]["value"],
            at_least=0.85,
        ),
        Bar(
            "Planted objects: atomic judge",
            lambda r: r["atomic"]["balanced_accuracy"]["value"],
            at_least=0.85,
        ),
    ],
    "evidence": [
        Bar("Figures with evidence against without: time", lambda r: r["time_ratio"], at_most=1.5),
        Bar("  memory", lambda r: r["memory_ratio"], at_most=1.1),
    ],
    "selection": [Bar("Selecting 849 of 4,000: seconds", lambda r: r["seconds"], at_most=10)],
    "many_clients": [
        Bar("50 clients: calls that ended uncleanly", lambda r: r["unclean"], at_most=0),
        Bar("  memory, last quarter against third", lambda r: r["memory_growth"], at_most=1.05),
    ],
    "explorer": [
        Bar("Report of 849 × 96: megabytes", lambda r: r["file"]["megabytes"], at_most=25),
        Bar("  seconds to open", lambda r: r["file"]["open_seconds"], at_most=3),
        Bar("  milliseconds to filter", lambda r: r["file"]["slowest_filter_ms"], at_most=200),
        Bar("Ten times that, served: to open", lambda r: r["served"]["open_seconds"], at_most=3),
        Bar("  milliseconds to filter", lambda r: r["served"]["slowest_filter_ms"], at_most=500),
    ],
    "pages": [
        Bar("2,000 runs: seconds for the list", lambda r: r["runs_seconds"], at_most=0.25),
        Bar("  for a history", lambda r: r["history_seconds"], at_most=1),
    ],
    "many_runs": [
        Bar("2,000 runs: first scrape's CPU", lambda r: r["first_scrape_cpu_seconds"], at_most=2)
    ],
    "large_photos": [
        Bar("Four 12 MP photos: peak in MB", lambda r: r["one_run_peak_mb"], at_most=1500),
        Bar("  four such runs at once", lambda r: r["four_runs_peak_mb"], at_most=1500),
    ],
    "soak": [
        Bar("Soak: runs lost or wrong", lambda r: r["runs_lost"] + r["runs_wrong"], at_most=0),
        Bar("  calls that ended uncleanly", lambda r: r["unclean"], at_most=0),
        Bar("  runs pruned meanwhile", lambda r: r["pruned_meanwhile"].get("runs", 0), at_least=1),
        Bar("  memory, last quarter against second", lambda r: r["memory_growth"], at_most=1.05),
        Bar("  megabytes of disk not given back", lambda r: r["disk_left_mb"], at_most=1),
    ],
    "object_removal": [
        Bar("Removals that outweigh their control", lambda r: r["share_won"], at_least=0.8)
    ],
    "noise": [
        Bar(
            "Equal checkpoints that fail beyond noise",
            lambda r: r["worst_false_fails"],
            at_most=0.05,
        )
    ],
    "correction": [
        Bar("Corrected interval holds the truth", lambda r: r["kind"]["coverage"], at_least=0.93),
        Bar("  and not too often", lambda r: r["kind"]["coverage"], at_most=0.97),
        Bar("  its width against the labels alone", lambda r: r["kind"]["width_ratio"], at_most=1),
        Bar(
            "  the least coverage of any case",
            lambda r: min(case["coverage"] for case in r.values()),
            at_least=0.93,
        ),
    ],
    "free_text": [
        Bar(
            "Replies that differ from plain generate",
            lambda r: sum(one["other_replies"] for one in r.values()),
            at_most=0,
        ),
        Bar(
            "  the largest gap in confidence",
            lambda r: max(one["confidence_gap"] for one in r.values()),
            at_most=1e-4,
        ),
    ],
    "against_lmms_eval": [
        Bar("Charts against lmms-eval: time", lambda r: r["time_ratio"], at_most=1),
        Bar("  items between the two scores", lambda r: r["items_apart"], at_most=2),
    ],
    "model_cuda": [Bar("A 7B model against bare batches", lambda r: r["ratio"], at_least=0.9)],
}


def main(names: list[str]) -> int:
    if unknown := set(names) - BARS.keys():
        sys.exit(f"No benchmark is named {', '.join(unknown)}. Choose from: {', '.join(BARS)}.")
    lines, missed = [], False
    for name in names or BARS:
        # A process each, so that no benchmark inherits another's threads or heap.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            results = pool.submit(import_module(f"benchmarks.{name}").measure).result()
        print(f"{name}: {json.dumps(results)}", flush=True)
        if reason := results.get("skipped"):
            lines.append(f"{name} was not run: {reason}")
            continue
        for bar in BARS[name]:
            figure = bar.figure(results)
            held = bar.at_least <= figure <= bar.at_most
            limit = f"≥ {bar.at_least:g}" if bar.at_most == float("inf") else f"≤ {bar.at_most:g}"
            lines.append(f"{bar.title:<44}{figure:>9.3g}  {limit:<9}{'' if held else 'MISSED'}")
            missed |= not held
    print("", *lines, sep="\n")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
