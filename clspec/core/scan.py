"""What can be told from source text alone. When in doubt, each answer is the cautious one."""

import re
from functools import lru_cache

_NOISE = re.compile(r"""//[^\n]*|/\*.*?(?:\*/|\Z)|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'""", re.S)
_DIRECTIVE = re.compile(r"(?m)^[ \t]*#.*$")
_ATTRIBUTE = re.compile(r"__attribute__\s*\(\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)\)")
_STATELESS = re.compile(
    r"typedef\b.*"
    r"|(?:struct|union|enum)\b\s*\w*\s*(?:\{\})?"
    r"|[\w\s]*\b(?:(?:__)?constant|sampler_t)\b[^*=]*(?:=.*)?"  # cannot be written
    r"|\w+[\s*][\w\s*]*\((?!\s*\*)[^=]*\)",  # a function, and not a pointer in brackets
    re.S,
)


@lru_cache(maxsize=16)
def without_comments(text: str) -> str:
    """The text with continued lines joined and comments blanked."""
    joined = re.sub(r"\\\r?\n", "", text).replace("\r", "\n")
    return _NOISE.sub(lambda found: " " if found[0].startswith("/") else found[0], joined)


@lru_cache(maxsize=16)
def includes(text: str) -> tuple[tuple[str, ...], bool]:
    """The names of the included files, and whether there can be no others."""
    code = without_comments(text)
    operands = re.findall(r"(?m)^[ \t]*#[ \t]*(?:include(?:_next)?|import)\b[ \t]*(.*)", code)
    names = [re.match(r'"([^"]+)"|<([^>]+)>', operand) for operand in operands]
    certain = all(names) and "__has_include" not in code
    return tuple(name[1] or name[2] for name in names if name), certain


def macros(text: str) -> dict[str, str]:
    """Each macro's name, and the bodies of all its definitions."""
    found: dict[str, str] = {}
    for name, body in re.findall(
        r"(?m)^[ \t]*#[ \t]*define[ \t]+(\w+)(.*)", without_comments(text)
    ):
        found[name] = found.get(name, "") + body
    return found


@lru_cache(maxsize=16)
def declarations(text: str) -> tuple[str, ...] | None:
    """The file-scope declarations, with function bodies dropped; None if braces do not pair."""
    code = _ATTRIBUTE.sub(" ", _DIRECTIVE.sub("", _NOISE.sub("0", without_comments(text))))
    outer, depth = [], 0
    for piece in re.split(r"([{}])", code):
        depth -= piece == "}"
        if depth < 0:
            return None
        outer.append("" if depth else piece)
        depth += piece == "{"
    statements = re.split(r";|(?<=\))\s*\{\}", "".join(outer))
    return None if depth else tuple(filter(None, map(str.strip, statements)))


@lru_cache(maxsize=16)
def may_keep_state(text: str) -> bool:
    """Whether there may be a writable variable that outlives a launch.

    Drivers cannot be asked: PoCL 3.0 has such variables and reports their size as 0.
    """
    found = declarations(text)
    if found is None or not all(map(_STATELESS.fullmatch, found)):
        return True
    # A macro at file scope may stand for a declaration, or hide the name in one.
    outside, defined = " ".join(found), macros(text)
    used = set(re.findall(r"\w+", outside)) & defined.keys()
    while used:
        expansion = defined.pop(used.pop())
        if re.search(r"^\(|[;={]|##", expansion):
            return True
        used |= set(re.findall(r"\w+", expansion)) & defined.keys()
    # Every `static` must be one that was seen at file scope, or be on something read-only.
    mutable = r"\bstatic\b(?![\w\s]{0,80}\b(?:inline|(?:__)?constant)\b)"
    return len(re.findall(mutable, without_comments(text))) > len(re.findall(mutable, outside))


@lru_cache(maxsize=64)
def only_stored_to(text: str, name: str) -> bool:
    """Whether a pointer, apart from being declared, appears only on the left of a plain `=`."""
    code, word = without_comments(text), re.escape(name)
    index = r"\[(?:[^\[\]]|\[[^\[\]]*\])*\]"
    stores = rf"\b{word}\s*{index}\s*=(?!=)|[;{{)]\s*\*\s*{word}\s*=(?!=)"
    declared = rf"global\b[\w\s]*\*[\w\s]*?\b{word}\s*[,)]"
    harmless = len(re.findall(stores, code)) + len(re.findall(declared, code))
    return "##" not in code and len(re.findall(rf"\b{word}\b", code)) == harmless


def body(text: str, function: str) -> str:
    """The text between a function's braces; empty unless it is plainly defined, and just once."""
    code = without_comments(text)
    heads = list(re.finditer(rf"\b{re.escape(function)}\s*\([^;{{}}]*\)\s*(?=\{{)", code))
    if len(heads) == 1:
        depth, rest = 0, code[heads[0].end() :]
        for brace in re.finditer("[{}]", rest):
            depth += 1 if brace[0] == "{" else -1
            if not depth:
                return rest[: brace.end()]
    return ""


def calls_functions(text: str) -> bool:
    """Whether anything is called but macros and the work-item functions."""
    called = re.findall(r"(?<!void )\b(?!get_)([A-Za-z_]\w*)\s*\(", without_comments(text))
    return bool(set(called) - {"for", "while", "if", "return", "sizeof", *macros(text)})
