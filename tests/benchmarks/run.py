"""Times bayesfit's three answers beside each peer's one. Needs the `bench` extra, and for R's peers
the packages rstanarm, lme4, posterior, data.table and jsonlite.

A workload runs as whole processes, from start to summary table, on one CSV file. "Cold" starts with
empty PyTensor, numba and JAX caches; "warm" repeats with what that left. The least ESS leaves out
group effects. Peak memory is that of the largest process, so it undercounts R's parallel chains.
"""

import argparse
import compileall
import json
import os
import platform
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from importlib.metadata import distributions
from itertools import product
from math import ceil, inf
from pathlib import Path

import tables
from suites import CASES, peak_megabytes
from workloads import LINE_SPEC, WORKLOADS

HERE = Path(__file__).resolve().parent
SUITES = list(dict.fromkeys(case.suite for case in CASES.values()))
R_PEERS = ("rstanarm", "lme4")
PEERS = ("bambi", "pymc", "numpyro", "statsmodels", "scikit-learn", *R_PEERS)


def measure(command, caches, timeout):
    """Runs one process: its time, its peak memory and the JSON that it prints."""
    settings = {
        "PYTENSOR_FLAGS": f"base_compiledir={caches / 'pytensor'}",
        "NUMBA_CACHE_DIR": str(caches / "numba"),
        "JAX_COMPILATION_CACHE_DIR": str(caches / "jax"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        "MPLBACKEND": "agg",
    }
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as errors:
        began = time.perf_counter()
        process = subprocess.Popen(
            [*map(str, command)],
            stdout=out,
            stderr=errors,
            env=os.environ | settings,
            process_group=0,
        )

        def stop():  # the whole group, so that no chain outlives its run
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)

        timer = threading.Timer(timeout, stop)
        timer.start()
        try:
            _, status, usage = os.wait4(process.pid, 0)
        finally:
            timer.cancel()
            stop()
        seconds, process.returncode = time.perf_counter() - began, os.waitstatus_to_exitcode(status)
        if seconds >= timeout:
            return {"over": timeout}
        out.seek(0)
        errors.seek(0)
        if process.returncode:
            print(errors.read()[-2000:], file=sys.stderr)
            return {"failed": f"failed with status {process.returncode}"}
        printed = out.read()
    found = json.loads(printed[printed.index("{") :])
    return found | {"seconds": seconds, "peak_mb": peak_megabytes(usage)}


def digest(run, work):
    """Keeps the least ESS, and the parameters that all the tools share."""
    if "posterior" not in run:
        return run
    posterior = run["posterior"]
    table = {work.common_name(name): row for name, row in posterior["table"].items()}
    return {
        "seconds": run["seconds"],
        "peak_mb": run["peak_mb"],
        "ess": min(row["ess_bulk"] or 0 for row in table.values()),
        "sampler": posterior.get("sampler"),
        "converged": all(run.get(m, {}).get("converged") for m in ("mle", "map", "posterior")),
        "table": {name: table[name] for name in work.compared if name in table},
    }


def command(name, work, tool, csv, options):
    draws, seed = options.draws, options.seed
    if tool in R_PEERS:
        return ["Rscript", HERE / "peers.R", tool, work.formula(), work.traits.r, csv, draws, seed]
    if name in CASES:
        return [sys.executable, HERE / "suites.py", name, tool, options.scale, seed, draws]
    if tool not in tables.OURS:
        return [sys.executable, HERE / "peers.py", tool, name, csv, draws, seed]
    if name == "line":
        model = [LINE_SPEC]
    elif tool == "formula":
        model = [work.formula(), csv, "--family", work.family]
    else:
        model = [work.spec(), csv]
    return [Path(sys.executable).with_name("bayesfit"), "fit", *model, "--seed", seed, "--json"]


