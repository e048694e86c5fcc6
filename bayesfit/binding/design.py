"""Design matrices, by formulaic, from factors that our own evaluator has computed."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from bayesfit import limits
from bayesfit.backend.threads import on_threads
from bayesfit.binding.laws import check_values
from bayesfit.errors import DataError, listing, suggest
from bayesfit.language.distributions import BINARY
from bayesfit.language.formula import Factor, Term, term_name
from bayesfit.language.syntax import Call, Name, Node, Span
from bayesfit.language.vocabulary import named_arguments
from bayesfit.model.scope import Scope
from bayesfit.model.terms import Encoding
from bayesfit.model.values import Known, known

_CELLS_AT_A_TIME = 4_000_000  # 32 MB, which bounds the copies that formulaic makes
_CELLS_IN_CACHE = 100_000  # a block that fits the processor's cache
_WIDEST_COVARIANCE = 1_000  # columns whose whole covariance is cheap to keep
_SPARSE_FROM_LEVELS = 30  # from which indicators are nearly all zeros
_LARGEST = {"degree": 30, "df": 500, "ddof": 500}  # whole settings; more would be a slip
_CONTRASTS = {"treatment": "base", "sum": "", "helmert": "", "poly": "", "diff": ""}


@dataclass(frozen=True, eq=False)
class Coding:
    """How a formula's terms become columns: each factor's `levels`, and the `states` of its
    splines, polynomials and scalings. `build_design` learns what it lacks, in a copy.
    """

    terms: tuple[Term, ...]
    span: Span = field(repr=False)
    levels: dict[Factor, tuple[str, ...]] = field(default_factory=dict)
    states: dict[Factor, dict[str, Any]] = field(default_factory=dict)

    def encodings(self) -> Iterator[Encoding]:
        yield from ((f"levels {f.name}", levels, ()) for f, levels in self.levels.items())
        yield from ((f"transform {f.name}", (), _flat(state)) for f, state in self.states.items())


def _flat(state: Any) -> list[float]:
    if isinstance(state, dict):
        return [number for key in sorted(state, key=str) for number in _flat(state[key])]
    return [] if state is None else np.ravel(state).tolist()


@dataclass(frozen=True, eq=False)
class Design:
    """A matrix, dense or sparse, with each column's name and the term that it belongs to.

    `numeric` are the terms with a factor of numbers. `linked` are those that a shift of some
    column's origin would mix with another, as it does `t` with `I(t**2)`, and `g` with `g:t`.
    """

    matrix: Any = field(repr=False)
    names: tuple[str, ...]
    terms: tuple[str, ...]
    columns: tuple[str, ...]
    weights: np.ndarray | None
    centred: bool  # something sets the level: an intercept, or the caller's cutpoints
    numeric: frozenset[str]
    linked: frozenset[str]
    coding: Coding

    @property
    def value(self) -> Known:
        return known(self.matrix, rows=True, columns=self.columns)

    @property
    def dense(self) -> np.ndarray:
        return self.matrix.toarray() if sparse.issparse(self.matrix) else self.matrix

    def select(self, positions: list[int]) -> "Design":
        if len(positions) == len(self.names):
            return self
        names, terms = ([each[i] for i in positions] for each in (self.names, self.terms))
        return replace(
            self, matrix=self.matrix[:, positions], names=tuple(names), terms=tuple(terms)
        )

    def dense_column(self, position: int) -> Known:
        return known(self.select([position]).dense[:, 0], rows=True, columns=self.columns)

    @cached_property
    def shares(self) -> np.ndarray:
        if self.weights is None:
            return np.full(self.matrix.shape[0], 1 / self.matrix.shape[0])
        return self.weights / self.weights.sum()

    @cached_property
    def means(self) -> np.ndarray:
        return self.matrix.T @ self.shares

    def _blocks(self, positions: Any, weighted: bool = True) -> Iterator[np.ndarray]:
        """Dense blocks of rows of those columns, centred if the design is, times root shares."""
        matrix = self.matrix[:, positions] if sparse.issparse(self.matrix) else self.matrix
        centre = self.means[positions] * self.centred
        step = max(_CELLS_IN_CACHE // max(len(centre), 1), len(centre), 1)
        for start in range(0, matrix.shape[0], step):
            block = matrix[start : start + step]
            block = (block.toarray() if sparse.issparse(block) else block[:, positions]) - centre
            if weighted:
                block *= np.sqrt(self.shares[start : start + step, None])
            yield block

    def ranges(self, positions: list[int], transform: np.ndarray) -> np.ndarray:
        """Of the columns that `transform` makes of those."""
        parts = (block @ transform for block in self._blocks(positions, weighted=False))
        lowest, highest = zip(
            *((part.min(axis=0), part.max(axis=0)) for part in parts), strict=True
        )
        return np.max(highest, axis=0) - np.min(lowest, axis=0)

    def _products(self, positions: Any) -> np.ndarray:
        return sum((block.T @ block for block in self._blocks(positions)), np.zeros(()))

    @cached_property
    def _all_products(self) -> np.ndarray | None:
        is_narrow = not sparse.issparse(self.matrix) and len(self.names) <= _WIDEST_COVARIANCE
        return self._products(slice(None)) if is_narrow else None

    def covariance(self, positions: list[int]) -> np.ndarray:
        """Of those columns; about zero, unless the design is centred."""
        if self._all_products is None:
            return self._products(positions)
        return self._all_products[np.ix_(positions, positions)]

    @property
    def variances(self) -> np.ndarray:
        """The diagonal of `covariance`."""
        if sparse.issparse(self.matrix):
            centre = self.means * self.centred
            return np.maximum(self.matrix.power(2).T @ self.shares - centre**2, 0)
        if self._all_products is None:
            return np.sum([np.vecdot(block.T, block.T) for block in self._blocks(slice(None))], 0)
        return np.diag(self._all_products)


@dataclass(frozen=True)
class _Encoded:
    """A factor ready for formulaic: `rows` gives its values for a slice of the rows."""

    rows: Callable[[slice], Any]
    length: int
    width: int
    columns: tuple[str, ...]
    labels: bool = False


def build_design(scope: Scope, coding: Coding, length: int) -> Design:
    from formulaic import SimpleFormula
    from formulaic.parser.types import Factor as Lookup
    from formulaic.parser.types import Term as Product

    terms, span = coding.terms, coding.span
    states = {factor: deepcopy(state) for factor, state in coding.states.items()}
    coding = Coding(terms, span, dict(coding.levels), states)
    booleans = _booleans_as_factors(scope, terms)
    distinct = dict.fromkeys(factor for term in terms for factor in term)
    factors = {f.name: _encode(scope, coding, f, length, f in booleans) for f in distinct}
    widths = [prod(factors[factor.name].width for factor in term) for term in terms]
    labelled = [
        prod(factors[f.name].width for f in term if factors[f.name].labels) for term in terms
    ]
    is_sparse = max(labelled, default=0) >= _SPARSE_FROM_LEVELS
    cells = sum(w // (n if is_sparse else 1) for w, n in zip(widths, labelled, strict=True))
    if sum(widths) > limits.DESIGN_COLUMNS or cells * length > limits.ARRAY_CELLS:
        widest = terms[int(np.argmax(widths))]
        raise span.error(
            f"the term `{term_name(widest)}` makes {max(widths):,} columns of {length:,} rows; the "
            f"limits are {limits.DESIGN_COLUMNS:,} columns and {limits.ARRAY_CELLS:,} numbers",
            "if a column identifies rows or groups, leave it out or write (1 | column)",
            DataError,
        )
    intercept = [Lookup("1", eval_method="literal")]
    products = ([Lookup(f.name, eval_method="lookup") for f in term] or intercept for term in terms)
    formula = SimpleFormula(list(map(Product, products)), _ordering="none")
    step = length if is_sparse else max(_CELLS_AT_A_TIME // max(sum(widths), 1), 1)
    matrix: Any = None
    for start in range(0, length, step):
        rows = slice(start, min(start + step, length))
        part = formula.get_model_matrix(
            pd.DataFrame(index=pd.RangeIndex(rows.stop - start)),
            context={name: encoded.rows(rows) for name, encoded in factors.items()},
            output="sparse" if is_sparse else "pandas",
            na_action="ignore",
            materializer="pandas",
        )
        if is_sparse:
            matrix = sparse.csr_array(part.__wrapped__, dtype=float)
        else:
            matrix = np.empty((length, part.shape[1]), order="F") if matrix is None else matrix
            _copy_columns(part, matrix[rows])
    structure = part.model_spec.structure
    owners = tuple(term_name(t) for t, s in zip(terms, structure, strict=True) for _ in s.columns)
    names = tuple(name for entry in structure for name in entry.columns)
    if len(set(names)) < len(names):
        raise span.error(
            f"two columns of this formula share a name, among {listing(names)}", "rename one"
        )
    columns = tuple(dict.fromkeys(name for f in factors.values() for name in f.columns))
    weights = scope.rows.weights_for(columns or scope.rows.weights, length)
    numeric = frozenset(term_name(t) for t in terms if not all(factors[f.name].labels for f in t))
    readers = defaultdict(set)
    for term in terms:
        for name in (name for factor in term for name in factors[factor.name].columns):
            readers[name].add(term_name(term))
    linked = frozenset().union(*(r for r in readers.values() if len(r) > 1 and r & numeric))
    return Design(matrix, names, owners, columns, weights, () in terms, numeric, linked, coding)


def _copy_columns(frame: pd.DataFrame, target: np.ndarray) -> None:
    pairs = list(zip(target.T, (values.to_numpy() for _, values in frame.items()), strict=True))
    # The first touch of fresh memory can take longer than the rest of a fit.
    on_threads(lambda pair: np.copyto(*pair), pairs, worthwhile=target.size > _CELLS_AT_A_TIME / 2)


def _has_labels(scope: Scope, factor: Factor) -> bool:
    return factor.transform == "C" or (not factor.transform and scope.has_labels(factor.operand))


def _booleans_as_factors(scope: Scope, terms: tuple[Term, ...]) -> set[Factor]:
    """A boolean is a factor. It can stay a 0 or 1, with the plainer name, if each of its terms
    is also in the model without it, alone or crossed with other factors.
    """

    def is_spanned(rest: set[Factor]) -> bool:
        wider = (set(term) - rest for term in terms if rest.issubset(term))
        return any(all(_has_labels(scope, f) for f in extra) for extra in wider)

    return {
        factor
        for term in terms
        for factor in term
        if factor.transform in ("", "I") and scope.is_boolean(factor.operand)
        if not scope.options.format_1 and not is_spanned(set(term) - {factor})
    }


def _encode(
    scope: Scope, coding: Coding, factor: Factor, length: int, is_boolean: bool
) -> _Encoded:
    if is_boolean:
        truths = scope.data(factor.operand)
        check_values(scope, truths, BINARY, {}, factor.operand.span, "a boolean")
        encoded = _coded(truths, ("False", "True"), None)
    elif _has_labels(scope, factor):
        encoded = _labels(scope, coding, factor)
    else:
        encoded = _numbers(scope, coding, factor)
    if encoded.length != length:
        raise factor.operand.span.error(
            f"`{factor.name}` has {encoded.length:,} values, but the response has {length:,} rows",
            "give every column the same length",
            DataError,
        )
    return encoded


def _labels(scope: Scope, coding: Coding, factor: Factor) -> _Encoded:
    settings = dict(factor.settings)
    if factor not in coding.levels:
        coding.levels[factor] = scope.levels_of(factor.operand, settings)
    levels = coding.levels[factor]
    codes = scope.codes(factor.operand, levels, "the fit has no coefficient for it")
    contrasts = (
        _contrasts(scope, settings["contrasts"], levels) if "contrasts" in settings else None
    )
    return _coded(codes, levels, contrasts)


def _coded(codes: Known, levels: tuple[str, ...], contrasts: Any) -> _Encoded:
    from formulaic.transforms.contrasts import C

    labels = pd.Categorical.from_codes(np.ravel(codes.array).astype(int), pd.Index(levels))

    def rows(part: slice) -> Any:
        return C(pd.Series(labels[part]), contrasts, levels=list(levels))

    return _Encoded(rows, len(labels), len(levels), codes.columns, labels=True)


def _contrasts(scope: Scope, node: Node, levels: tuple[str, ...]) -> Any:
    from formulaic.transforms.contrasts import ContrastsRegistry

    written = (
        node.function if isinstance(node, Call) else node.name if isinstance(node, Name) else ""
    )
    kind = written.removeprefix("contr.").lower()
    if kind not in _CONTRASTS:
        known_kinds = [f"contr.{name}" for name in _CONTRASTS]
        raise node.span.error("these are not contrasts", f"choose from {listing(known_kinds)}")
    settings = {}
    if isinstance(node, Call):
        names = ("base", "reference") if _CONTRASTS[kind] else ()
        for setting in named_arguments(node, names).values():
            settings["base"] = scope.label(setting)
            if settings["base"] not in levels:
                hint = suggest(settings["base"], levels, f"they are {listing(levels)}")
                raise setting.span.error("this is not one of the levels", hint, DataError)
    return getattr(ContrastsRegistry, kind)(**settings)


def _numbers(scope: Scope, coding: Coding, factor: Factor) -> _Encoded:
    value = scope.data(factor.operand)
    if not value.shape or value.ndim > (1 if factor.transform not in ("", "I") else 2):
        raise factor.operand.span.error("a term needs one number for each row", kind=DataError)
    array, first = value.array, 0
    if factor.transform not in ("", "I"):
        array, first = _transform(scope, coding, factor, value), 1
    if array.ndim == 1:
        return _Encoded(lambda part: array[part], len(array), 1, value.columns)
    return _Encoded(
        lambda part: {str(first + j): array[part, j] for j in range(array.shape[1])},
        len(array),
        array.shape[1],
        value.columns,
    )


def _transform(scope: Scope, coding: Coding, factor: Factor, value: Known) -> np.ndarray:
    settings: dict[str, Any] = {}
    for name, node in factor.settings:
        setting = scope.data(node).array
        if node.span.text in ("True", "False", "TRUE", "FALSE"):
            settings[name] = bool(setting)
        elif name in _LARGEST:
            if setting.shape or setting % 1 or not 0 <= setting <= _LARGEST[name]:
                raise node.span.error(f"`{name}` must be a small whole number")
            settings[name] = int(setting)
        elif name == "knots" and not scope.options.format_1:
            settings[name] = np.sort(setting, axis=None).tolist()
        else:
            settings[name] = setting.tolist()
    x = value.array
    weights = scope.rows.weights_for(value.columns, len(x))
    repeats = weights is not None and not (weights % 1).any() and weights.sum() <= _CELLS_AT_A_TIME
    if repeats and weights is not None and factor not in coding.states:
        # Centres and knots are learned as from the repeated rows.
        _apply(coding, factor, np.repeat(x, weights.astype(int)), settings)
    return _apply(coding, factor, x, settings)


def _apply(coding: Coding, factor: Factor, x: np.ndarray, settings: Any) -> Any:
    from formulaic.transforms import TRANSFORMS

    span = factor.operand.span
    if factor.transform == "bs":
        settings = settings | {"extrapolation": "extend"}
    is_new_poly = factor.transform == "poly" and factor not in coding.states
    if is_new_poly and not 0 < settings.get("degree", 1) < len(np.unique(x)):
        raise span.error(f"`{factor.name}` needs more distinct values than its degree")
    try:
        with np.errstate(all="ignore"):
            state = coding.states.setdefault(factor, {})
            result = TRANSFORMS[factor.transform](x, **settings, _state=state)
    except (ValueError, TypeError, IndexError) as error:
        raise span.error(f"`{factor.name}` cannot be computed: {error}", kind=DataError) from None
    result = getattr(result, "__wrapped__", result)
    array = np.column_stack(list(result.values())) if isinstance(result, dict) else result
    if not np.isfinite(array).all():
        raise span.error(f"`{factor.name}` is not finite", "does the column vary?", DataError)
    return np.asarray(array, dtype=float)
