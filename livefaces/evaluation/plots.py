"""The plots of an evaluation report, and the style helpers that explanations share."""

import io
from base64 import b64encode
from collections.abc import Sequence
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.ticker import MaxNLocator

from livefaces.evaluation.metrics import MethodResults
from livefaces.outputs.fonts import find_font_path

GENUINE_COLOUR = "#14855c"
IMPOSTOR_COLOUR = "#d97706"
THRESHOLD_COLOUR = "#222222"
MAX_PLOTTED_CONFUSIONS = 16
HISTOGRAM_BIN_COUNT = 50

# A decorator that applies the style only during the call, so that the caller's Matplotlib settings are unchanged.
use_plot_style = matplotlib.rc_context(fname=Path(__file__).with_suffix(".mplstyle"))


def select_font(text: str, size_points: float = 9) -> FontProperties:
    """Return a font that has the glyphs for `text`."""
    return FontProperties(fname=find_font_path(text), size=size_points)


def set_name_tick_labels(axis: Axis, names: Sequence[str]) -> None:
    """Label the ticks of `axis` with `names`, each truncated and in a font that has its glyphs."""
    axis.set_ticks(range(len(names)), [truncate_name(name) for name in names])
    for tick_label, name in zip(axis.get_ticklabels(), names, strict=True):
        tick_label.set_fontproperties(select_font(name))


def truncate_name(name: str, max_length: int = 22) -> str:
    return name if len(name) <= max_length else name[: max_length - 3] + "..."


@use_plot_style
def render_report_plots(results: MethodResults, accuracy_by_component_count: dict[int, float | None]) -> dict[str, str]:
    """Return each plot of `results` as a base64-encoded PNG, keyed by its title."""
    plot_axes = [
        _plot_accuracy_by_component_count(accuracy_by_component_count),
        _plot_distance_histograms(results),
        _plot_roc_curve(results),
        _plot_confusion_matrix(results),
    ]
    return {axes.get_title(): _encode_base64_png(axes) for axes in plot_axes}


def _encode_base64_png(axes: Axes) -> str:
    png_buffer = io.BytesIO()
    axes.figure.savefig(png_buffer, format="png", dpi=150)  # type: ignore[union-attr]
    return b64encode(png_buffer.getvalue()).decode()


def _create_axes(title: str, x_label: str, y_label: str) -> Axes:
    return Figure((5.5, 4)).add_subplot(title=title, xlabel=x_label, ylabel=y_label)


def _plot_accuracy_by_component_count(accuracy_by_component_count: dict[int, float | None]) -> Axes:
    axes = _create_axes("Accuracy against components", "Components", "Accuracy (%)")
    component_counts = list(accuracy_by_component_count)
    accuracies = [accuracy or 0 for accuracy in accuracy_by_component_count.values()]
    axes.semilogx(component_counts, accuracies, "o-", color=GENUINE_COLOUR)
    axes.set_xticks(component_counts, map(str, component_counts))
    axes.minorticks_off()
    axes.set_ylim(0, 102)
    return axes


def _plot_distance_histograms(results: MethodResults) -> Axes:
    axes = _create_axes("Known and stranger distances", "Distance to the nearest person", "Share of faces (%)")
    genuine_distances = np.array([match.distance for _, match in results.genuine_matches if match])
    impostor_distances = np.array([match.distance for match in results.impostor_matches if match])
    plotted_distances = [*genuine_distances, *impostor_distances, results.max_distance]
    bin_edges = np.histogram_bin_edges(plotted_distances, HISTOGRAM_BIN_COUNT).tolist()
    histograms = [(genuine_distances, GENUINE_COLOUR, "Known"), (impostor_distances, IMPOSTOR_COLOUR, "Strangers")]
    for distances, colour, label in histograms:
        if len(distances):
            percent_weights = np.full(len(distances), 100 / len(distances))
            axes.hist(distances, bin_edges, weights=percent_weights, color=colour, alpha=0.65, label=label)
    axes.axvline(results.max_distance, color=THRESHOLD_COLOUR, linestyle="--", label="Threshold")
    axes.legend()
    return axes


def _plot_roc_curve(results: MethodResults) -> Axes:
    """Plot the true against the false positive identification rate, and mark the configured threshold's point."""
    axes = _create_axes("Named against strangers named", "Strangers named (%)", "Known faces named right (%)")
    impostor_distances = np.sort([match.distance or 0 for match in results.impostor_matches if match])
    if not len(impostor_distances):
        return _draw_placeholder(axes, "No strangers were held out")
    correct_match_distances = np.sort(
        [match.distance or 0 for true_name, match in results.genuine_matches if match and match.nearest == true_name]
    )
    tpir_percentages = 100 * np.searchsorted(correct_match_distances, impostor_distances) / len(results.genuine_matches)
    fpir_percentages = 100 * np.arange(len(impostor_distances)) / len(results.impostor_matches)
    axes.step(fpir_percentages, tpir_percentages, where="post", color=GENUINE_COLOUR, label="Any threshold")
    percentages = results.percentages
    operating_point = (percentages["strangers_named"] or 0, percentages["named"] or 0)
    axes.plot(*operating_point, "o", color=THRESHOLD_COLOUR, clip_on=False, label="These settings")
    axes.set_xscale("symlog", linthresh=1)
    axes.set_xticks([0, 0.5, 1, 3, 10, 30, 100], ["0", "0.5", "1", "3", "10", "30", "100"])
    axes.set(xlim=(0, 100), ylim=(0, 102))
    axes.legend(loc="lower right")
    return axes


def _plot_confusion_matrix(results: MethodResults) -> Axes:
    """Plot the counts of wrong predictions, limited to the people in the most frequently confused pairs."""
    axes = _create_axes("Confusions", "Nearest person", "True person")
    confusions = results.confusions
    most_confused_pairs = [pair for pair, _ in confusions.most_common(MAX_PLOTTED_CONFUSIONS)]
    if not most_confused_pairs:
        return _draw_placeholder(axes, "Nobody was nearest to another person")
    true_names = list(dict.fromkeys(true_name for true_name, _ in most_confused_pairs))
    predicted_names = list(dict.fromkeys(predicted_name for _, predicted_name in most_confused_pairs))
    confusion_matrix = [
        [confusions[true_name, predicted_name] for predicted_name in predicted_names] for true_name in true_names
    ]
    heatmap = axes.imshow(confusion_matrix, cmap="Oranges", aspect="auto", vmin=0)
    axes.figure.colorbar(heatmap, label="Faces", ticks=MaxNLocator(integer=True))
    set_name_tick_labels(axes.xaxis, predicted_names)
    set_name_tick_labels(axes.yaxis, true_names)
    axes.tick_params("x", labelrotation=90)
    return axes


def _draw_placeholder(axes: Axes, message: str) -> Axes:
    """Show `message` in place of a plot on `axes`, and return `axes`."""
    axes.text(0.5, 0.5, message, ha="center", transform=axes.transAxes)
    axes.set_axis_off()
    return axes
