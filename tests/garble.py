"""Copy the package with the prose in its string literals replaced by random characters."""

import ast
import random
import re
import shutil
import string

# A word beside a space, or punctuation that joins the parts of a message. "_" is an f-string field.
_PROSE = re.compile(r"[A-Za-z]{2}[,.:;]? | [A-Za-z]{2}|[_)`][.:] |_\.$")
_CODE_PATTERNS = [
    # C
    r"(?<!`)(?:#(?:define|undef|if|pragma|include|line)|kernel void)",
    r"clspec_\w|;\s*(?:$|\n|[{}])|^\{ |\{\}\n| \? |^\(x\b|^const $|^pipe _$|\.f / ",
    # The Python code in a bug report
    r"(?<!\()\b(?:cl|np)\.\w|\bdef |^return \{|_(?:arg|host|memory)\b|\| COPY",
    # Compiler options
    r"^\s*-[-\w=.]+(?: +(?:-\S+|\S?))*$",
    # HTML
    r"<[a-z]+[ >]|style=",
    # The table of OpenCL's entry points, and a status in the JSON output
    r"RetainContext|^stepped aside$",
]
_CODE = re.compile("|".join(_CODE_PATTERNS))
# The first argument of these methods is text to search for.
_SEARCH_METHODS = {
    *("startswith", "endswith", "removeprefix", "removesuffix", "replace"),
    *("find", "index", "count", "split", "partition", "rpartition"),
}
# The fields of str.format and of the % operator.
_FIELD = re.compile(r"(\{[^{}]*\}|%[\w%])")
_PUNCTUATION = ".,:;()'`"


def copy_garbled_package(package_directory, destination):
    shutil.copytree(package_directory, destination, ignore=shutil.ignore_patterns("__pycache__"))
    for path in sorted(destination.rglob("*.py")):
        source = path.read_text(encoding="utf-8")
        garbler = ProseGarbler(source, seed=path.name)
        tree = garbler.visit(ast.parse(source))
        # bug_report.py inserts code between these comments, which ast.unparse would drop.
        garbled_source = ast.unparse(tree)
        if "\n# BEGIN\n" in source:
            garbled_source = garbled_source.replace("\nSOURCE =", "\n# BEGIN\nSOURCE =")
            garbled_source = garbled_source.replace("\n\ndef ", "\n# END\ndef ", 1)
        path.write_text(garbled_source, encoding="utf-8")


class ProseGarbler(ast.NodeTransformer):
    """Each literal gets its own random text, so no copy of a message still matches it."""

    def __init__(self, source, seed):
        self.source_lines = source.encode().splitlines()
        self.generator = random.Random(seed)

    def visit_Constant(self, node):
        if isinstance(node.value, str):
            self.garble_if_prose(node, [node], node.value)
        return node

    def visit_JoinedStr(self, node):
        literals = [part for part in node.values if isinstance(part, ast.Constant)]
        text = "".join(part.value if part in literals else "_" for part in node.values)
        self.garble_if_prose(node, literals, text)
        for part in node.values:
            if isinstance(part, ast.FormattedValue):
                part.value = self.visit(part.value)
        return node

    def visit_Expr(self, node):
        is_docstring = isinstance(node.value, ast.Constant)
        return node if is_docstring else self.generic_visit(node)

    def visit_Compare(self, node):
        """An operand is not shown to the user. If it quotes a message, it no longer matches."""
        return node

    def visit_Subscript(self, node):
        is_literal_type = ast.unparse(node.value) == "Literal"
        return node if is_literal_type else self.generic_visit(node)

    def visit_ClassDef(self, node):
        is_enum = any(ast.unparse(base).endswith("Enum") for base in node.bases)
        return node if is_enum else self.generic_visit(node)

    def visit_Call(self, node):
        is_regular_expression = ast.unparse(node.func).startswith("re.")
        is_search = getattr(node.func, "attr", "") in _SEARCH_METHODS
        if (is_regular_expression or is_search) and node.args:
            pattern = node.args.pop(0)
            self.generic_visit(node)
            node.args.insert(0, pattern)
            return node
        return self.generic_visit(node)

    def garble_if_prose(self, node, literals, text):
        prefix = self.source_lines[node.lineno - 1][node.col_offset :]
        is_raw = re.match(rb"f?r", prefix)
        if is_raw or _CODE.search(text) or not _PROSE.search(text):
            return
        for literal in literals:
            parts = _FIELD.split(literal.value)
            parts[::2] = ["".join(map(self.garble_character, part)) for part in parts[::2]]
            literal.value = "".join(parts)

    def garble_character(self, character):
        if character in string.ascii_letters:
            return self.generator.choice(string.ascii_lowercase)
        if character in _PUNCTUATION:
            return self.generator.choice("!?^")
        return character
