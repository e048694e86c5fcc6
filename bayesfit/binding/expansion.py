"""A formula and its data to a spec."""

from dataclasses import replace

import numpy as np

from bayesfit.binding.binder import Binder
from bayesfit.binding.default_priors import short
from bayesfit.binding.laws import check_values
from bayesfit.binding.units import moments
from bayesfit.data.table import Table
from bayesfit.errors import DataError, listing
from bayesfit.language.distributions import DISTRIBUTIONS, POSITIVE
from bayesfit.language.families import LINKS
from bayesfit.language.formula import parse_formula
from bayesfit.language.parser import parse_expression, tokenize
from bayesfit.language.precision import with_precision
from bayesfit.language.regression import LABEL, Regression, has_dot
from bayesfit.language.spec import parse, row_prior_line
from bayesfit.language.syntax import Call, Name, Node, Span, names_in, quote_name, quote_text, whole
from bayesfit.language.vocabulary import distribution_of
from bayesfit.model.bound import Bound
from bayesfit.model.options import Options
from bayesfit.model.rows import check_column, select_rows
from bayesfit.model.scope import Scope

_MOST_CLASSES = 100  # more suggest a column of measurements
_NOISE_SDS = 2.5  # the scale of the noise's prior, which must allow all of the response's spread
_EXPANSION = "in the formula's expansion"


def _without_dot(right: Span, columns: list[str]) -> Span:
    dot = next(token.span for token in tokenize(right) if token.text == ".")
    before, after = right.source[right.start : dot.start], right.source[dot.end : right.end]
    return whole(f"{before}({' + '.join(map(quote_name, columns)) or '1'}){after}", LABEL)


def bind_regression(regression: Regression, table: Table, options: Options) -> Bound:
    check_column("precision", precision := regression.precision, table)
    left = names_in(regression.response, regression.second)
    right, others = regression.right, []
    if has_dot(right):
        taken = {options.weights, precision, *(node.name for node in left)}
        others = [name for name in table.variables if name not in taken]
        right = _without_dot(right, others)
    mentioned = left + names_in(*parse_formula(right).expressions)
    columns = list(dict.fromkeys(node.name for node in mentioned if node.name in table))
    columns += [precision] if precision and precision not in columns else []
    call = f"linear({quote_text(right.text)}"
    factors = parse(f"eta = {call})\ny ~ Normal(eta)").factors
    scope = Scope(replace(select_rows(table, [columns], factors, options), untyped=tuple(others)))
    for node in mentioned:
        if node.name not in table:
            scope.resolve(node)
    expansion = _Expansion(regression, scope, call)
    spec = parse("\n".join(expansion.lines), _EXPANSION)
    if precision:
        spec = with_precision(spec, precision, _EXPANSION)
    rows = replace(scope.rows, listed_classes=expansion.listed_classes())
    return Binder(spec, rows, options, expansion.defaults).bind()


