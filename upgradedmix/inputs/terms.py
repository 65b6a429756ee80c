"""Evaluates the terms of patsy formulas one at a time, without coding them as a design matrix."""

import ast
from collections.abc import Container, Mapping
from typing import Any

import numpy as np
import pandas as pd
import patsy
from patsy import EvalEnvironment, EvalFactor, ModelDesc, Term
from patsy.parse_formula import parse_formula

from upgradedmix.inputs.columns import as_numbers, as_typed

_INVERSES = {
    "log": "np.exp({})",
    "log1p": "np.expm1({})",
    "log2": "np.exp2({})",
    "log10": "np.power(10.0, {})",
    "exp": "np.log({})",
    "expm1": "np.log1p({})",
    "sqrt": "np.square({})",
    "cbrt": "np.power({}, 3)",
    "arcsinh": "np.sinh({})",
    "logit": "1 / (1 + np.exp(-({})))",
    "I": "{}",
    "C": "{}",
}
# By operator: the inverse when the variable is on the left, and when it is on the right.
_OPERATOR_INVERSES = {
    ast.Add: ("({value}) - ({other})", "({value}) - ({other})"),
    ast.Sub: ("({value}) + ({other})", "({other}) - ({value})"),
    ast.Mult: ("({value}) / ({other})", "({value}) / ({other})"),
    ast.Div: ("({value}) * ({other})", "({other}) / ({value})"),
}


def caller_environment(depth: int) -> EvalEnvironment:
    """Return the names that the caller ``depth`` frames up can see, and NumPy as ``np``."""
    return EvalEnvironment.capture(depth + 1).with_outer_namespace({"np": np})


def parse(formula: str) -> tuple[list[Term], list[Term]]:
    """Return the terms on each side in the order typed, without the intercept."""
    if not isinstance(formula, str):
        raise TypeError(f"formula must be a string such as 'reported ~ measured'; got {formula!r}.")
    try:
        description = ModelDesc.from_formula(formula)
    except patsy.PatsyError as error:
        raise ValueError(f"The formula {formula!r} cannot be read: {error.message}.") from None
    *before, after = parse_formula(formula).args
    for side in before:
        _refuse_arithmetic(side, formula, "ZERO")
    # An intercept is usual after a tilde, where 0 would ask for a kernel without one.
    _refuse_arithmetic(after, formula, "ONE" if before else "ZERO")
    sides = description.lhs_termlist, description.rhs_termlist
    left, right = ([term for term in side if term.factors] for side in sides)
    return left, right


def _refuse_arithmetic(node: Any, formula: str, harmless: str) -> None:
    """Refuse ``z ** 2``, ``z * z``, ``z - a`` and ``z + 1``, which would be read as ``z``."""
    if node.type == "-" or (node.type in ("ZERO", "ONE") and node.type != harmless):
        raise ValueError(
            f"In the formula {formula!r}, {formula[node.token.origin.start]} would be ignored. "
            "Wrap arithmetic in I(), as in I(z - 1). To fix an intercept, give the kernel "
            "intercept=."
        )
    codes = [each.token.extra for each in node.args if each.type == "PYTHON_EXPR"]
    if node.type == "**" or (node.type in ("*", ":", "/") and len(set(codes)) < len(codes)):
        raise ValueError(
            f"In the formula {formula!r}, {node.type} is not arithmetic. Wrap arithmetic in I(), "
            "as in I(z ** 2)."
        )
    for each in node.args:
        _refuse_arithmetic(each, formula, harmless)


def _tree(code: str) -> ast.Expression:
    try:
        return ast.parse(code.strip(), mode="eval")
    except SyntaxError:
        raise ValueError(
            f"The term {code!r} cannot be read as Python. Quote a name with spaces as Q('a b')."
        ) from None


def _variable(node: ast.AST) -> str | None:
    if isinstance(node, ast.Name):
        return node.id
    is_quoted = isinstance(node, ast.Call) and getattr(node.func, "id", None) == "Q"
    return getattr(node.args[0], "value", None) if is_quoted and node.args else None  # type: ignore[attr-defined]


def names_in(code: str | ast.AST) -> list[str]:
    """Return the variables that ``code`` mentions, those quoted with ``Q`` included."""
    tree = _tree(code) if isinstance(code, str) else code
    called = {id(node.func) for node in ast.walk(tree) if isinstance(node, ast.Call)}
    found = (_variable(node) for node in ast.walk(tree) if id(node) not in called)
    return list(dict.fromkeys(name for name in found if name is not None))


def compares_with_text(code: str) -> bool:
    return any(
        isinstance(node, ast.Constant)
        and isinstance(node.value, str)
        and node.value not in names_in(code)
        for node in ast.walk(ast.parse(code.strip()))
    )


