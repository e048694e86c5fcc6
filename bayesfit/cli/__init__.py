"""The command line: its options, and how it ends. commands.py does the work."""

import argparse
import io
import os
import sys
import warnings
from collections.abc import Mapping, Sequence
from typing import NoReturn

from bayesfit.errors import BayesfitError
from bayesfit.version import __version__
from bayesfit.views.lettering import printable_lines

_BAD_INPUT, _INTERRUPTED, _CLOSED_PIPE = 2, 130, 141
_SAVED = "a fit saved with --save, or a spec file that brings its data"
_DATA = "a CSV, TSV, Parquet or xlsx file"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise BayesfitError(f"{message}; see `{self.prog} --help`")


def _assignment(text: str) -> tuple[str, str]:
    """`NAME=VALUE`, split at the first `=` outside brackets, which either side may hold."""
    depth = 0
    for position, character in enumerate(text):
        depth += (character in "([") - (character in ")]")
        if character == "=" and not depth and position:
            return text[:position].strip(), text[position + 1 :].strip()
    raise argparse.ArgumentTypeError(f"`{text}` is not of the form NAME=VALUE")


def _repeated(parser: argparse.ArgumentParser, flag: str, form: str, meaning: str) -> None:
    parser.add_argument(
        flag,
        metavar=form,
        type=_assignment,
        action="append",
        default=[],
        help=f"{meaning}; may be repeated",
    )


def _file_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--encoding", metavar="NAME", help="a CSV file's, such as cp1252")
    parser.add_argument("--sheet", metavar="NAME", help="the workbook's sheet to read")


def _model_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("spec", metavar="SPEC", help="a spec file, a formula or model text")
    parser.add_argument("data", metavar="DATA", nargs="?", help=_DATA)
    _file_options(parser)
    parser.add_argument("--family", help="a formula's family, such as poisson (default: gaussian)")
    parser.add_argument("--link", help="a formula's link, such as probit")
    _repeated(parser, "--prior", "NAME=PRIOR", "such as 'x=Normal(0, 1)'")
    parser.add_argument("--weights", metavar="COLUMN", help="a column of frequency weights")
    parser.add_argument("--precision", metavar="COLUMN", help="a column of inverse variances")
    parser.add_argument(
        "--latent",
        metavar="LIST",
        type=lambda text: [name.strip() for name in text.split(",") if name.strip()],
        help="the parameters with fixed priors to integrate out; '' for none",
    )


def _json_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON, and nothing else")


def _print_options(parser: argparse.ArgumentParser) -> None:
    _json_option(parser)
    parser.add_argument("--history", action="store_true", help="say which methods were tried")


def _csv_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", metavar="FILE", help="write to a file, not the terminal")
    _json_option(parser)


def _new_data_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("new", metavar="NEW", help=_DATA)
    _file_options(parser)
    parser.add_argument("--method", help="mle, map or posterior (default: the fit's first)")
    _csv_options(parser)


def _fit_options(parser: argparse.ArgumentParser) -> None:
    _model_options(parser)
    _repeated(parser, "--start", "NAME=VALUE", "where the search starts")
    parser.add_argument("--methods", metavar="LIST", help="some of mle,map,posterior")
    parser.add_argument("--seed", type=int, help="repeats the draws")
    parser.add_argument("--level", type=float, help="the intervals' level (default: 0.95)")
    parser.add_argument("--sampler", help="auto (the default) or nuts")
    parser.add_argument("--ess", type=int, help="the bulk ESS to reach (default: 1000)")
    _print_options(parser)
    parser.add_argument("--plot", metavar="FILE", help="draw the comparison: .png, .svg or .pdf")
    parser.add_argument("--report", metavar="FILE", help="write one self-contained HTML page")
    parser.add_argument("--save", metavar="FILE", help="keep the fit, and its data, as netCDF")
    parser.add_argument(
        "--by", metavar="COLUMN", action="append", help="fit each group alone, and print CSV"
    )


