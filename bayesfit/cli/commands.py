"""What each command does. Each imports only what it needs, and only after its paths are checked."""

import atexit
import gc
import json
import sys
import warnings
from argparse import Namespace
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import bayesfit
from bayesfit.cli.examples import copy_example, list_examples
from bayesfit.errors import BayesfitError
from bayesfit.output import check_writable, replacing
from bayesfit.views.lettering import printable_lines
from bayesfit.views.pictures import picture_format, save_picture

if TYPE_CHECKING:
    import pandas as pd

    from bayesfit import Fit, Model


def _import_engine(fits: bool = False) -> None:
    """The collector would sweep the imports' million objects again and again, and again at exit."""
    if "bayesfit.api" not in sys.modules:
        gc.disable()
        try:
            import bayesfit.api  # noqa: F401

            if fits:  # deep inside `pm.find_MAP`, this import takes longer
                import scipy.optimize  # noqa: F401
        finally:
            gc.freeze()
            gc.set_threshold(100_000)  # SciPy and ArviZ are still to come
            atexit.register(gc.freeze)
            gc.enable()


def _is_same_file(target: Path, other: Any) -> bool:
    try:
        return target.samefile(Path(other).expanduser())
    except (OSError, ValueError, TypeError):
        return False


def _check_outputs(outputs: Iterable[str | None], *inputs: Any) -> None:
    targets = [check_writable(path) for path in outputs if path is not None]
    for target in targets:
        if any(_is_same_file(target, source) for source in inputs):
            raise BayesfitError(f"{target} is an input of this command; choose another path")
        if targets.count(target) > 1:
            raise BayesfitError(f"{target} is named for two outputs; give each its own path")


def _model(options: Namespace, *outputs: str | None, fits: bool = False) -> "Model":
    _check_outputs(outputs, options.spec, options.data)
    _import_engine(fits)
    model = bayesfit.Model(
        options.spec,
        family=options.family,
        link=options.link,
        priors=dict(options.prior),
        weights=options.weights,
        precision=options.precision,
        latent=options.latent,
    )
    _check_outputs(outputs, model.data)
    return model


def _open(path: str, output: str | None = None, *inputs: str) -> "Fit":
    """A saved fit, or a spec file fitted now."""
    _check_outputs([output], path, *inputs)
    _import_engine()
    if not path.lower().endswith(".toml"):
        return bayesfit.load(path)
    model = bayesfit.Model(path)
    _check_outputs([output], model.data)
    return model.fit()


def _given(options: Namespace, *names: str) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(options, name)) is not None}


def _data(model: "Model", options: Namespace) -> Any:
    settings = _given(options, "encoding", "sheet")
    return model.table(options.data, **settings) if settings else options.data


def _numbers(flag: str, assignments: list[tuple[str, str]]) -> dict[str, Any]:
    values = {}
    for name, text in assignments:
        try:
            values[name] = json.loads(text) if text.startswith("[") else float(text)
        except (ValueError, RecursionError):
            raise BayesfitError(
                f"{flag} {name}: `{text}` is not a number, or a list such as [0, 1.5]"
            ) from None
    return values


def _print_fit(result: "Fit", options: Namespace) -> None:
    if options.json:
        from bayesfit.views.export import fit_record, to_json

        print(to_json(fit_record(result)))
    else:
        print(result, *[result.history] * options.history, sep="\n\n")


def _write_frame(frame: "pd.DataFrame", as_json: bool, output: str | None = None) -> None:
    from bayesfit.views.export import to_csv, to_json

    text = to_json(frame) + "\n" if as_json else to_csv(frame)
    if output is None:
        sys.stdout.write(printable_lines(text) if sys.stdout.isatty() else text)
    else:
        with replacing(output) as draft:
            draft.write_text(text, encoding="utf-8", newline="")


def fit(options: Namespace) -> None:
    outputs = (options.plot, options.report, options.save)
    if options.by and any(outputs):
        raise BayesfitError("--by gives one table, so it cannot go with --plot, --report or --save")
    if options.plot is not None:
        picture_format(options.plot)
    settings = _given(options, "methods", "seed", "level", "sampler", "ess", "encoding", "sheet")
    settings["start"] = _numbers("--start", options.start)
    model = _model(options, *outputs, fits=True)
    if options.by:
        table = bayesfit.fit_many(model, options.data, by=options.by, **settings)
        _write_frame(table, options.json)
        return
    result = model.fit(options.data, **settings)
    try:
        _print_fit(result, options)
    finally:  # a closed pipe must not cost the files
        if options.save is not None:
            result.save(options.save)
        if options.plot is not None:
            save_picture(result.plot(), options.plot)
        if options.report is not None:
            result.report(options.report)


def examples(options: Namespace) -> None:
    if options.name is None:
        print(list_examples())
    else:
        print(printable_lines(copy_example(options.name, Path(options.folder).expanduser())))


def explain(options: Namespace) -> None:
    model = _model(options)
    print(printable_lines(model.explain(_data(model, options))))


def show(options: Namespace) -> None:
    _print_fit(_open(options.fit), options)


def plot(options: Namespace) -> None:
    picture_format(options.output)
    settings = _given(options, "by", "method", "response")
    figure = _open(options.fit, options.output).plot(options.kind, *options.subjects, **settings)
    save_picture(figure, options.output)


def report(options: Namespace) -> None:
    _open(options.fit, options.output).report(options.output)


def _method(result: "Fit", options: Namespace) -> str:
    """A CSV file has no place for what is wrong with the answer, so standard error says it."""
    from bayesfit.findings import ALARMS

    method = options.method or result.methods[0]
    for finding in result.findings:
        if finding.method == method and finding.code in ALARMS:
            warnings.warn(str(finding), stacklevel=1)
    return method


def predict(options: Namespace) -> None:
    result = _open(options.fit, options.output, options.new)
    settings = _given(
        options, "interval", "level", "draws", "response", "groups", "encoding", "sheet"
    )
    frame = result.predict(options.new, _method(result, options), **settings)
    _write_frame(frame, options.json, options.output)


def classify(options: Namespace) -> None:
    result = _open(options.fit, options.output, options.new)
    frame = result.classify(
        options.new,
        options.column,
        method=_method(result, options),
        shares="equal" if options.equal_shares else None,
        **_given(options, "encoding", "sheet"),
    )
    _write_frame(frame, options.json, options.output)


def _print_table(table: "pd.DataFrame", as_json: bool) -> None:
    if as_json:
        _write_frame(table, as_json)
    else:
        from bayesfit.views.text import frame_text

        print(frame_text(table))


def sensitivity(options: Namespace) -> None:
    table = _open(options.fit).sensitivity()
    rounded = table.round({"shift": 2, "prior": 3, "likelihood": 3})
    _print_table(table if options.json else rounded, options.json)


def compare(options: Namespace) -> None:
    fits = {path: _open(path) for path in options.fits}
    _print_table(bayesfit.compare(fits, test=options.test), options.json)


def simulate(options: Namespace) -> None:
    values = _numbers("--value", options.value)
    model = _model(options, options.output)
    frame = model.simulate(
        _data(model, options), values=values or None, **_given(options, "rows", "draws", "seed")
    )
    _write_frame(frame, options.json, options.output)
