"""Rewrite a program so that one kernel, and all that it calls, records the values it computes."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from importlib.resources import files
from typing import NamedTuple

import numpy as np
import tree_sitter_c
from tree_sitter import Language, Node, Parser

from clspec.core.diagnostics import SourceLocation
from clspec.core.signature import SCALARS, built_in
from clspec.instrument.expansion import LineNotFound

#: As in recorder.cl. A `type` is an index into `TYPES`, and a `lane` counts from 1 in a vector.
ENTRY = np.dtype(
    [(name, "u8") for name in ("hash", "bits", "count")]
    + [(name, "u4") for name in ("site", "barriers", "type", "lane", "met", "_pad")]
)
WATCH = np.dtype([(name, "u8") for name in ("row", "start", "first", "last")])
TYPES = [np.dtype(each) for each in SCALARS.values()]

_PARAMETERS = (
    "ulong clspec_first, ulong clspec_items, ulong clspec_slots, ulong clspec_shift, "
    "ulong clspec_sought, global ulong *clspec_watches, global ulong *clspec_log"
)
_NOTE = "static inline void __attribute__((overloadable)) clspec_note(clspec_state *s, uint site,"

# What a parser of plain C must not see.
_NOT_C = re.compile(
    rb"\b(?:__)?(?:kernel|global|local|constant|private|generic|read_only|write_only|read_write)\b"
    rb"|(?:__attribute__|_Pragma)\s*\((?:[^()]|\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\))*\)"
    rb"|(?m:^#.*)"
)
# After these, a work-item may hold what another one computed.
_BARRIER = re.compile(r"barrier|(?:intel_)?(?:sub|work)_group_\w+|wait_group_events")
_STORE = re.compile(r"(?:write_image|vstore|atom|printf)\w*")
_TWO_RESULTS = "sincos", "fract", "modf", "frexp", "remquo", "lgamma_r"
_INTEGER = r"(?:unsigned|u?(?:char|short|int|long)|size_t|ptrdiff_t)"
_LOOPS = "for_statement", "while_statement", "do_statement"


class Site(NamedTuple):
    """A place where a value is recorded. `what` says which of the line's values it is."""

    place: SourceLocation
    what: str
    atomic: bool
    #: The lines of the loop, if the value is recorded only when that ends.
    loop: tuple[SourceLocation, ...]


def record(
    text: str, places: list[SourceLocation], kernel: str, only: Collection[int], whole_loops: bool
) -> tuple[str, list[Site]]:
    """`text` is preprocessed. The kernel gains `_PARAMETERS`, and needs `recorder` before it.

    If there are any in `only`, the other sites record nothing. With `whole_loops`, a loop that just
    updates variables records them when it ends, which leaves the compiler free to reorder it.
    """
    code = text.encode(errors="replace")
    plain = _NOT_C.sub(lambda found: re.sub(rb"[^\n]", b" ", found[0]), code)
    root = Parser(Language(tree_sitter_c.language())).parse(plain).root_node
    functions = [(_name(n), n) for n in root.children if n.type == "function_definition"]
    used, unused = {kernel}, {name for name, _ in functions} - {kernel}
    while more := unused & {
        _callee(n) for name, f in functions if name in used for n in _within(f)
    }:
        used, unused = used | more, unused - more
    rewriter = _Rewriter(code, places, kernel, used - {kernel}, only, whole_loops)
    program, end = "", 0
    for node in root.children:
        gap, end = code[end : node.start_byte].decode(), node.end_byte
        if node.type == "function_definition" and _name(node) in unused:
            program += "".join(f"\n{pragma}\n" for pragma in re.findall(r"#.*", gap))
        elif broken := next((n for n in _within(node) if n.is_error or n.is_missing), None):
            raise LineNotFound(f"clspec cannot parse `{places[broken.start_point[0]].text[:80]}`")
        else:
            program += gap + rewriter.rewrite(node)
    return f"{program}\n", rewriter.sites


