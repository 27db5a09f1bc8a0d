"""Turn a run's JSON into the tables and the chart of docs/performance.md.

`python -m benchmarks.report [FILE]` rewrites what lies between each pair of marks in that page, and
leaves the prose alone. A part that the run did not measure says so.
"""

import json
import math
import re
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from benchmarks.run import BACKENDS, GROUPS, PEERS

RESULTS = Path(__file__).parent / "results.json"
PAGE = Path(__file__).parents[1] / "docs" / "performance.md"
CHART = PAGE.with_suffix(".svg")

Results = dict[str, Any]


def table(header: list[str], rows: Iterable[list[str]], text_columns: int = 1) -> str:
    rule = ["---"] * text_columns + ["---:"] * (len(header) - text_columns)
    return "\n".join(f"| {' | '.join(line)} |" for line in [header, rule, *rows])


def figure(x: float | None, scale: float = 1) -> str:
    """Write three significant digits, or all the whole ones."""
    if x is None:
        return "-"
    x *= scale
    return f"{x:,.{max(0, 2 - math.floor(math.log10(x))) if x > 0 else 0}f}"


def mean(values: Iterable[float | None]) -> str:
    """Write a geometric mean, saying so if some values are missing from it."""
    values = list(values)
    known = [x for x in values if x]
    if not known:
        return "-"
    caveat = f" ({len(known)} of {len(values)} rows)" if len(known) < len(values) else ""
    return figure(geometric_mean(known)) + caveat


def ratio(times: dict[str, float], over: str, under: str) -> float | None:
    return times[over] / times[under] if over in times and under in times else None


def summary(results: Results) -> str:
    rows = results["rows"].values()
    lines = [
        [
            f"Fastest peer / tapec, {group}",
            mean(r["ratio"] for r in rows if group in (r["group"], "overall")),
        ]
        for group in ("overall", *GROUPS)
    ]
    if timed := {name: row["ratio"] for name, row in results["rows"].items() if row["ratio"]}:
        worst = min(timed, key=timed.__getitem__)
        lines.append([f"Fastest peer / tapec, the worst row ({worst})", figure(timed[worst])])
    small = [ratio(r["seconds"], "autograd", "tapec-numpy") for r in rows if r["group"] == "small"]
    lines.append(["autograd / tapec's `numpy` back end, small", mean(small)])
    if first := results.get("first_calls", {}).values():
        lines.append(
            ["First call, empty cache: tapec / JAX", mean(ratio(t, "cold", "jax") for t in first)]
        )
        lines.append(
            ["First call, full cache: tapec / JAX", mean(ratio(t, "warm", "jax") for t in first)]
        )
    lines.append(["`import tapec` after `import numpy`, s", figure(results.get("import"))])
    lines.append(["A whole call on three tiny arrays, µs", figure(results.get("dispatch"), 1e6)])
    return table(["Measure (ratios are geometric means)", "Result"], lines)


def setup(results: Results) -> str:
    return "\n".join(f"- {key}: `{value}`" for key, value in results["setup"].items())


def steady_state(results: Results) -> str:
    tools = ["numpy", *BACKENDS, *PEERS]
    lines = [
        [name, row["group"]]
        + ["FAILED" if t in row["failures"] else figure(row["seconds"].get(t), 1e6) for t in tools]
        + [f"**{figure(row['ratio'])}**"]
        for name, row in results["rows"].items()
    ]
    return table(["Workload", "Group", "loss alone", *tools[1:], "fastest peer / tapec"], lines, 2)


def first_calls(results: Results) -> str:
    lines = [
        [name, *(figure(times.get(key)) for key in ("cold", "warm", "jax"))]
        for name, times in results["first_calls"].items()
    ]
    return table(["Workload", "tapec, empty cache", "tapec, full cache", "jax"], lines)


def scaling(results: Results) -> str:
    lines = []
    for name, tools in results["scaling"].items():
        pairs = tools["numpy"], tools["tapec"]
        times = [figure(large["seconds"] / usual["seconds"]) for usual, large in pairs]
        memory = [" → ".join(megabytes(costs["bytes"]) for costs in pair) for pair in pairs]
        lines.append([name, *times, *memory])
    header = ["Time grows, loss alone", "Time grows, tapec", "MB, loss alone", "MB, tapec"]
    return table(["Workload", *header], lines)


def megabytes(size: int | None) -> str:
    return "-" if size is None else f"{size / 1e6:.1f}"


