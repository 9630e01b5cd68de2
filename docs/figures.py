"""Draws the pictures of conventions.md and speed.md. Run it with ``make figures``."""

import re
from pathlib import Path

import torch
from matplotlib.figure import Figure

import interpol
from interpol.bounds import BoundType

HERE = Path(__file__).parent


def draw_bounds() -> None:
    samples, taps = torch.tensor([1.0, 2, 4, 3]), torch.arange(-8.0, 12)
    x = torch.linspace(-8, 11, 400)
    figure = Figure(figsize=(8, 7), layout="constrained")
    for axes, bound in zip(figure.subplots(7, sharex=True), BoundType, strict=True):
        axes.axvspan(0, 3, color="0.9")
        axes.axhline(0, color="0.7", linewidth=0.5)
        axes.plot(x, interpol.grid_pull(samples, x[:, None], 1, bound, True))
        axes.plot(taps, interpol.grid_pull(samples, taps[:, None], 0, bound, True), "k.")
        axes.set(ylabel=bound.name, yticks=[], xticks=range(-8, 12))
    figure.savefig(HERE / "bounds.png", dpi=80)


def draw_orders() -> None:
    impulse, x = torch.eye(21)[10], torch.linspace(-4, 4, 800)
    figure = Figure(figsize=(10, 3), layout="constrained")
    for axes, prefilter in zip(figure.subplots(1, 2, sharey=True), [False, True], strict=True):
        for order in range(8):
            y = interpol.grid_pull(impulse, 10 + x[:, None], order, prefilter=prefilter)
            axes.plot(x, y, label=str(order), linewidth=1)
        axes.plot(range(-4, 5), impulse[6:15], "k.")
        axes.set_title(f"prefilter={prefilter}")
    axes.legend(title="order", ncols=2)
    figure.savefig(HERE / "orders.png", dpi=80)


def draw_speed() -> None:
    """The rows of the page's tables that have a goal."""
    page = (HERE / "speed.md").read_text(encoding="utf-8")
    lines = re.sub(r"\[(.*?)\]\(.*?\)", r"\1", page).splitlines()
    cells = [[cell.strip() for cell in line.replace("*", "").split("|")[1:-1]] for line in lines]
    rows = [row for row in cells if len(row) == 6 and row[-1][0].isdigit()]
    names = [f"{row[0].split(':')[0]} ({row[1]})".replace("`", "") for row in rows]
    ratio, bar, goal = ([float(row[i].split()[0]) for row in rows] for i in (-3, -2, -1))
    figure = Figure(figsize=(10, 9), layout="constrained")
    axes = figure.subplots()
    axes.barh(names, ratio, color="#9cc3e4", log=True, label="measured")
    axes.plot(bar, names, "|", color="#b2182b", markersize=14, markeredgewidth=2, label="bar")
    axes.plot(goal, names, "k.", label="goal")
    axes.secondary_yaxis("right").set_ticks(range(len(rows)), [row[-3] for row in rows])
    ticks = [0.3, 1, 3, 10, 30, 100, 300]
    axes.set_xticks(ticks, map(str, ticks))
    axes.set(xlim=(0.2, 800), ylim=(len(rows) - 0.4, -0.6), xlabel="times as fast as the peer")
    axes.legend()
    figure.savefig(HERE / "speed.png", dpi=90)


if __name__ == "__main__":
    draw_bounds()
    draw_orders()
    draw_speed()
