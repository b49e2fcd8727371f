"""The paper's figure 1: precision, recall and NDCG against k."""

from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from purveyor.models.suppliers.comparison import Comparison


def draw(comparison: Comparison, title: str, path: Path) -> None:
    figure = Figure(figsize=(11, 3.8), layout="constrained")
    figure.suptitle(title)
    models = list(dict.fromkeys(line.model for line in comparison.lines))
    for axes, metric in zip(figure.subplots(1, 3), ("Precision", "Recall", "NDCG"), strict=True):
        for model, marker in zip(models, "os^D", strict=False):
            lines = [line for line in comparison.lines if line.model == model]
            axes.plot([line.k for line in lines], [getattr(line, metric.lower()) for line in lines], marker=marker)
        axes.set(xlabel="k", ylabel=f"Mean {metric if metric.isupper() else metric.lower()}@k", ylim=(0, None))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.grid(alpha=0.3)
    figure.legend(figure.axes[0].lines, models, loc="outside lower center", ncols=len(models), frameon=False)
    figure.savefig(path, dpi=150)
