"""The README's chart: each framework's speed, relative to the fastest peer."""

from matplotlib.figure import Figure

from frameworks import PEERS

# Label: the runners whose best is drawn, and the colour.
_SERIES = {
    "twinstep, traced": (["traced"], "#0b6e4f"),
    "jax.jit": (["jax"], "#7a9cc6"),
    "PyTorch, eager or compiled": (["torch", "torch-compile"], "#e8a87c"),
    "Paddle, eager or static": (["paddle", "paddle-static"], "#b3b3b3"),
}


def draw(cases, path):
    """Draw one panel for each kind of size."""
    shapes = list(dict.fromkeys(case.shape for case in cases))
    figure = Figure(figsize=(10, 1 + 2.6 * len(shapes)), layout="constrained")
    panels = figure.subplots(len(shapes), squeeze=False, sharey=True)[:, 0]
    width = 0.84 / len(_SERIES)
    for panel, shape in zip(panels, shapes, strict=True):
        shown = [case for case in cases if case.shape == shape]
        for slot, (label, (runners, colour)) in enumerate(_SERIES.items()):
            speeds = [max(case.speedup(r, PEERS) or 0 for r in runners) for case in shown]
            places = [group + (slot - 1.5) * width for group in range(len(shown))]
            bars = panel.bar(places, speeds, width, color=colour, label=label)
            if slot == 0:
                panel.bar_label(bars, fmt="%.1fx", padding=2, fontweight="bold")
        panel.axhline(1, color="black", linewidth=0.6, linestyle=":")
        panel.set_xticks(range(len(shown)), [case.workload for case in shown])
        panel.set_title(f"{shape.capitalize()} sizes", loc="left", fontsize="medium")
        panel.spines[["top", "right"]].set_visible(False)
        panel.margins(y=0.1)
    figure.supylabel("Steps a second (fastest peer = 1)", fontsize="medium")
    legend = panels[0].get_legend_handles_labels()
    figure.legend(*legend, loc="outside upper center", ncols=len(_SERIES), frameon=False)
    figure.savefig(path)
