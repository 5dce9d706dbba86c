"""A PyMC model in the notation of a paper: `y ~ Normal(mean = a + x @ b, sd = sigma)`.

PyMC's own `str_repr` prints a rate as a scale, a computed number as `<constant>`, and any sum as `f(...)`.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from pymc.logprob.abstract import MeasurableOp
from pytensor.compile import SharedVariable
from pytensor.graph import Constant, ancestors
from pytensor.tensor.random.type import RandomType

from misspec.errors import listing
from misspec.models.math.numeric import Tensor, evaluate

# The names of the parameters that a graph holds. One with no name is fixed by PyMC, and is not shown.
_PARAMETERS = {
    "Normal": ("mean", "sd"),
    "HalfNormal": ("", "scale"),
    "LogNormal": ("meanlog", "sdlog"),
    "TruncatedNormal": ("mean", "sd", "lower", "upper"),
    "MultivariateNormal": ("mean", "covariance"),
    "StudentT": ("df", "location", "scale"),
    "HalfStudentT": ("df", "scale"),
    "Cauchy": ("location", "scale"),
    "HalfCauchy": ("scale",),
    "Laplace": ("location", "scale"),
    "Logistic": ("location", "scale"),
    "Exponential": ("rate",),
    "Gamma": ("shape", "rate"),
    "TruncatedGamma": ("shape", "rate", "lower", "upper"),
    "TruncatedExponential": ("rate", "lower", "upper"),
    "InverseGamma": ("shape", "scale"),
    "Weibull": ("shape", "scale"),
    "Binomial": ("n", "p"),
    "NegativeBinomial": ("n", "p"),
    "Censored": ("law", "lower", "upper"),
    "Mixture": ("weights", "components"),
}
_SUM, _PRODUCT, _POWER, _ATOM = range(4)
_OPERATORS = {
    "Add": (" + ", _SUM),
    "Sub": (" - ", _SUM),
    "Mul": (" * ", _PRODUCT),
    "TrueDiv": (" / ", _PRODUCT),
    "Dot": (" @ ", _PRODUCT),
    "Pow": ("^", _POWER),
}
_FUNCTIONS = {name: name.lower() for name in ("Exp", "Log", "Log1p", "Sqrt", "Abs", "Softplus", "Tanh")}
_FUNCTIONS |= {"Sigmoid": "logistic", "Softmax": "softmax", "Sum": "sum", "Maximum": "max", "Minimum": "min"}
_UNSEEN = ("DimShuffle", "Identity", "Cast", "SpecifyShape", "Alloc", "Assert", "CheckAndRaise", "ViewOp")
_MOST_NUMBERS = 6
_TOO_MANY = " values]"
_MOST_STEPS = 60  # in one expression, beyond which it is no longer a formula to read
_LONGEST = 90


@dataclass(frozen=True)
class _Formula:
    text: str
    binding: int = _ATOM

    def within(self, binding: int) -> str:
        return self.text if self.binding >= binding else f"({self.text})"


class _NoFormulaError(Exception):
    """An expression has a step that has no notation."""


def _step(variable: Tensor) -> str:
    op = variable.owner.op
    return type(getattr(op, "core_op", None) or _scalar_op(op)).__name__


def _scalar_op(op: Any) -> Any:
    return op.scalar_op if type(op).__name__ == "Elemwise" else op


def _is_random(variable: Tensor) -> bool:
    return variable.owner is not None and isinstance(variable.owner.op, MeasurableOp)


def _arrays(data: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """The numeric arrays of a data set, with the columns of its DataFrames."""
    found: dict[str, Any] = {}
    for name, value in data.items():
        found |= dict(value.items()) if isinstance(value, pd.DataFrame) else {name: value}
    given = {name: own for name, own in found.items() if isinstance(own, np.ndarray | pd.Series)}
    arrays = {str(name): np.squeeze(np.asarray(own)) for name, own in given.items()}
    return {name: own for name, own in arrays.items() if own.dtype.kind in "biuf" and own.size > 1}


class _Writer:
    def __init__(self, model: pm.Model, data: Mapping[str, Any]) -> None:
        self._named = set(model.named_vars.values())
        self._values = {model.rvs_to_values[own]: own for own in model.free_RVs}
        self._arrays = _arrays(data)
        self._steps = 0
        self.mentioned: set[Tensor] = set()

    def _numbers(self, values: np.ndarray) -> _Formula:
        values = np.squeeze(values)
        for name, array in self._arrays.items():
            if np.array_equal(array, values):
                return _Formula(name)
        if values.size and (values == values.flat[0]).all():
            return _Formula(f"{float(values.flat[0]):.4g}", _ATOM if values.flat[0] >= 0 else _SUM)
        if values.ndim == 1 and len(values) <= _MOST_NUMBERS:
            return _Formula(f"[{', '.join(f'{float(value):.4g}' for value in values)}]")
        return _Formula(f"[{' × '.join(map(str, values.shape))}{_TOO_MANY}")

    def _parents(self, variable: Tensor) -> list[Tensor]:
        """The model's variables, and any unnamed distributions, of which an expression is made."""
        found = dict.fromkeys(self._values.get(own, own) for own in ancestors([variable], self._named))
        return [own for own in found if own in self._named or _is_random(own)]

    def _formula(self, variable: Tensor) -> _Formula:
        self._steps += 1
        if self._steps > _MOST_STEPS:
            raise _NoFormulaError
        if variable in self._named:
            self.mentioned.add(variable)
            return _Formula(variable.name)
        if isinstance(variable, Constant | SharedVariable):
            return self._numbers(variable.data if isinstance(variable, Constant) else variable.get_value())
        if variable.owner is None:  # a parameter's value, in a model that reads its own density
            raise _NoFormulaError
        if _is_random(variable):
            return _Formula(self.distribution(variable))
        step, inputs = _step(variable), variable.owner.inputs
        if step in _UNSEEN:
            return self._formula(inputs[0])
        if not self._parents(variable):
            return self._numbers(evaluate([variable])[0])
        return self._applied(step, inputs)

    def _applied(self, step: str, inputs: list[Tensor]) -> _Formula:
        if step == "Second":  # a value, broadcast to another's shape
            return self._formula(inputs[1])
        if step in ("MakeVector", "Join"):
            parts = inputs[1:] if inputs[0].ndim < inputs[-1].ndim else inputs
            return _Formula(f"[{', '.join(self._formula(own).text for own in parts)}]")
        if step in ("AdvancedSubtensor", "AdvancedSubtensor1") and len(inputs) == 2 and inputs[0].ndim == 1:
            return _Formula(f"{self._formula(inputs[0]).within(_ATOM)}[{self._formula(inputs[1]).text}]")
        if step not in (*_OPERATORS, *_FUNCTIONS, "Neg", "Reciprocal", "Sqr"):
            raise _NoFormulaError
        first, *others = map(self._formula, inputs)
        if step in _FUNCTIONS:
            return _Formula(f"{_FUNCTIONS[step]}({', '.join(own.text for own in (first, *others))})")
        if step == "Neg":
            return _Formula(f"-{first.within(_PRODUCT)}", _PRODUCT)
        if step == "Reciprocal":
            return _Formula(f"1 / {first.within(_POWER)}", _PRODUCT)
        if step == "Sqr":
            return _Formula(f"{first.within(_ATOM)}^2", _POWER)
        if step == "Add" and first.text == "0" and len(others) == 1:  # as a linear predictor starts
            return others[0]
        sign, binding = _OPERATORS[step]
        left = first.within(_ATOM if step == "Pow" else binding)
        right = (own.within(binding if step == "Add" else binding + 1) for own in others)
        return _Formula(sign.join([left, *right]), binding)

    def expression(self, variable: Tensor) -> str:
        """A formula if it has a short one, and otherwise what it is a function of."""
        self._steps = 0
        try:
            text = self._formula(variable).text
        except _NoFormulaError:
            text = ""
        if text and (len(text) <= _LONGEST or _is_random(variable)):
            return text
        return self.function_of(variable)

    def function_of(self, variable: Tensor) -> str:
        parents = [own for own in self._parents(variable) if own in self._named]
        self.mentioned.update(parents)
        return f"f({listing(sorted(own.name for own in parents), 8)})"

    def distribution(self, variable: Tensor) -> str:
        node = variable.owner
        law = getattr(node.op, "_print_name", [type(node.op).__name__])[0]
        try:
            parameters = list(node.op.dist_params(node))
        except AttributeError, ValueError:  # one with no signature takes its generator and size first
            parameters = [own for own in node.inputs if not isinstance(own.type, RandomType)][1:]
        names = _PARAMETERS.get(law, ())
        if not names or len(names) != len(parameters):
            return f"{law}({', '.join(map(self.expression, parameters))})" if parameters else law
        shown = {
            name: self.expression(_rate(own) if name == "rate" else own)
            for name, own in zip(names, parameters, strict=True)
            if name
        }
        finite = {name: text for name, text in shown.items() if text not in ("inf", "-inf")}
        arguments = (text if name in (text, "law") else f"{name} = {text}" for name, text in finite.items())
        return f"{law}({', '.join(arguments)})"