def corpus(results: Results) -> str:
    rows = results["corpus"]
    timed = sorted((name for name in rows if "ratio" in rows[name]), key=lambda n: rows[n]["ratio"])
    lines = [
        [
            name,
            *(figure(t, 1e6) for t in rows[name]["seconds"].values()),
            figure(rows[name]["ratio"]),
        ]
        for name in timed
    ]
    notes = [f"Geometric mean over {len(timed)} programs: {mean(rows[n]['ratio'] for n in timed)}."]
    for kind, label in ("refusal", "Left to the tape"), ("failure", "FAILED"):
        if names := [name for name in rows if kind in rows[name]]:
            notes.append(f"{label}: {', '.join(names)}.")
    return " ".join(notes) + "\n\n" + table(["Program", "numpy", "native", "numpy / native"], lines)


def _with_ratios(rows: dict[str, Any], tools: list[str], header: list[str]) -> str:
    lines = [
        [name, *(figure(row["seconds"].get(tool), 1e6) for tool in tools), figure(row["ratio"])]
        for name, row in rows.items()
    ]
    average = mean(row["ratio"] for row in rows.values())
    return table(header, [*lines, ["Geometric mean", "", "", f"**{average}**"]])


def products(results: Results) -> str:
    header = ["Workload", "grad", "hvp", "hvp / grad"]
    return _with_ratios(results["products"], ["grad", "hvp"], header)


def matrices(results: Results) -> str:
    header = ["Row", "tapec", "jax", "jax / tapec"]
    return _with_ratios(results["matrices"], ["tapec", "jax"], header)


def textbook(results: Results) -> str:
    header = ["Kernel", "tapec", "jax", "jax / tapec"]
    return _with_ratios(results["textbook"], ["tapec", "jax"], header)


def rates(results: Results) -> str:
    lines = []
    for name, row in results["rates"].items():
        least, ours = row["work"] / row["rate"], results["rows"][name]["seconds"].get("tapec")
        work = f"{figure(row['work'], 1e-6)} M{row['unit']}"
        rate = f"{figure(row['rate'], 1e-9)} G{row['unit']}/s"
        times = [figure(least, 1e6), figure(ours, 1e6), f"**{figure(ours and ours / least)}**"]
        lines.append([name, work, rate, *times])
    header = ["Workload", "Least work", "The machine's rate", "At that rate, µs", "tapec, µs"]
    return table([*header, "Ratio"], lines)


def checkpoints(results: Results) -> str:
    lines = []
    for backend, (kept, marked) in results["checkpoints"].items():
        memory = marked["bytes"] / kept["bytes"] if marked["bytes"] and kept["bytes"] else None
        lines.append(
            [
                backend,
                " → ".join(megabytes(costs["bytes"]) for costs in (kept, marked)),
                f"**{figure(memory)}**",
                " → ".join(figure(costs["seconds"]) for costs in (kept, marked)),
                f"**{figure(marked['seconds'] / kept['seconds'])}**",
            ]
        )
    return table(["Back end", "Peak MB", "with / without", "Seconds", "with / without"], lines)


def _pairs(rows: dict[str, Any], header: list[str]) -> str:
    lines = [
        [
            name,
            *(figure(t, 1e6) for t in row["seconds"].values()),
            figure(row["ratio"]),
            f"{row['budget']:g}",
        ]
        for name, row in rows.items()
    ]
    return table([*header, "Yardstick", "Ratio", "Budget"], lines)


def idioms(results: Results) -> str:
    return _pairs(results["idioms"], ["Idiom", "As written"])


def kernels(results: Results) -> str:
    return _pairs(results["kernels"], ["Case", "As written"])


def solvers(results: Results) -> str:
    return _pairs(results["solvers"], ["Case", "Derivative"])


def transforms(results: Results) -> str:
    return _pairs(results["transforms"], ["Case", "tapec"])


def stiff(results: Results) -> str:
    def cells(part: dict[str, float]) -> list[str]:
        return [figure(part["seconds"], 1e3), f"{part['error']:.0e}"]

    lines = [
        [
            name,
            *cells(row["gradient"]),
            *cells(row["jacobian"]),
            figure(row["fit"]["seconds"]),
            f"{row['fit']['cost']:.6f}",
            figure(row["first"]),
        ]
        for name, row in results["stiff"].items()
    ]
    header = ["Gradient, ms", "Error", "Jacobian, ms", "Error", "Fit, s", "Its cost"]
    return table(["Tool", *header, "First gradient, s"], lines)


def _is_cheap(row: dict[str, Any]) -> bool:
    """Tell whether a gradient costs less than forward differences do."""
    return "ratio" in row and row["ratio"] < row["parameters"] + 1


def _package_cells(row: dict[str, Any]) -> list[str]:
    if "ratio" not in row:
        return [row["outcome"], "-"]
    cost = figure(row["ratio"])
    return [f"**{cost}**" if _is_cheap(row) else cost, figure(row["longest"])]


