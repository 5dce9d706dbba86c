"""Fingerprints of data, and of code with all that it closes over.

Equal fingerprints vouch for stored rows. Unequal ones only mean that the rows must be checked, so where a
value cannot be read, its fingerprint errs towards differing.
"""

import dis
import hashlib
import importlib.util
import logging
import sys
import uuid
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property, partial
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from pytensor.compile import SharedVariable
from pytensor.graph import Constant, Variable

from misspec.inference.arguments import is_library
from misspec.inference.cache import Cache

_MOST_OBJECTS = 100_000
_LOOK_UPS = {"getattr", "globals", "vars", "eval"}
_LAYOUT = ("NOP", "RESUME", "EXTENDED_ARG")
_SILENT = (Cache, logging.Logger, np.random.RandomState, np.random.Generator, pm.Model)


def _number(value: Any) -> bytes:
    """The same for 1 and 1.0, and blind to the last bits, which differ between machines."""
    is_whole = isinstance(value, int | np.integer | np.bool_) or float(value).is_integer()
    return b"%d" % int(value) if is_whole else b"%.9g" % value


def _array(array: np.ndarray) -> bytes:
    with np.errstate(over="ignore"):
        return repr(array.shape).encode() + array.astype(np.float32).tobytes()


def _is_installed(module_name: str | None) -> bool:
    path = getattr(sys.modules.get(module_name or ""), "__file__", None)
    if path is None:
        return (module_name or "").partition(".")[0] in sys.stdlib_module_names
    return is_library(path)


def _versioned(module_name: str | None, name: str) -> list[str]:
    """A library's function or class, whose code is taken on trust. The run itself records our version."""
    package = (module_name or "").partition(".")[0]
    version = "" if package == "misspec" else str(getattr(sys.modules.get(package), "__version__", ""))
    return [package, name, version]


def _instructions(code: CodeType) -> Iterator[Any]:
    """What the code does, without its docstring, comments and layout."""
    yield code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    for step in dis.get_instructions(code):
        if step.opname not in _LAYOUT:
            yield "LOAD_CONST" if step.opname == "LOAD_SMALL_INT" else step.opname  # 1 is the same as 1.0
            yield code.co_consts[step.arg or 0] if step.opcode in dis.hasconst else step.argval


def _names_in(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(_names_in(c) for c in code.co_consts if isinstance(c, CodeType)))


def _own_imports(code: CodeType) -> dict[str, ModuleType]:
    """The user's modules that a function imports for itself, which may not have been loaded yet."""
    found: dict[str, ModuleType] = {}
    for step in dis.get_instructions(code):
        if isinstance(step.argval, CodeType):
            found |= _own_imports(step.argval)
        elif step.opname == "IMPORT_NAME":
            with suppress(Exception):  # the function will meet the same error, if it gets that far
                package = importlib.util.find_spec(step.argval.partition(".")[0])
                if package and not is_library(package.origin or ""):
                    found[step.argval] = importlib.import_module(step.argval)
    return found


def _reached(
    namespace: Mapping[str, Any], names: set[str], seen: frozenset[str] = frozenset()
) -> dict[str, Any]:
    """The values that some names may refer to, looking inside the user's own modules."""
    found = {name: namespace[name] for name in names if name in namespace}
    if names & _LOOK_UPS:  # a name that is made up as the code runs could be any function's
        found |= {name: value for name, value in namespace.items() if isinstance(value, FunctionType)}
    for name, value in found.items():
        if isinstance(value, ModuleType) and not _is_installed(value.__name__) and value.__name__ not in seen:
            found[name] = _reached(vars(value), names, seen | {value.__name__})
    return found


def _function_parts(function: FunctionType) -> list[Any]:
    code = function.__code__
    cells = {}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        try:
            cells[name] = cell.cell_contents
        except ValueError:  # a variable that is not yet set
            continue
    if is_library(code.co_filename):
        return [_versioned(function.__module__, function.__qualname__), cells]
    names = _names_in(code)
    reached = _reached(_own_imports(code) | function.__globals__ | cells, names | set(cells))
    return [code, function.__defaults__, function.__kwdefaults__, reached, vars(function)]


def _state(value: Any) -> dict[str, Any]:
    """An object's attributes, but for those that it has worked out and kept."""
    slots = [name for base in type(value).__mro__ for name in np.ravel(getattr(base, "__slots__", ()))]
    state = {name: getattr(value, name, None) for name in slots if not name.startswith("__")}
    state |= getattr(value, "__dict__", {})
    return {n: v for n, v in state.items() if not isinstance(getattr(type(value), n, None), cached_property)}


def _parts(value: Any) -> list[Any]:
    """What a value is made of."""
    match value:
        case Mapping():
            return [[key, value[key]] for key in sorted(value, key=str)]
        case list() | tuple():
            return list(value)
        case set() | frozenset():
            return sorted(value, key=str)
        case pd.DataFrame():
            return [dict(value.items())]
        case pd.Series():
            return [value.index.to_numpy(), value.to_numpy()]
        case np.ndarray():
            return [value.shape, "\0".join(map(str, value.ravel())) if value.size > 1000 else value.tolist()]
        case partial():
            return [value.func, value.args, value.keywords]
        case MethodType():
            return [value.__func__, value.__self__]
        case FunctionType():
            return _function_parts(value)
        case CodeType():
            return list(_instructions(value))
        case ModuleType():
            return _versioned(value.__name__, value.__name__)
        case BuiltinFunctionType() | np.ufunc():
            return [value.__name__]
        case property():
            return [value.fget]
        case staticmethod() | classmethod():
            return [value.__func__]
        case type() if _is_installed(value.__module__):
            return _versioned(value.__module__, value.__qualname__)
        case type():
            is_own = {n: v for n, v in vars(value).items() if callable(v) or not n.startswith(("__", "_abc"))}
            return [value.__bases__, is_own]
        case SharedVariable():
            return [value.get_value(borrow=True)]
        case Constant():
            return [value.data]
        case Variable():
            return [str(value.owner.op), value.owner.inputs] if value.owner else [value.name]
    if state := _state(value):
        return [type(value), state]
    return [type(value), "" if " at 0x" in repr(value) else repr(value)]


def _pieces(value: Any) -> Iterator[bytes]:
    pending = [value]
    seen: dict[int, tuple[int, Any]] = {}  # it holds each value, so that no id is used twice
    while pending:
        value = pending.pop()
        if isinstance(value, bytes | str | None):
            yield value if isinstance(value, bytes) else repr(value).encode()
        elif isinstance(value, int | float | np.integer | np.floating | np.bool_):
            yield _number(value)
        elif isinstance(value, np.ndarray) and value.dtype.kind in "fiub":
            yield _array(np.ma.filled(value, 0)) + np.ma.getmask(value).tobytes()
        elif isinstance(value, _SILENT):
            yield type(value).__name__.encode()
        elif id(value) in seen and not isinstance(value, tuple):
            yield b"again %d" % seen[id(value)][0]
        elif len(seen) > _MOST_OBJECTS:
            yield uuid.uuid4().bytes
            return
        else:
            if not isinstance(value, tuple):
                seen[id(value)] = len(seen), value
            parts = _parts(value)
            yield b"(%d" % len(parts)
            pending += parts


def fingerprint(*values: Any) -> str:
    hashed = hashlib.sha256()
    for piece in _pieces(values):
        hashed.update(piece + b";")
    return hashed.hexdigest()[:16]


def fingerprint_of_data(data: Any, truths: Any) -> int:
    return int(fingerprint(data, truths), 16) >> 1