def _rate(scale: Tensor) -> Tensor:
    """PyMC takes a rate, and its graph holds the reciprocal."""
    inner = scale
    while inner.owner and not inner.name and _step(inner) in _UNSEEN:
        inner = inner.owner.inputs[0]
    is_inverted = inner.owner and not inner.name and _step(inner) == "Reciprocal"
    return inner.owner.inputs[0] if is_inverted else 1 / scale


def notation(model: pm.Model, data: Mapping[str, Any], estimands: Collection[str]) -> dict[str, list[str]]:
    """The lines of a model by their role. A Deterministic is shown if it is used, or is an estimand."""
    writer = _Writer(model, data)

    def drawn(variable: Tensor) -> str:
        return f"{variable.name} ~ {writer.distribution(variable)}"

    lines = {
        "Likelihood": list(map(drawn, model.observed_RVs)),
        "Log density adds": [
            f"{term.name}: {writer.expression(_unnamed(term))}" for term in model.potentials
        ],
        "Priors": list(map(drawn, model.free_RVs)),
    }
    derived: list[str] = []
    for variable in reversed(model.deterministics):  # each may mention earlier ones
        if variable in writer.mentioned or variable.name in estimands:
            text = writer.expression(_unnamed(variable))
            if variable not in writer.mentioned and _TOO_MANY in text:  # such as a quadrature's nodes
                text = writer.function_of(_unnamed(variable))
            derived.insert(0, f"{variable.name} = {text}")
    return {role: own for role, own in (lines | {"Derived": derived}).items() if own}


def _unnamed(variable: Tensor) -> Tensor:
    """The same expression, as a variable that is not the model's own."""
    return variable.owner.clone().outputs[variable.index] if variable.owner else variable