@dataclass
class _Rewriter:
    code: bytes
    places: list[SourceLocation]
    kernel: str
    helpers: set[str]
    only: Collection[int]
    whole_loops: bool
    sites: list[Site] = field(default_factory=list)

    def rewrite(self, node: Node) -> str:
        text, end = "", node.start_byte
        for child in node.children:
            gap, end = self.code[end : child.start_byte].decode(), child.end_byte
            if updates := self._updates(child):  # The gap may hold the loop's pragma.
                loop = self.code[child.start_byte : end].decode()
                text += f"{{{gap}{loop} {''.join(self._after_loop(child, updates))}}}"
            else:
                text += gap + self.rewrite(child)
        text = self._threaded(node, text + self.code[end : node.end_byte].decode())
        return self._noted(node, text) if node.is_named and self._runs(node) else text

    def _threaded(self, node: Node, text: str) -> str:
        """Hand the recorder's state from the kernel to each helper."""
        parent = node.parent or node
        if node.type == "parameter_list" and (name := _name(parent)):
            rest = ")" if re.fullmatch(r"\(\s*(?:void)?\s*\)", text) else f", {text[1:]}"
            if name == self.kernel:
                return f"({_PARAMETERS}{rest}"
            return f"(clspec_state *clspec{rest}" if name in self.helpers else text
        if node.type == "argument_list" and _callee(parent) in self.helpers:
            return f"(clspec{', ' * bool(node.named_children)}{text[1:]}"
        if node == parent.child_by_field_name("body") and _name(parent) == self.kernel:
            return f"{{ CLSPEC_BEGIN {text[1:]}"
        return text

    def _noted(self, node: Node, text: str) -> str:
        """The text, or an equivalent that records its value."""
        parent, what = node.parent or node, ""
        if node.type == "init_declarator" and _field(node, "declarator").type == "identifier":
            name, extra = _name(node), f"clspec_{len(self.sites)}"
            return f"{text}, *{extra} = ({self._note(node, name, name)}, (__typeof__({extra}))0)"
        if node.type == "identifier" and parent.type == "declaration":
            # A lane that is never set must not pass for one that changed.
            kind = built_in(_text(_field(parent, "type")))
            return f"{text} = 0" if kind and kind.scalar else text
        if _BARRIER.fullmatch(_callee(node)):
            text = _then(node, text, "clspec->barriers++")
        elif _callee(node) in _TWO_RESULTS:
            second = f"*{_text(_field(node, 'arguments').named_children[-1])}"
            text = _then(node, text, self._note(node, second.removeprefix("*&"), second))
        if node.type == "assignment_expression":
            what = _target(node)
        elif parent.type == "return_statement":
            what = "the result"
        elif node == parent.child_by_field_name("condition") and parent.type.endswith("statement"):
            what = "the condition"
        elif _makes_integer(node) or self._is_handed_on(node):
            what = _text(node)
        return f"({self._note(node, what, text)})" if what else text

    def _runs(self, node: Node) -> bool:
        """Whether it is worked out as the kernel runs, and not by the compiler."""
        if node.type in ("array_declarator", "sizeof_expression", "enumerator") or not node.parent:
            return False
        if node.type == "declaration":
            start = node.prev_sibling.end_byte if node.prev_sibling else node.start_byte
            head = self.code[start : _field(node, "declarator").end_byte].partition(b"=")[0]
            if re.search(
                rb"\b(?:static|(?:__)?(?:constant|local)|sampler_t|event_t)\b[^*]*$", head
            ):
                return False
        return node.type == "compound_statement" or self._runs(node.parent)

    def _is_handed_on(self, node: Node) -> bool:
        """Whether it computes an element of an initialiser, or an argument that is kept."""
        parent = node.parent or node
        name = _callee(parent.parent or parent) if parent.type == "argument_list" else ""
        kept = self._has_effects(name) or parent.type in ("initializer_list", "initializer_pair")
        return kept and node.type.endswith("_expression")

    def _has_effects(self, name: str) -> bool:
        return name in self.helpers or bool(_BARRIER.fullmatch(name) or _STORE.fullmatch(name))

    def _updates(self, loop: Node) -> list[Node]:
        """A whole loop's assignments to outer variables, if those are all that comes out of it."""
        if not (self.whole_loops and loop.type in _LOOPS):
            return []
        inside = list(_within(loop))
        own = {_name(n) for d in inside if d.type == "declaration" for n in d.named_children}
        updates = [n for n in inside if n.type in ("assignment_expression", "update_expression")]
        targets = {each: _target(each) for each in updates}
        if (
            any(each.type in ("return_statement", "goto_statement") for each in inside)
            or any(self._has_effects(name) or name in _TWO_RESULTS for name in map(_callee, inside))
            or not all(re.fullmatch(r"[\w.]+", each) for each in targets.values())
        ):
            return []
        return [each for each in updates if targets[each].partition(".")[0] not in own]

    def _after_loop(self, loop: Node, updates: list[Node]) -> Iterator[str]:
        """A variable's value is put down to its update, unless the loop uses it elsewhere too."""
        lines = tuple(self.places[loop.start_point[0] : loop.end_point[0] + 1])
        for name, update in {_target(each): each for each in updates}.items():
            uses = [sum(_text(n) == name for n in _within(each)) for each in (loop, update)]
            at = update if uses[0] == uses[1] else loop
            yield self._note(at, f"{name} after the loop", name, lines) + ";"

    def _note(self, node: Node, what: str, text: str, loop: tuple[SourceLocation, ...] = ()) -> str:
        place, number = self.places[node.start_point[0]], len(self.sites)
        written = "".join(what.split()) in "".join(place.text.split())  # And not by a macro.
        what = (
            what if loop or what.startswith("the ") or (written and len(what) < 60) else "a value"
        )
        atomic = any(_callee(each).startswith("atom") for each in _within(node))
        self.sites.append(Site(place, " ".join(what.split()), atomic, loop))
        return f"CLSPEC({number}, ({text}))" if number in (self.only or [number]) else f"({text})"


