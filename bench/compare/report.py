"""Outcomes as Markdown tables and as a chart."""

import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path

from .race import Outcome

# Targets for the geometric mean of a section.
MEAN_TARGETS = {
    **dict.fromkeys(("prefill f32", "prefill f16", "prefill bf16"), 1.6),
    **dict.fromkeys(("decode f16", "decode bf16"), 3.5),
    **{
        f"decode {name}{option} against ggml": 4.0
        for name in ("q8_0", "q4_0")
        for option in ("", " integer_query")
    },
}
CHARTED = ("prefill f16", "decode f16", "decode q4_0 against ggml", "rows in cache")


def _duration(seconds: float) -> str:
    return f"{seconds * 1e6:.0f} us" if seconds < 1e-3 else f"{seconds * 1e3:.4g} ms"


def _verdict(ratio: float, target: float | None) -> str:
    return "" if target is None else f"{target:.2f} {'met' if ratio >= target else '**missed**'}"


def _share(outcome: Outcome) -> str:
    return f"{outcome.share_of_ceiling:.0%} of {outcome.row.ceiling[0]}" if outcome.row.ceiling else ""


def _sections(outcomes: Sequence[Outcome]) -> dict[str, list[Outcome]]:
    sections: dict[str, list[Outcome]] = {}
    for outcome in outcomes:
        sections.setdefault(outcome.row.section, []).append(outcome)
    return sections


def _table(header: Sequence[str], lines: Sequence[Sequence[str]]) -> Iterator[str]:
    for cells in (header, ["---"] * len(header), *lines):
        yield f"| {' | '.join(cells)} |"
    yield ""


def progress_line(outcome: Outcome) -> str:
    row = outcome.row
    times = (f"{name} {_duration(outcome.seconds[name])}" for name in (*row.rivals, row.ours))
    cells = (
        row.title,
        *times,
        f"ratio {outcome.ratio:.2f}",
        _verdict(outcome.ratio, row.target),
        _share(outcome),
    )
    return " | ".join(filter(None, cells))


def summary(outcomes: Sequence[Outcome]) -> str:
    lines = []
    for name, section in _sections(outcomes).items():
        ratios = [outcome.ratio for outcome in section]
        mean = statistics.geometric_mean(ratios)
        met = [outcome.ratio >= outcome.row.target for outcome in section if outcome.row.target is not None]
        count = f"{sum(met)} of {len(met)}" if met else ""
        lines.append(
            [name, f"{min(ratios):.2f}", count, f"{mean:.2f}", _verdict(mean, MEAN_TARGETS.get(name))]
        )
    return "\n".join(
        _table(["Work", "Lowest ratio", "Shapes on target", "Geometric mean", "Its target"], lines)
    )


def markdown(outcomes: Sequence[Outcome], setting: str) -> str:
    text = [setting, "", "A ratio is the fastest rival's time over tkern's.", "", summary(outcomes)]
    for title, section in _sections(outcomes).items():
        names = list(dict.fromkeys(name for o in section for name in (*o.row.rivals, o.row.ours)))
        lines = [
            [
                o.row.label,
                *(_duration(o.seconds[name]) if name in o.seconds else "" for name in names),
                f"{o.ratio:.2f}",
                _verdict(o.ratio, o.row.target),
                _share(o),
            ]
            for o in section
        ]
        text += [f"### {title}", "", *_table(["Shape", *names, "Ratio", "Target", "Ceiling"], lines)]
    return "\n".join(text)


def draw_chart(outcomes: Sequence[Outcome], setting: str, path: Path) -> None:
    """One panel for each headline section; or, if none was run, for the first four that were."""
    from matplotlib.figure import Figure

    sections = _sections(outcomes)
    titles = [title for title in CHARTED if title in sections] or list(sections)[:4]
    heights = [len(sections[title]) + 1 for title in titles]
    figure = Figure(figsize=(8, 1.2 + 0.27 * sum(heights)), layout="constrained")
    panels = figure.subplots(len(titles), squeeze=False, height_ratios=heights)[:, 0]
    for panel, title in zip(panels, titles, strict=True):
        labels, ratios = [o.row.label for o in sections[title]], [o.ratio for o in sections[title]]
        panel.bar_label(panel.barh(labels, ratios, color="#2b6cb0"), fmt="%.1f", padding=3)
        panel.axvline(1, color="#c05621", linewidth=1)
        panel.set_title(title, loc="left", fontweight="bold", fontsize=10)
        panel.set_xlim(0, 1.1 * max(*ratios, 1))
        panel.invert_yaxis()
        panel.spines[["top", "right"]].set_visible(False)
    panels[-1].set_xlabel("Speed of tkern as a multiple of the fastest rival's")
    figure.supxlabel(setting, fontsize=7, wrap=True)
    figure.savefig(path, dpi=120)
