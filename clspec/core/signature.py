"""A kernel's parameters, so that arguments can be checked: drivers accept any of the right size.

Plain declarations are read from the text. Anything that involves a typedef, a macro, a header or
a condition is put to the driver's own compiler, by `worker/reflection.py`.
"""

import re
from dataclasses import dataclass
from functools import lru_cache

from clspec.core import scan

SCALARS = {
    **{"char": "i1", "short": "i2", "int": "i4", "long": "i8"},
    **{"uchar": "u1", "ushort": "u2", "uint": "u4", "ulong": "u8"},
    **{"half": "f2", "float": "f4", "double": "f8"},
}
_BUILT_IN = re.compile(rf"(?:atomic_)?({'|'.join(SCALARS)})(2|3|4|8|16)?")
_QUALIFIER = r"const|volatile|(?:__)?(?:global|constant|local|read_only|write_only|read_write)"
_PLAIN = re.compile(
    rf"(?P<before>(?:(?:{_QUALIFIER}) )*)"
    r"(?P<type>(?:unsigned )?\w+) (?P<after>(?:(?:const|volatile) )*)"
    r"(?P<pointer>\* (?:(?:const|(?:__)?restrict) )*)?(?P<name>\w+)"
)


@dataclass(frozen=True)
class Type:
    """`scalar` is a numpy type code, or empty for a struct or void. `size` is 0 if unsupported.

    `members` holds the path, offset, size and element type of each field that was asked about.
    `complaint` is what the compiler said if it could not answer for them.
    """

    name: str
    scalar: str = ""
    lanes: int = 1
    size: int = 0
    members: tuple[tuple[str, int, int, "Type"], ...] = ()
    complaint: str = ""


@dataclass(frozen=True)
class Parameter:
    """`space` is "global", "constant", "local" or "private"; for an image, how it is accessed."""

    name: str
    type: Type
    space: str
    const: bool = False

    @property
    def is_image(self) -> bool:
        return self.space in ("read_only", "write_only", "read_write")

    @property
    def writable(self) -> bool:
        return self.space in ("global", "write_only", "read_write") and not self.const

    def __str__(self) -> str:
        if self.space == "private":
            return f"{self.type.name} {self.name}"
        const = "const " * (self.const and self.space != "constant")
        return f"{self.space} {const}{self.type.name} {'*' * (not self.is_image)}{self.name}"


Signature = tuple[str, tuple[Parameter, ...]]


def built_in(name: str) -> Type | None:
    if re.fullmatch(r"void|sampler_t|image(?:[123]d|[12]d_array|1d_buffer)_t", name):
        return Type(name, size=1)
    found = _BUILT_IN.fullmatch(re.sub(r"^unsigned ", "u", name))
    if not found:
        return None
    scalar, lanes = SCALARS[found[1]], int(found[2] or 1)
    return Type(found[0], scalar, lanes, int(scalar[1]) * (4 if lanes == 3 else lanes))


@lru_cache(maxsize=64)
def read(text: str, kernel: str | None) -> Signature | None:
    """The signature as the text states it, or None unless that is beyond doubt."""
    macros, declarations = scan.macros(text), scan.declarations(text)
    unsure = re.search(r"(?m)^[ \t]*#[ \t]*(?:if|include)", scan.without_comments(text))
    if unsure or not declarations or macros.keys() & re.findall(r"\w+", " ".join(declarations)):
        return None
    found = {}
    for declaration in declarations:
        if re.search(r"\b(?:__)?kernel\b", declaration):
            head = re.fullmatch(r"(?:__)?kernel\s+void\s+(\w+)\s*\(([^()]*)\)", declaration)
            if not head:
                return None
            found[head[1]] = head[2]
    name = kernel or next(iter(found), "")
    if name not in found or (not kernel and len(found) > 1):
        return None
    listed = [] if found[name].strip() in ("", "void") else found[name].split(",")
    parameters = tuple(filter(None, map(_parameter, listed)))
    return (name, parameters) if len(parameters) == len(listed) else None


def _parameter(text: str) -> Parameter | None:
    parts = _PLAIN.fullmatch(" ".join(text.replace("*", " * ").split()))
    if not parts or not (kind := built_in(parts["type"])):
        return None
    spaces = re.findall(r"global|constant|local|read_\w+|write_only", parts["before"])
    if kind.name.startswith("image"):
        return Parameter(parts["name"], kind, (spaces or ["read_only"])[0])
    if bool(parts["pointer"]) != bool(spaces):
        return None
    if not spaces:
        return Parameter(parts["name"], kind, "private")
    const = "constant" in spaces or "const" in f"{parts['before']} {parts['after']}".split()
    return Parameter(parts["name"], kind, spaces[0], const)