def packages(results: Results) -> str:
    runs, outcomes = results["packages"], ["right", "refused", "wrong", "crashed"]
    scores = [
        [
            backend,
            *(str(sum(row["outcome"] == o for row in rows.values())) for o in outcomes),
            str(sum(map(_is_cheap, rows.values()))),
            mean(row["ratio"] for row in rows.values() if "ratio" in row),
        ]
        for backend, rows in runs.items()
    ]
    lines = [
        [name, str(row["parameters"])]
        + [cell for rows in runs.values() for cell in _package_cells(rows[name])]
        for name, row in next(iter(runs.values())).items()
    ]
    score = table(["Back end", *map(str.title, outcomes), "Cheap", "Mean cost"], scores)
    columns = [f"{column}, {backend}" for backend in runs for column in ("Cost", "Longest call")]
    return score + "\n\n" + table(["Program", "n", *columns], lines)


def chart(results: Results) -> str:
    """Draw each workload's ratio as a bar from 1, on a logarithmic axis."""
    rows = {name: row for name, row in results["rows"].items() if row["ratio"]}
    powers = [math.log2(row["ratio"]) for row in rows.values()]
    low, high = math.floor(min([-1, *powers])), math.ceil(max([1, *powers]))
    left, right, top, pitch, width = 130, 610, 62, 24, 720
    bottom = top + pitch * len(rows)
    colours = dict(zip(GROUPS, ("#0072b2", "#009e73", "#e69f00"), strict=True))

    def x(power: float) -> float:
        return round(left + (right - left) * (power - low) / (high - low), 1)

    def text(across: float, down: float, words: str, style: str = "") -> str:
        return f'<text x="{across}" y="{down}" {style}>{words}</text>'

    title = "Value and gradient: the fastest peer's time over tapec's"
    shapes = [
        '<rect width="100%" height="100%" fill="white"/>',
        text(16, 24, title, 'font-weight="bold"'),
    ]
    for i, (group, colour) in enumerate(colours.items()):
        shapes.append(f'<rect x="{16 + 75 * i}" y="36" width="11" height="11" fill="{colour}"/>')
        shapes.append(text(32 + 75 * i, 46, group))
    for tick in range(low, high + 1):
        stroke = "#ddd" if tick else "#333"
        shapes.append(f'<path d="M{x(tick)} {top}V{bottom}" stroke="{stroke}"/>')
        shapes.append(text(x(tick), bottom + 18, f"{2**tick:g}", 'text-anchor="middle"'))
    for i, ((name, row), power) in enumerate(zip(rows.items(), powers, strict=True)):
        y, colour = top + pitch * i + pitch // 2, colours[row["group"]]
        peer = min(PEERS, key=lambda tool: row["seconds"].get(tool, math.inf))
        shapes.append(text(left - 10, y + 4, name, 'text-anchor="end"'))
        shapes.append(f'<path d="M{x(0)} {y}H{x(power)}" stroke="{colour}" stroke-width="16"/>')
        shapes.append(text(x(max(power, 0)) + 6, y + 4, f"{figure(row['ratio'])} ({peer})"))
    frame = f'viewBox="0 0 {width} {bottom + 30}" width="{width}" style="font: 13px sans-serif"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {frame}>', *shapes, "</svg>\n"])


# Each mark's table, and the part of the results that it needs.
SECTIONS: dict[str, tuple[Callable[[Results], str], str]] = {
    "summary": (summary, "rows"),
    "setup": (setup, "setup"),
    "steady": (steady_state, "rows"),
    "first": (first_calls, "first_calls"),
    "scaling": (scaling, "scaling"),
    "corpus": (corpus, "corpus"),
    "products": (products, "products"),
    "matrices": (matrices, "matrices"),
    "checkpoints": (checkpoints, "checkpoints"),
    "idioms": (idioms, "idioms"),
    "kernels": (kernels, "kernels"),
    "textbook": (textbook, "textbook"),
    "rates": (rates, "rates"),
    "solvers": (solvers, "solvers"),
    "transforms": (transforms, "transforms"),
    "stiff": (stiff, "stiff"),
    "packages": (packages, "packages"),
}


def filled(page: str, results: Results) -> str:
    def replace(match: re.Match[str]) -> str:
        write, part = SECTIONS[match[1]]
        body = write(results) if part in results else "Not measured in this run."
        return f"<!-- {match[1]} -->\n{body}\n<!-- /{match[1]} -->"

    return re.sub(r"<!-- (\w+) -->.*?<!-- /\1 -->", replace, page, flags=re.DOTALL)


def publish(results: Results) -> None:
    PAGE.write_text(filled(PAGE.read_text("utf-8"), results), "utf-8")
    CHART.write_text(chart(results), "utf-8")


def save(parts: Results) -> None:
    """Replace these parts of the saved results, keep the others, and publish them all."""
    results = json.loads(RESULTS.read_text()) | parts
    RESULTS.write_text(json.dumps(results, indent=1) + "\n")
    publish(results)


if __name__ == "__main__":
    publish(json.loads(Path(sys.argv[1] if sys.argv[1:] else RESULTS).read_text()))
