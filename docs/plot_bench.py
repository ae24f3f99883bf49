"""Draws performance.png: coopml bench --ggml DIR --json | python docs/plot_bench.py"""

import json
import sys
from pathlib import Path

import matplotlib.pyplot as plt

PEERS = {"torch": ("cuBLAS (PyTorch)", "o"), "ggml": ("ggml (Vulkan)", "s")}


def main() -> None:
    report = json.load(sys.stdin)
    cases = [case for case in report["cases"] if case["name"].startswith("model/")]
    names = [case["name"].removeprefix("model/") for case in cases]
    figure, axes = plt.subplots(figsize=(7, 5.5), layout="constrained")
    for peer, (label, marker) in PEERS.items():
        ratios = [case["results"][0]["ratios"][peer] for case in cases]
        axes.plot(ratios, names, marker, label=f"against {label}")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log")
    axes.set_xticks([0.5, 1, 2, 4], ["0.5×", "1×", "2×", "4×"])
    axes.minorticks_off()
    axes.invert_yaxis()
    axes.grid(alpha=0.3)
    axes.set_xlabel("coopml's speed over the peer's")
    axes.set_title(f"float16 rows × out × in, on {report['device']['name']}")
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    figure.savefig(Path(__file__).with_name("performance.png"), dpi=100)


if __name__ == "__main__":
    main()
