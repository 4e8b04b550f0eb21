"""A comparison is written as JSON, Markdown, CSV, LaTeX, plots and one HTML page.

A sweep writes them into its own folder, and `compare SWEEP --split test` into `SWEEP/test`.

- `comparison.html`: the findings, tables and plots.
- `comparison.md`, `.tex`: the scores, gains, costs and controls.
- `comparison.csv`: one row for each setting, at full precision.
- `comparison-table.*`, `comparison-grid.*`, `comparison-best.yaml`: the files for a paper.
- `seeds.*`, `tradeoffs.*`, `ratios.*`: each seed's scores, task against task or cost, and scores by
  synthetic ratio. Figures are PNG, and PDF and SVG with editable text. They can be read in grey
  print and with colour blindness.

`comparison.json` is what `--json` prints:

- `runs`: each run's `metrics.json`, with its `path` and `setting`.
- `settings`: `metrics` and costs as `mean` and `deviation`, with `seeds`, `objective`, `gains`,
  `pareto` and `overrides`.
- `ratios`: each curve's `name`, `best` ratio and `points`.
- `published`: each quoted row's `name`, `source` and `figures`.
- `winner`: its `setting` and `overrides`, or null.
- `failed`: the `path` and `error` of each run with no scores.
- `findings`, `notes`, `objective`, `split`: the sentences of the report.
"""

import re
from pathlib import Path
from typing import Any

from changewise.files import write_json, write_text
from changewise.metrics.spread import Spread
from changewise.reports.comparison import COSTS, Comparison, Row
from changewise.reports.comparison_plots import draw_ratios, draw_scores, draw_tradeoffs
from changewise.reports.comparison_tables import comparison_tables
from changewise.reports.exports import as_csv, as_latex, as_markdown, escape_markdown
from changewise.reports.figures import save_figure
from changewise.reports.method_table import method_rows, method_table
from changewise.reports.page import write_page
from changewise.reports.pictures import data_uri

_PLOTS = {
    "ratios": ("Scores by synthetic ratio", draw_ratios),
    "tradeoffs": ("Trade-offs", draw_tradeoffs),
    "seeds": ("Scores by seed", draw_scores),
}


def write_comparison(folder: Path, title: str, comparison: Comparison, grid: Any = None) -> Path:
    """Returns the page."""
    tables, plots = comparison_tables(comparison), _write_plots(folder, comparison, grid)
    _write_method_table(folder, comparison)
    pictures = [f"![{heading}]({name}.png)\n" for name, heading in plots.items()]
    markdown = [as_markdown(tables, comparison.caveats), *_findings(comparison), *pictures]
    page = folder / "comparison.html"
    write_text(page.with_suffix(".md"), "\n".join(markdown))
    write_text(page.with_suffix(".tex"), as_latex(tables, comparison.caveats))
    write_text(page.with_suffix(".csv"), _csv(comparison))
    write_json(page.with_suffix(".json"), comparison.to_plain())
    write_page(
        page,
        "comparison.html",
        {},
        title=title,
        comparison=comparison,
        recommended=comparison.recommended,
        tables=tables,
        plots={
            heading: data_uri((folder / f"{name}.svg").read_bytes(), "image/svg+xml")
            for name, heading in plots.items()
        },
    )
    return page


def _write_plots(folder: Path, comparison: Comparison, grid: Any) -> dict[str, str]:
    """The heading of each figure that has something to show, by its files' name."""
    drawn: dict[str, str] = {}
    for name, (heading, draw) in _PLOTS.items():
        save_figure(figure := None if comparison.is_mixed else draw(comparison), folder / name)
        drawn |= {name: heading} if figure else {}
    save_figure(grid, folder / "comparison-grid", dpi=300)
    return drawn | ({"comparison-grid": "Examples"} if grid else {})


def _write_method_table(folder: Path, comparison: Comparison) -> None:
    tables = [method_table(comparison)]
    write_text(folder / "comparison-table.md", as_markdown(tables, comparison.caveats))
    write_text(folder / "comparison-table.tex", as_latex(tables, comparison.caveats))
    write_text(folder / "comparison-table.csv", as_csv(method_rows(comparison)))


def _findings(comparison: Comparison) -> list[str]:
    points = "".join(f"- {escape_markdown(finding)}\n" for finding in comparison.findings)
    parts = ["### Findings\n", points] if points else []
    if best := comparison.recommended:
        fence = "```" + max(re.findall("`+", best.overrides), key=len, default="")
        command = f"{fence}bash\nchangewise train {best.overrides}\n{fence}\n"
        parts += [f"Best on validation: {escape_markdown(best.name)}\n", command]
    return parts


def _csv(comparison: Comparison) -> str:
    """One row a setting, with every score and cost."""
    keys = list(dict.fromkeys(key for row in comparison.rows for key in row.scores))

    def cells(row: Row) -> dict[str, object]:
        spreads: dict[str, Spread | None] = {"objective": row.objective}
        spreads |= {key: row.scores.get(key) for key in keys}
        found: dict[str, object] = {"setting": row.name, "split": row.split, "seeds": len(row.runs)}
        found |= {key: row.costs[key].mean if key in row.costs else None for key in COSTS}
        for key, spread in spreads.items():
            found |= {key: spread and spread.mean, f"{key} deviation": spread and spread.deviation}
        for key in comparison.alone:
            gap = row.gains.get(key)
            found |= {f"{key} gain": gap and gap.difference, f"{key} noise": gap and gap.noise}
        if len({other.start for other in comparison.rows}) > 1:  # Else the notes say it.
            found["start"] = row.start
        return found | {"overrides": row.overrides, "notes": " ".join(comparison.caveats)}

    rows = list(map(cells, comparison.rows))
    return as_csv([rows[0].keys(), *(row.values() for row in rows)])
