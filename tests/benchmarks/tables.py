"""The benchmark's records as Markdown tables."""

from itertools import groupby
from math import hypot, sqrt

from suites import CASES
from workloads import WORKLOADS

OURS = ("formula", "spec")
_LEAST_ESS = 1000
# The tools' weak priors differ, which may move a mean by this many posterior sds.
_PRIOR_ALLOWANCE = 0.25


def _markdown(title, rows):
    if not rows:
        return ""
    columns = list(dict.fromkeys(name for row in rows for name in row))
    body = [[str(row.get(name, "")).replace("|", r"\|") for name in columns] for row in rows]
    lines = [f"| {' | '.join(cells)} |" for cells in (columns, ["---"] * len(columns), *body)]
    return "\n".join([f"## {title}", "", *lines, "", ""])


def _seconds(run, key="seconds"):
    if "over" in run:
        return f"over {run['over']:g} s"
    if key not in run:
        return run.get("failed", "")
    return f"{run[key]:.3g} s" if run[key] < 100 else f"{run[key]:,.0f} s"


def _ratio(ours, peers, key="seconds"):
    """Of the fastest peer's time to ours. A peer that ran out of time gives a lower bound."""
    times = [
        (run.get("over") or run[key], "over" in run) for run in peers if {key, "over"} & set(run)
    ]
    if key not in ours or not times:
        return None, ""
    fastest, is_bound = min(times)
    return fastest / ours[key], f"{'over ' * is_bound}{fastest / ours[key]:.1f}×"


def _agreement(run, reference, names):
    """The largest gap between posterior means, against what chance and the priors allow."""
    if "table" not in run or "table" not in reference or run is reference:
        return ""
    gaps, agrees = {}, True
    for name in names:
        a, b = (each["table"].get(name) for each in (run, reference))
        if not (a and b and a["ess_bulk"] and b["ess_bulk"]):
            return f"NO: no {name}"
        gaps[name] = abs(a["mean"] - b["mean"]) / b["sd"]
        chance = 4 * hypot(1 / sqrt(a["ess_bulk"]), 1 / sqrt(b["ess_bulk"]))
        agrees &= gaps[name] < _PRIOR_ALLOWANCE + chance and 2 / 3 < a["sd"] / b["sd"] < 3 / 2
    worst = max(gaps, key=gaps.get)
    return f"{'yes' if agrees else 'NO'} ({gaps[worst]:.2f} sd in {worst})"


def _workload_rows(name, records):
    work = WORKLOADS[name]
    reference = next((r["cold"] for r in records if "table" in r["cold"]), {})
    for record in records:
        cold, is_ours = record["cold"], record["tool"] in OURS
        row = {"workload": name, "rows": f"{record['rows']:,}"}
        row["tool"] = "bayesfit, " * is_ours + record["tool"]
        row |= {"cold": _seconds(cold), "warm": _seconds(record.get("warm", {}))}
        if "table" in cold:
            row |= {
                "least ESS": f"{cold['ess']:,.0f}",
                "ESS/s": f"{cold['ess'] / cold['seconds']:,.1f}",
                "peak MB": f"{cold['peak_mb']:,.0f}",
                "agrees": _agreement(cold, reference, work.compared),
            }
        if is_ours and "table" in cold:
            peers = [r for r in records if r["tool"] not in OURS]
            ratio, row["ratio, cold"] = _ratio(cold, [r["cold"] for r in peers])
            warm = [r["warm"] for r in peers if "warm" in r]
            row["ratio, warm"] = _ratio(record.get("warm", {}), warm)[1]
            trusted = cold["ess"] >= _LEAST_ESS and cold["converged"]
            verdict = "" if ratio is None else " met" if ratio >= work.target else " MISSED"
            row["target"] = f"{work.target:g}×{verdict if trusted else ' NOT CONVERGED'}"
            row["sampler"] = cold["sampler"]
        yield row


def _case_rows(name, records):
    ours = next((r["cold"] for r in records if r["tool"] == "bayesfit"), {})
    for record in records:
        run = record["cold"]
        row = {"case": name, "rows": f"{record['rows']:,}", "tool": record["tool"]}
        row["loading"] = _seconds(run, "loading") if "loading" in run else ""
        row["first"] = _seconds(run, "first")
        row["again"] = _seconds(run, "again") if "again" in run else ""
        for key in ("peak", "added", "data"):
            row[f"{key} MB"] = f"{run[f'{key}_mb']:,.0f}" if f"{key}_mb" in run else ""
        if run is ours:
            row["target"] = CASES[name].target
        else:
            row["over bayesfit's time"] = _ratio(ours, [run], "first")[1]
        if run is not ours and run.get("loglik") and ours.get("loglik"):
            gap = ours["loglik"] - run["loglik"]
            row["same log-likelihood"] = f"{'yes' if abs(gap) < 0.05 else 'NO'} ({gap:+.2g})"
        yield row


def _growth_rows(runs):
    for name in WORKLOADS:
        small, large = (runs.get(f"{name} × {times}", {}) for times in (1, 10))
        if "again" in small and "again" in large:
            ratios = {"time": "again", "peak memory": "peak_mb", "added memory": "added_mb"}
            shown = {title: f"{large[key] / small[key]:.1f}×" for title, key in ratios.items()}
            yield {"workload": name, **shown, "target": "at most 12×"}


def _step_rows(runs):
    rows = {}
    for name, run in runs.items():
        steps = run.get("steps", {"all": _seconds(run)}) if CASES[name].suite == "rest" else {}
        for step, seconds in steps.items():
            text = seconds if isinstance(seconds, str) else f"{seconds:.2f} s"
            rows.setdefault(step, {"step": step})[name.removeprefix("the rest, ")] = text
    return list(rows.values())


def _setting(record):
    return record["scale"], record["seed"], record["draws"]


def _order(record):
    name = record["name"]
    tools = WORKLOADS[name].tools if name in WORKLOADS else CASES[name].tools
    return _setting(record), [*WORKLOADS, *CASES].index(name), tools.index(record["tool"])


def render(results):
    text = f"{results['machine']}\n\n"
    for (scale, seed, draws), records in groupby(sorted(results["runs"], key=_order), _setting):
        whole, inside, alone = [], [], {}
        for name, group in groupby(records, lambda record: record["name"]):
            group = list(group)
            if name in WORKLOADS:
                whole += _workload_rows(name, group)
                continue
            alone[name] = group[0]["cold"]
            inside += _case_rows(name, group) if CASES[name].suite != "rest" else ()
        setting = f"scale {scale:g}, seed {seed}, {draws:,} draws a chain"
        text += _markdown(f"Whole processes: {setting}", whole)
        text += _markdown(f"Inside a process: {setting}", inside)
        text += _markdown(f"Ten times the rows and groups: {setting}", list(_growth_rows(alone)))
        text += _markdown(f"The rest: {setting}", _step_rows(alone))
    return text