class _Expansion:
    """Writes the lines. Its names get a trailing underscore if a column in use has them."""

    def __init__(self, regression: Regression, scope: Scope, call: str) -> None:
        self.regression, self.scope, self.call = regression, scope, call
        self.taken = {*scope.rows.tables, "pi", "inf", "None"}
        self.priors = dict(regression.priors)
        self.defaults: list[str] = []
        self.lines: list[str] = []
        family = regression.family
        response, definition, labels = self._response()
        fields = {"trials": self._trials()}
        further = [self._further(name, prior, labels, fields) for name, prior in family.further]
        fields["eta"] = self._per_class(labels) if family.response == "labels" else self._single()
        if regression.link in LINKS:
            fields["mean"] = LINKS[regression.link].format(fields["eta"])
        likelihood = family.likelihood.format(**fields)
        if regression.form in ("censored", "Surv"):
            likelihood = f"Censored({likelihood}, event={self._event()})"
        self.lines += [*further, *definition, f"{response} ~ {likelihood}"]

    def fresh(self, name: str) -> str:
        name = name.replace("`", "'").replace("\n", " ") or "_"
        while name in self.taken:
            name += "_"
        self.taken.add(name)
        return name

    def _response(self) -> tuple[str, list[str], tuple[str, ...]]:
        """The observed name, the line that defines it if any, and its categories."""
        node, kind = self.regression.response, self.regression.family.response
        text, labels = node.span.text, self._labels()
        if labels:
            subject = node.children[0] if _is_ordered(node) else node
            text = f"ordered({subject.span.text}, [{', '.join(map(quote_text, labels))}])"
            text += "  # the second is the success" if kind in ("binary", "trials") else ""
        elif isinstance(node, Name):
            return text, [], ()
        name = quote_name(self.fresh("response"))
        return name, [f"{name} = {text}"], labels

    def _labels(self) -> tuple[str, ...]:
        node, family, scope = self.regression.response, self.regression.family, self.scope
        is_text = scope.has_labels(node)
        if family.response == "number" and is_text:
            scope.data(node)
        if family.response == "number" or self.regression.form:
            return ()
        binary = family.response in ("binary", "trials")
        settings = self.regression.as_factor
        if binary and not is_text and not _is_ordered(node) and settings is None:
            return ()
        column = scope.factor(node)
        labels = scope.levels_of(node, dict(settings or ()))
        is_ordered = column.ordered or "levels" in dict(settings or ())
        if family.response == "ranks" and is_text and not is_ordered:
            raise node.span.error(
                f"`{column.name}` is text, which has no order; it holds {listing(labels, 12)}",
                f'list them in order: ordered({node.span.text}, ["lowest", ..., "highest"])',
                DataError,
            )
        if not 2 <= len(labels) <= (2 if binary else _MOST_CLASSES):
            raise node.span.error(
                f"`{column.name}` has {len(labels):,} distinct values ({listing(labels)}), but the "
                f"{family.name} family needs {2 if binary else f'from 2 to {_MOST_CLASSES}'}",
                "choose another family, or recode the column",
                DataError,
            )
        return labels

    def listed_classes(self) -> tuple[str, ...]:
        node = self.regression.response
        listed = dict(self.regression.as_factor or ()).get("levels")
        listed = node.children[1] if _is_ordered(node) else listed
        return () if listed is None else self.scope.labels(listed)

    def _event(self) -> str:
        """R's `Surv` also takes 1 for censored and 2 for an event."""
        event = self.regression.second
        assert event is not None
        if self.regression.form == "Surv":
            codes = self.scope.data(event).array
            if codes.max() == 2 and np.isin(codes, (1, 2)).all():
                return f"({event.span.text}) == 2"
        return event.span.text

    def _trials(self) -> str:
        successes, failures = self.regression.response, self.regression.second
        if self.regression.form != "cbind" or failures is None:
            return "1"
        return " + ".join(
            node.span.text if isinstance(node, Name) else f"({node.span.text})"
            for node in (successes, failures)
        )

    def _further(
        self, role: str, prior: str, labels: tuple[str, ...], fields: dict[str, str]
    ) -> str:
        name = self.fresh(role)
        fields[role] = quote_name(name)
        size = f"[{len(labels) - 1}]" if role == "cutpoints" else ""
        if name in self.priors:
            prior = self.priors.pop(name)
            law = distribution_of(parse_expression(whole(prior)))
            ordered = not size or law.increasing or law.orthogonal
            return f"{fields[role]}{size} ~ {prior if ordered else f'Ordered({prior})'}"
        self.defaults.append(name)
        prior = prior.format(noise=short(self._noise())) if "{noise}" in prior else prior
        return f"{fields[role]}{size} ~ {prior}  # default"

    def _noise(self) -> float:
        response = self.scope.data(self.regression.response)
        values = response.array
        if DISTRIBUTIONS[self.regression.family.likelihood.partition("(")[0]].logarithmic:
            values = np.log(np.where(values > 0, values, 1.0))
        repeats = self.scope.rows.weights_for(response.columns, values.size)
        if (name := self.regression.precision) is None:
            return _NOISE_SDS * moments(values, repeats)[1]
        precisions = self.scope.data(column := Name(whole(name, "precision"), name))
        check_values(self.scope, precisions, POSITIVE, {}, column.span, "a precision")
        each = np.broadcast_to(precisions.array, values.shape)
        spread = moments(values, each if repeats is None else each * repeats)[1]
        return _NOISE_SDS * spread * float(np.sqrt(np.average(each, weights=repeats)))

    def _single(self) -> str:
        name = self.fresh("eta")
        level = ", intercept=False" if self.regression.family.response == "ranks" else ""
        self.lines.append(f"{name} = {self.call}, prefix=False{level})")
        self.lines += [row_prior_line(name, key, prior) for key, prior in self.priors.items()]
        return name

    def _per_class(self, labels: tuple[str, ...]) -> str:
        names = [self.fresh(label) for label in labels[1:]]
        prefixes = tuple(f"{name}[" for name in names)
        shared = {key: prior for key, prior in self.priors.items() if not key.startswith(prefixes)}
        for name, prefix in zip(names, prefixes, strict=True):
            own = {k[len(prefix) : -1]: p for k, p in self.priors.items() if k.startswith(prefix)}
            self.lines.append(f"{quote_name(name)} = {self.call})")
            self.lines += [
                row_prior_line(name, key, prior) for key, prior in (shared | own).items()
            ]
        return f"columns(0, {', '.join(map(quote_name, names))})"


def _is_ordered(node: Node) -> bool:
    return isinstance(node, Call) and node.function == "ordered"
