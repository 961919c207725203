"""The report as one HTML page, with its plots inline."""

import re
from collections.abc import Mapping, Sequence
from importlib import resources
from typing import Any
from xml.etree.ElementTree import Element, tostring

import jinja2
import leather
from markupsafe import Markup

from ctr_features.report.collisions import CURED_SHARE
from ctr_features.report.figures import BinRates, Figures

_COLOURS = ["#2f6fb0", "#d9772b", "#3a9463", "#8a5cb5"]
_GREY = "#a9b1b8"
_MOST_BIN_CHARTS, _MOST_BARS = 48, 40
_EVALUATION = "<!-- evaluation -->"
_UNIT_SCALE = leather.Linear(0, 1)  # the bin charts share it, as making a scale takes longer than drawing them

leather.theme.background_color = "#ffffff"
for _font in "title", "legend", "axis_title", "tick":
    setattr(leather.theme, f"{_font}_font_family", "system-ui, sans-serif")
leather.theme.tick_font_size = 11
leather.theme.tick_font_char_width = 6.5
leather.theme.label_color = "#555555"


def render(figures: Figures, manifest: Mapping[str, Any]) -> str:
    seconds = [(f"{name} ({time:.1f} s)", time) for name, time in manifest["seconds"].items()]
    gains = [(f"{name:.36} ({share:.0%})", share) for name, share in figures.tree_inputs]
    return _filled(
        "report",
        figures=figures,
        manifest=manifest,
        cured_share=CURED_SHARE,
        time_plot=_bars(seconds),
        bin_plots=[(rates.name, _bin_plot(rates)) for rates in figures.bin_rates[:_MOST_BIN_CHARTS]],
        loss_plot=figures.losses and _loss_plot(figures.losses),
        gain_plot=gains and _bars(gains),
    )


def with_evaluation(page: str, evaluation: Mapping[str, Any]) -> str:
    """The page with a section for an evaluation, in place of any earlier one."""
    features = (evaluation["features"] or [])[:_MOST_BARS]
    bars = [
        (f"{k}. {each['feature']:.30} ({each['rise']:+.4f})", max(each["rise"], 0))
        for k, each in enumerate(features, 1)
    ]
    colours = [_COLOURS[0] if each["is_significant"] else _GREY for each in features]
    section = _filled("evaluation", **evaluation, plot=bars and _bars(bars, colours))
    before, after = re.split(f"{_EVALUATION}.*{_EVALUATION}|(?=<h2>Fields</h2>)", page, maxsplit=1, flags=re.DOTALL)
    return f"{before}{_EVALUATION}{section}{_EVALUATION}{after}"


def _filled(template: str, **values: Any) -> str:
    text = (resources.files(__package__) / f"{template}.html.jinja").read_text("utf-8")
    return jinja2.Environment(autoescape=True, trim_blocks=True).from_string(text).render(**values)


def _svg(chart: leather.Chart, width: int, height: int) -> Markup:
    """The chart as SVG. It is safe as markup, since ElementTree escapes every text in it."""
    root = Element("svg", width=str(width), height=str(height), role="img")
    root.append(chart.to_svg_group(width, height))
    return Markup(tostring(root, encoding="unicode"))


def _bars(pairs: Sequence[tuple[str, float]], colours: Sequence[str] = ()) -> Markup:
    chart = leather.Chart()
    chart.add_bars(  # which reverses them
        [(value, name) for name, value in pairs], fill_color=(lambda bar: colours[~bar.i]) if colours else _COLOURS[0]
    )
    chart.add_x_scale(0, max(value for _, value in pairs) or 1)
    chart.add_x_axis(ticks=[0], tick_formatter=lambda *_: "")
    return _svg(chart, 500, 50 + 22 * len(pairs))


def _bin_plot(bins: BinRates) -> Markup:
    last = len(bins.rates) - 1
    top = max(rate for _, rate in bins.rates) or 1
    starts = [
        re.sub(r"^(in \[-inf, )|^in \[|^= |,.*| or more|\)", lambda m: "<" * bool(m[1]), name) for name, _ in bins.rates
    ]
    chart = leather.Chart()
    places = [(position + 0.5) / (last + 1) for position in range(last + 1)]
    chart.add_dots(
        [(x, rate / top / 1.1) for x, (_, rate) in zip(places, bins.rates, strict=True)], fill_color=_COLOURS[0]
    )
    chart.set_x_scale(_UNIT_SCALE)
    chart.set_y_scale(_UNIT_SCALE)
    names = {places[k]: _short(starts[k]) for k in sorted({round(last * share / 4) for share in range(5)})}
    rates = {share / 1.1: f"{share * top * 100:.2g}%" if share * top < 0.995 else "100%" for share in (0, 0.5, 1)}
    chart.add_x_axis(ticks=list(names), tick_formatter=lambda place, *_: names[place])
    chart.add_y_axis(ticks=list(rates), tick_formatter=lambda place, *_: rates[place])
    return _svg(chart, 255, 150)


def _short(label: str) -> str:
    """With its number in three digits, so that five fit side by side."""
    return re.sub(
        r"[0-9][0-9.e+-]*", lambda number: f"{float(number[0]):.3g}".replace("e+0", "e").replace("e+", "e"), label
    )


def _loss_plot(losses: Mapping[str, Sequence[float]]) -> Markup:
    chart = leather.Chart()
    for (name, curve), colour in zip(losses.items(), _COLOURS, strict=False):
        chart.add_line(list(enumerate(curve)), name=name, stroke_color=colour)
    low, high = min(map(min, losses.values())), max(map(max, losses.values()))
    margin = (high - low) / 20 or 0.01
    chart.add_y_scale(low - margin, high + margin)
    chart.add_y_axis(ticks=[low, (low + high) / 2, high], tick_formatter=lambda loss, *_: f"{loss:.4g}")
    chart.add_x_axis(name="trees")
    return _svg(chart, 500, 310)
