"""Turns files of `compare.py --json` into the table and the chart of docs/performance.md.

python report.py docs/images/speed.svg first.json second.json third.json
"""

import argparse
import json
import math
import statistics
from pathlib import Path
from typing import Any
from xml.sax.saxutils import escape

Results = dict[str, dict[str, Any]]

ROW, TOP, EVEN, DOUBLING = 22, 44, 250, 100  # pixels: a row, the title, where 1x stands, a factor of two


def middle(runs: list[Results]) -> Results:
    """For each workload, the run with the median speed-up, and the range of them all."""
    results = {}
    for name in runs[0]:
        rows = sorted((run[name] for run in runs), key=lambda row: row["speedup"])
        results[name] = rows[(len(rows) - 1) // 2] | {"range": f"{rows[0]['speedup']:.2f} to {rows[-1]['speedup']:.2f}"}
    return results


def table(results: Results) -> str:
    lines = ["| workload | floor | strew | best peer | speed-up | range |", "|---|--:|--:|---|--:|--:|"]
    for name, row in results.items():
        peer, time = min(row["peers_s"].items(), key=lambda item: item[1])
        floor, strew, best = (f"{seconds * 1e3:.3g}" for seconds in (row["floor_s"], row["strew_s"], time))
        lines.append(f"| {name} | {floor} | {strew} | {peer} {best} | {row['speedup']:.2f} | {row['range']} |")
    mean = statistics.geometric_mean(row["speedup"] for row in results.values())
    return "\n".join([*lines, f"| geometric mean | | | | {mean:.2f} | |"])


def chart(results: Results) -> str:
    bottom = TOP + ROW * len(results)
    parts = ['<text x="10" y="22" font-size="15">Time of the best peer over that of strew (log scale)</text>']
    for power in range(-1, 5):
        x = EVEN + DOUBLING * power
        parts.append(f'<path d="M{x} {TOP - 6}V{bottom}" stroke="{"#ddd" if power else "#444"}"/>')
        parts.append(f'<text x="{x}" y="{bottom + 16}" text-anchor="middle">{2**power:g}x</text>')
    for place, (name, row) in enumerate(results.items()):
        y, length = TOP + ROW * place, DOUBLING * math.log2(row["speedup"])
        colour = "#2a6fb0" if length >= 0 else "#c8502d"
        parts.append(f'<text x="10" y="{y + 12}">{escape(name)}</text>')
        parts.append(f'<rect x="{EVEN + min(length, 0):.0f}" y="{y}" width="{abs(length):.0f}" height="15" fill="{colour}"/>')
        parts.append(f'<text x="{EVEN + max(length, 0) + 5:.0f}" y="{y + 12}">{row["speedup"]:.2f}</text>')
    head = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 700 {bottom + 28}" font-family="sans-serif" font-size="12">'
    return "\n".join([head, '<rect width="100%" height="100%" fill="white"/>', *parts, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("chart", type=Path)
    parser.add_argument("runs", type=Path, nargs="+")
    options = parser.parse_args()
    results = middle([json.loads(run.read_text()) for run in options.runs])
    options.chart.write_text(chart(results))
    print(table(results))


if __name__ == "__main__":
    main()