def as_operand(title: str, column: pd.Series, codes: list[str]) -> pd.Series:
    """Return a full ``column`` of labels in a type that suits the terms ``codes``."""
    # Booleans with blanks are read as objects, of which ~ gives -1 and -2.
    column = column.infer_objects()
    if all(map(plain_variable, codes)) or column.dtype == "category":
        return column
    if column.dtype.kind in "iu":
        return column.astype(np.int64)
    nodes = (node for code in codes for node in ast.walk(_tree(code)))
    has_number = any(type(getattr(node, "value", None)) in (int, float) for node in nodes)
    if not has_number or column.dtype.kind not in "fOU" or any(map(compares_with_text, codes)):
        return column
    is_numeric = pd.to_numeric(column, errors="coerce").notna().all()
    return pd.Series(as_numbers(title, column), column.index) if is_numeric else column


def plain_variable(code: str) -> str | None:
    """Return the variable that ``code`` is, if it transforms nothing."""
    return _variable(_tree(code).body)


def inverse(code: str, variable: str, value: str) -> str | None:
    """Return an expression for ``variable`` if ``code`` equals ``value``; None if unknown."""
    node = _tree(code).body
    while _variable(node) != variable:
        if isinstance(node, ast.Call) and len(node.args) == 1:
            template = _INVERSES.get(
                getattr(node.func, "attr", None) or getattr(node.func, "id", "")
            )
            if template is None:
                return None
            node, value = node.args[0], template.format(value)
        elif isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
            node, value = node.operand, f"-({value})"
        elif isinstance(node, ast.BinOp) and type(node.op) in _OPERATOR_INVERSES:
            on_right = variable in names_in(node.right)
            inner, other = (node.right, node.left) if on_right else (node.left, node.right)
            if set(names_in(other)) - {"np"}:
                return None
            value = _OPERATOR_INVERSES[type(node.op)][on_right].format(
                value=value, other=ast.unparse(other)
            )
            node = inner
        else:
            return None
    return value


class _Counting(ast.NodeTransformer):
    """Makes a sum of booleans count them, where NumPy would take it for "or"."""

    def __init__(self) -> None:
        self._logical: list[ast.AST] = []
        """Under ~, & or | a sum of booleans can only be meant as "or"."""

    def _visit_operands(self, node: ast.AST, is_logical: bool) -> None:
        if is_logical or (node in self._logical and isinstance(getattr(node, "op", None), ast.Add)):
            self._logical += ast.iter_child_nodes(node)
        self.generic_visit(node)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.UnaryOp:
        self._visit_operands(node, isinstance(node.op, ast.Invert))
        return node

    def visit_BinOp(self, node: ast.BinOp) -> ast.BinOp:
        self._visit_operands(node, isinstance(node.op, ast.BitAnd | ast.BitOr | ast.BitXor))
        if isinstance(node.op, ast.Add | ast.Sub) and node not in self._logical:
            name = ast.Name(_counted.__name__)
            node.left, node.right = (ast.Call(name, [side], []) for side in (node.left, node.right))
        return node


def _counted(values: Any) -> Any:
    return values.astype(int) if getattr(values, "dtype", np.dtype(int)).kind == "b" else values


class Factor:
    """One Python expression of a formula."""

    def __init__(self, code: str, namespace: Mapping[str, Any], data: Container[str] = ()) -> None:
        """``data`` holds the names that will come from the data, and not from ``namespace``."""
        self.code = code
        names = {node.id for node in ast.walk(_tree(code)) if isinstance(node, ast.Name)}
        names.update(names_in(code))
        found = {name: namespace[name] for name in names if name in namespace and name not in data}
        self.namespace = {
            name: as_typed(value) if isinstance(value, np.floating) else value
            for name, value in found.items()
        }
        """Only what the code mentions, so that no caller's frame is kept alive."""
        environment = EvalEnvironment([self.namespace, {_counted.__name__: _counted}])
        self._counting = ast.unparse(_Counting().visit(_tree(code)))
        self._state: dict[str, Any] = {}
        self.passes = EvalFactor(self._counting).memorize_passes_needed(self._state, environment)
        """How often a stateful transform such as ``center`` must first see the data."""

    def __reduce__(self) -> tuple[Any, ...]:
        # patsy's own objects refuse to be pickled, and a parallel bootstrap needs that.
        return Factor, (self.code, self.namespace)

    def __call__(self, data: Mapping[str, Any]) -> Any:
        factor = EvalFactor(self._counting)
        try:
            with np.errstate(all="ignore"):
                for which in range(self.passes):
                    factor.memorize_chunk(self._state, which, data)
                    factor.memorize_finish(self._state, which)
                value = factor.eval(self._state, data)
        except patsy.PatsyError as error:
            raise ValueError(
                f"The term {self.code!r} cannot be evaluated. {error.message}"
            ) from error
        # C() boxes its argument.
        return value.data if type(value).__name__ == "_CategoricalBox" else value