def _parsers() -> tuple[argparse.ArgumentParser, Mapping[str, argparse.ArgumentParser]]:
    parser = _Parser(
        prog="bayesfit",
        description="Declare a model once; get the MLE, the MAP and the posterior side by side.",
        epilog="To begin: bayesfit examples height && bayesfit fit height.toml",
    )
    parser.add_argument("--version", action="version", version=f"bayesfit {__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", title="commands")

    def command(name: str, purpose: str, of_fit: bool = False) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)
        if of_fit:
            added.add_argument("fit", metavar="FIT", help=_SAVED)
        return added

    _fit_options(command("fit", "fit a model, and print the three answers"))

    examples = command("examples", "list the worked examples, or copy one out with its data")
    examples.add_argument("name", metavar="NAME", nargs="?")
    examples.add_argument("folder", metavar="FOLDER", nargs="?", default=".")

    _model_options(command("explain", "state the MLE's loss and the MAP's penalties"))
    _print_options(command("show", "print a saved fit", of_fit=True))

    plot = command("plot", "draw one of a fit's plots", of_fit=True)
    plot.add_argument("kind", metavar="KIND", nargs="?", default="compare", help="such as trace")
    plot.add_argument("subjects", metavar="NAME", nargs="*", help="the rows or column to draw")
    plot.add_argument("--by", metavar="COLUMN", help="for a curve: a panel for each level")
    plot.add_argument("--method", help="for residuals and classes: mle, map or posterior")
    plot.add_argument("--response", metavar="NAME", help="which one, if there are several")
    plot.add_argument("-o", "--output", metavar="FILE", required=True, help=".png, .svg or .pdf")

    report = command("report", "write a fit's report", of_fit=True)
    report.add_argument("-o", "--output", metavar="FILE", required=True, help="an HTML file")

    predict = command("predict", "predict for new rows, as CSV", of_fit=True)
    _new_data_options(predict)
    predict.add_argument("--interval", help="of the mean (the default), or of an observation")
    predict.add_argument("--level", type=float, help="the interval's level (default: the fit's)")
    predict.add_argument("--draws", type=int, help="add that many draws for each row")
    predict.add_argument("--groups", help="typical or average, in place of each row's own group")
    predict.add_argument("--response", metavar="NAME", help="which one, if there are several")

    classify = command("classify", "each class's probability for new rows, as CSV", of_fit=True)
    _new_data_options(classify)
    classify.add_argument("column", metavar="COLUMN", help="the column of classes")
    classify.add_argument("--equal-shares", action="store_true", help="not the training shares")

    _json_option(command("sensitivity", "say how much the priors matter", of_fit=True))

    compare = command("compare", "compare fits to the same data by AIC, BIC and LOO")
    compare.add_argument("fits", metavar="FIT", nargs="+", help=_SAVED)
    compare.add_argument("--test", action="store_true", help="add likelihood-ratio tests")
    _json_option(compare)

    simulate = command("simulate", "draw data from the prior or from given values, as CSV")
    _model_options(simulate)
    _repeated(simulate, "--value", "NAME=VALUE", "a parameter's value")
    simulate.add_argument("--rows", type=int, help="how many rows, if the data does not say")
    simulate.add_argument("--draws", type=int, default=1, help="how many data sets")
    simulate.add_argument("--seed", type=int, help="repeats the draws")
    _csv_options(simulate)
    return parser, commands.choices


def _run(arguments: Sequence[str]) -> None:
    parser, by_command = _parsers()
    if not arguments or arguments[0] not in by_command:
        parser.parse_args(arguments)
        parser.print_help()
        return
    # The main parser would refuse a DATA that comes after an option.
    options = by_command[arguments[0]].parse_intermixed_args(arguments[1:])
    from bayesfit.cli import commands

    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: _say(f"warning: {message}")
        getattr(commands, arguments[0])(options)


def _say(message: object) -> None:
    print(f"bayesfit: {printable_lines(message)}", file=sys.stderr)


def main(arguments: Sequence[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # a file or a pipe gets UTF-8, whatever the locale
            stream.reconfigure(
                encoding=None if stream.isatty() else "utf-8", errors="backslashreplace"
            )
    try:
        _run(sys.argv[1:] if arguments is None else arguments)
        sys.stdout.flush()
    except BayesfitError as error:
        _say(error)
        return _BAD_INPUT
    except KeyboardInterrupt:
        _say("interrupted")
        return _INTERRUPTED
    except BrokenPipeError:
        # Python flushes again as it exits, which would complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _CLOSED_PIPE
    except OSError as error:  # such as a full disk behind standard output
        _say(error)
        return _BAD_INPUT
    return 0