def recorder(extensions: Collection[str]) -> str:
    """recorder.cl, with a function for each type that the device has."""
    text = (files("clspec.instrument") / "recorder.cl").read_text() + f"{_NOTE} void *other) {{}}\n"
    choices = ""
    for code, (name, dtype) in enumerate(zip(SCALARS, TYPES, strict=True)):
        if extension := {"half": "cl_khr_fp16", "double": "cl_khr_fp64"}.get(name):
            if extension not in extensions:
                continue
            text += f"#pragma OPENCL EXTENSION {extension} : enable\n"
        unsigned = next(n for n, each in SCALARS.items() if each == f"u{dtype.itemsize}")
        for lanes in (1, 2, 3, 4, 8, 16):
            kind, body = f"{name}{lanes}" if lanes > 1 else name, ""
            for lane in range(lanes):
                bits = f"as_{unsigned}(v{f'.s{lane:x}' * (lanes > 1)})"
                if dtype.kind == "f":  # All NaNs are alike, and an option may fold `v != v`.
                    infinity, nan = np.array([np.inf, np.nan], dtype).view(SCALARS[unsigned])
                    sign = 1 << (8 * dtype.itemsize - 1)
                    bits = f"({bits} & {sign - 1}ul) > {infinity}ul ? {nan}ul : {bits}"
                body += f"clspec_put(s, site, {code}, {lane + (lanes > 1)}, {bits});"
            text += f"{_NOTE} {kind} v) {{ {body} }}\n"
            choices += f"CLSPEC_IS({kind}) || "
    return f"{text}#define CLSPEC_TYPES {choices}\n"


def _then(call: Node, text: str, action: str) -> str:
    """The call, with an action after it."""
    if call.parent and call.parent.type == "expression_statement":
        return f"({text}, {action})"
    return f"({{ __typeof__({text}) clspec_got = {text}; {action}; clspec_got; }})"


def _makes_integer(node: Node) -> bool:
    """An index or a pointer that an option changes comes from one of these."""
    found = (
        (node.type == "cast_expression" and re.fullmatch(_INTEGER, _text(_field(node, "type"))))
        or re.fullmatch(rf"convert_{_INTEGER}\w*|\({_INTEGER}\)|is[a-z]+|signbit", _callee(node))
        or _field(node, "operator").type in ("<", ">", "<=", ">=", "==", "!=")
    )
    return bool(found) and any(each.type == "identifier" for each in _within(node))


def _within(node: Node) -> Iterator[Node]:
    pending = [node]
    while pending:
        yield (node := pending.pop())
        pending += reversed(node.children)


def _name(node: Node) -> str:
    """What a definition or a declarator declares."""
    while inner := node.child_by_field_name("declarator"):
        node = inner
    return _text(node) if node.type == "identifier" else ""


def _target(update: Node) -> str:
    return _text(update.named_children[0])


def _callee(node: Node) -> str:
    return _text(_field(node, "function")) if node.type == "call_expression" else ""


def _field(node: Node, name: str) -> Node:
    return node.child_by_field_name(name) or node


def _text(node: Node) -> str:
    return (node.text or b"").decode()
