"""Draws the pictures of conventions.md with the engine itself. Run it with ``make figures``."""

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


if __name__ == "__main__":
    draw_bounds()
    draw_orders()
