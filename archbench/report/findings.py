"""The answer, in a few sentences that are computed from the rows."""

from collections.abc import Callable, Iterator

from archbench.report.blocks import Findings
from archbench.report.metrics import MAP50, PARAMS, Metric, Rows, rate
from archbench.report.words import listed
from archbench.results import Results
from archbench.suite.schema import Budget


def findings(results: Results) -> Findings | None:
    rows = results.rows
    sentences = [
        *_leading(
            MAP50,
            rows,
            "the most accurate",
            "{}% mAP@0.5",
            lambda a, b: f"{100 * (a - b):.2f} points ahead of",
        ),
        *_leading(
            rate(rows),
            rows,
            "the fastest",
            "{} pictures a second",
            lambda a, b: f"{a / b:.2f} times as fast as",
        ),
        *_leading(
            PARAMS, rows, "the smallest", "{} M parameters", lambda a, b: f"{1 - a / b:.0%} fewer than"
        ),
        *_within(results.budget, rows),
    ]
    return Findings(sentences) if sentences else None


def _leading(
    metric: Metric, rows: Rows, praise: str, amount: str, margin: Callable[[float, float], str]
) -> Iterator[str]:
    measured = [row for row in rows if metric.value(row) is not None]
    if not measured[1:] or not (leader := metric.leader(measured)):
        return
    top = metric.value(leader) or 0.0
    figure = amount.format(f"{top * metric.scale:,.{metric.decimals(measured)}f}")
    equal = [row.name for row in measured if metric.value(row) == top]
    behind = [row for row in measured if row.name not in equal]
    if not behind:
        yield f"All rows have {figure}."
        return
    opening = f"{listed(equal)} {'are' if equal[1:] else 'is'} {praise}, at {figure}"
    if close := [row.name for row in behind if metric.same(row, leader)]:
        yield f"{opening}, but its lead over {listed(close)} is within noise."
    elif second := metric.leader(behind):
        yield f"{opening}: {margin(top, metric.value(second) or 0.0)} {second.name}."


def _within(budget: Budget, rows: Rows) -> Iterator[str]:
    if not (limits := budget.model_dump(exclude_none=True)):
        return
    units = {
        "latency_ms": "{:g} ms a forward pass",
        "params": "{:,} parameters",
        "macs": "{:,} MACs",
        "memory_mb": "{:g} MB",
    }
    terms = listed([units[key].format(most) for key, most in limits.items()])
    known = [row for row in rows if row.fits(budget) is not None]
    fitting = [row for row in known if row.fits(budget)]
    if best := MAP50.leader(fitting):
        close = [row.name for row in fitting if row is not best and MAP50.same(row, best)]
        doubt = f", though {listed(close)} cannot be told apart from it" if close else ""
        answer = f"{best.name} is the most accurate, at {100 * (best.map50 or 0):.2f}%"
        yield f"Within the budget of {terms}, {answer}{doubt}."
    elif known:
        yield f"Within the budget of {terms}: {listed([row.name for row in fitting]) or 'no row'}."
    if unknown := [row.name for row in rows if row not in known]:
        yield f"What the budget limits was not measured for {listed(unknown)}."