def records(name, options):
    work = (CASES[name].work if name in CASES else WORKLOADS[name]).scaled(options.scale)
    tools = CASES[name].tools if name in CASES else work.tools
    tools = [tool for tool in tools if (tool if tool in PEERS else "bayesfit") in options.tools]
    with tempfile.TemporaryDirectory() as folder:
        csv = Path(folder, "data.csv")
        if name in WORKLOADS or "lme4" in tools:
            # Made elsewhere, because a child's peak memory starts from its parent's.
            described = json.dumps(vars(work))
            write = [sys.executable, HERE / "workloads.py", described, str(options.seed), csv]
            subprocess.run(write, check=True)
        best = {}
        # In turns, so that each tool meets the same state of the machine.
        for turn, tool in product(range(options.repeats), tools):
            record = {"name": name, "tool": tool, "rows": work.rows}
            record |= {key: getattr(options, key) for key in ("scale", "seed", "draws")}
            ours = [best[t]["cold"].get("seconds", inf) for t in tables.OURS if t in best]
            timeout = options.timeout
            if ours and tool in PEERS:
                timeout = ceil(min(options.stop_at * work.target * max(ours), timeout))
            for state in ("cold", "warm")[: 1 + (options.warm and name in WORKLOADS)]:
                words = command(name, work, tool, csv, options)
                run = record[state] = digest(
                    measure(words, Path(folder, f"{tool}{turn}"), timeout), work
                )
                outcome = f"{run['seconds']:.1f} s" if "seconds" in run else run
                print(f"{name}, {tool}, {state}: {outcome}", file=sys.stderr, flush=True)
                if "seconds" not in run:
                    break
            best[tool] = min(best.get(tool, record), record, key=judged_time)
        return list(best.values())


def judged_time(record):
    return record["cold"].get("first", record["cold"].get("seconds", inf))


def machine():
    shown = {"bayesfit", "nutpie", "jax", *PEERS}
    versions = sorted({f"{d.name} {d.version}" for d in distributions() if d.name in shown})
    system = f"{platform.system()} on {platform.machine()}, {os.cpu_count()} cores"
    return f"{system}; Python {platform.python_version()}, {', '.join(versions)}."


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    meaning = f"of {', '.join(WORKLOADS)} (default: all), or the suites {', '.join(SUITES)}"
    add("names", nargs="*", metavar="WORKLOAD", help=meaning)
    add("--peers", default=",".join(PEERS), help="some of %(default)s, or none")
    add("--peers-only", action="store_true", help="do not run bayesfit")
    add("--scale", type=float, default=1.0, help="multiplies the rows and the groups")
    add("--seed", type=int, default=1, help="of the data and the draws")
    add("--draws", type=int, default=1000, help="in each of a peer's four chains, after as many")
    add("--timeout", type=float, default=300, help="seconds for one process (default: 300)")
    add("--stop-at", type=float, default=inf, help="stops a peer at this many times the target")
    add("--repeats", type=int, default=1, help="run each tool so often, and keep its fastest")
    add("--warm", action="store_true", help="run each process again, with its caches filled")
    add("--out", type=Path, metavar="FILE.json", help="merge the results into this file")
    add("--tables", type=Path, metavar="FILE.json", help="print this file's tables; run nothing")
    options = parser.parse_args()
    peers = set(options.peers.split(",")) - {"none"}
    if unknown := (set(options.names) - {*WORKLOADS, *SUITES}) | (peers - set(PEERS)):
        parser.error(f"unknown: {', '.join(sorted(unknown))}")
    options.tools = peers - (set() if shutil.which("Rscript") else set(R_PEERS))
    options.tools |= set() if options.peers_only else {"bayesfit"}
    return options


def merge(path, record):
    def identity(run):
        return [run[key] for key in ("name", "tool", "scale", "seed", "draws")]

    earlier = json.loads(path.read_text())["runs"] if path.exists() else []
    runs = [run for run in earlier if identity(run) != identity(record)]
    path.write_text(json.dumps({"machine": machine(), "runs": [*runs, record]}))


def main():
    options = parse_options()
    if options.tables:
        print(tables.render(json.loads(options.tables.read_text())), end="")
        return 0
    compileall.compile_dir(HERE.parents[1] / "bayesfit", quiet=1)
    runs = []
    for chosen in options.names or WORKLOADS:
        for name in [name for name, case in CASES.items() if case.suite == chosen] or [chosen]:
            for record in records(name, options):
                runs.append(record)
                if options.out:
                    merge(options.out, record)
    print(tables.render({"machine": machine(), "runs": runs}), end="")
    return int(any("failed" in run["cold"] for run in runs))


if __name__ == "__main__":
    sys.exit(main())
