"""Parse inputs that are written as text, for both the command and the `%%clspec` cell."""

import ast
import math
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from clspec.arguments.base import Local, Same
from clspec.arguments.buffer import Out
from clspec.arguments.image import Image, Sampler
from clspec.arguments.sweep import Sweep
from clspec.numeric.arrays import Array

_C_NUMBER = r"(?i)(?<![\w.])((?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)(?:f|ul?|l)\b(?!\.)"
_HEX_FLOAT = r"(?i)\b(0x[\da-f.]+p[-+]?\d+)f?\b"
_QUOTED_TEXT_OR_CHARACTER = r"""(?s)'[^']*'|"[^"]*"|\\.|."""
_ALLOWED_NODES = (
    *(ast.Constant, ast.Name, ast.Load, ast.Subscript, ast.Slice, ast.List, ast.Tuple, ast.keyword),
    *(
        ast.UnaryOp,
        ast.USub,
        ast.UAdd,
        ast.BinOp,
        ast.Add,
        ast.Sub,
        ast.Mult,
        ast.Div,
        ast.FloorDiv,
    ),
)


def _create_out(*args: Any, **kwargs: Any) -> Out:
    """Out(4, 6) means Out((4, 6)), which is unambiguous because no dtype is a number."""
    shape = tuple(int(value) for value in args if isinstance(value, int | np.integer))
    if len(shape) > 1:
        args = shape, *args[len(shape) :]
    return Out(*args, **kwargs)


_FUNCTIONS: dict[str, object] = {"Out": _create_out, "len": len}
_FUNCTIONS |= {kind.__name__: kind for kind in (Local, Sweep, Image, Sampler, Same, range)}
_FUNCTIONS |= {
    name: scalar
    for name, scalar in np.sctypeDict.items()
    if re.fullmatch(r"(u?int|float)(8|16|32|64)", name)
}
_CONSTANTS = {"nan": math.nan, "inf": math.inf, "NAN": math.nan, "INFINITY": math.inf}


def split_words(text: str, separators: str = " \t") -> list[str]:
    """Split `text` as a shell would, except that text in brackets stays unchanged."""
    words: list[list[str]] = [[]]
    depth = 0
    for token in re.findall(_QUOTED_TEXT_OR_CHARACTER, text):
        depth += (token in "[(") - (token in "])")
        if token in "'\"":
            raise ValueError(f"A quote is not closed in `{text:.80}`. Add the closing one.")
        if depth <= 0 and token in separators:
            words.append([])
            continue
        if depth <= 0 and len(token) > 1:
            token = token[1:] if token[0] == "\\" else token[1:-1]
        words[-1].append(token)
    return ["".join(tokens) for tokens in words if tokens]  # '' is an empty word.


def split_inputs(word: str) -> list[str]:
    """Commas separate inputs, as spaces do."""
    if word.endswith(".npy") and ("," not in word or os.path.isfile(word)):  # noqa: PTH113
        return [word]
    return [*filter(None, map(str.strip, split_words(word, ",")))]


def evaluate_input(text: str, variables: Mapping[str, object]) -> Any:
    """Load a .npy file, or evaluate an expression of `variables` and `_FUNCTIONS`."""
    text = text.strip()
    if text.endswith(".npy"):
        return _load_array(text)
    python = re.sub(_HEX_FLOAT, lambda number: repr(float.fromhex(number[1])), text)
    try:
        tree = ast.parse(re.sub(_C_NUMBER, r"\1", python), mode="eval")
        namespace = {**_CONSTANTS, **variables, **_FUNCTIONS, "_load_array": _load_array}
        return eval(
            ast.unparse(_InputValidator().visit(tree.body)), {"__builtins__": {}}, namespace
        )
    except NameError as error:
        hint = "Run the cell that defines it" if variables else "Pass it as a .npy file"
        problem = f"{error.name} is not defined. {hint}"
    except (SyntaxError, RecursionError, MemoryError):
        problem = (
            "it is not a number, a list, range(n), Out(shape), Local(count), Sweep(shape, low, "
            f"high){', a variable' if variables else ''} or a .npy file. Write one of those"
        )
    except (ArithmeticError, AttributeError, LookupError, TypeError) as error:
        problem = f"{str(error).replace('.__init__', '')}. Fix that"
    raise ValueError(f"Cannot read the input `{text:.80}`: {problem}.")


class _InputValidator(ast.NodeTransformer):
    """Rejects any syntax that could run other code, and turns file names into loads."""

    def visit(self, node: ast.AST) -> Any:
        match node:
            case ast.Attribute(attr="npy"):
                return self.visit(ast.Constant(ast.unparse(node)))
            case ast.Constant(str(text)) if text.endswith(".npy"):
                return ast.Call(ast.Name("_load_array", ast.Load()), [node], [])
            case ast.Attribute(ast.Name("clspec" | "np"), name) if name in _FUNCTIONS | _CONSTANTS:
                return ast.Name(name, ast.Load())
            case ast.Call(ast.Name("Same") as function, [ast.Name(parameter)]):
                return ast.Call(function, [ast.Constant(parameter)], [])
        node = self.generic_visit(node)
        match node:
            case ast.Call(ast.Name(name) | ast.Attribute(attr="astype" as name)):
                is_allowed = name in _FUNCTIONS or name == "astype"
            case ast.Attribute(attr=name):
                is_allowed = not name.startswith("_")
            case _:
                is_allowed = isinstance(node, _ALLOWED_NODES)
        if not is_allowed:
            raise SyntaxError
        return node


def _load_array(name: str) -> Array:
    try:
        return np.asarray(np.load(Path(name).expanduser(), mmap_mode="r"))
    except OSError as error:
        raise ValueError(f"Cannot open {name} ({error.strerror}). Check its path.") from None
    except (ValueError, EOFError) as error:
        raise ValueError(f"{name} is not a complete array ({error}). Use numpy.save.") from None
