"""Disassemble what drivers return as CL_PROGRAM_BINARIES, and count its arithmetic."""

import io
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

_ELF_MAGIC = b"\x7fELF"
_UNREADABLE_FORMATS = {
    b"BC\xc0\xde": "LLVM bitcode",
    b"\x03\x02\x23\x07": "SPIR-V",
    _ELF_MAGIC: "an ELF file",
}
# The operations that count as flops. Moves, comparisons and conversions do not.
_X86_FLOP = r"v?(add|sub|mul|div|sqrt|hadd|addsub|f(?:n?m(?:add|sub))+\w*?)([ps])([sdh]) "
_ARM_FLOP = r"f(n?m(?:add|sub|la|ls)|add|sub|n?mul|div|sqrt)p? "
_PTX_FLOP = r"(?:@\S+ )?(add|sub|mul|div|sqrt|rcp|fma|mad)(?:\.\w+)*\.f(?:16|32|64)"
_INCREMENT = r"(?:inc|dec|add|sub)s?(?:\.\w+)? (%?\w+)(?:(?:, %?\w+)??, #?(-?\d\w*))?;?"
_CALL = r"(@\S+ )?(call|blr? )"
_NON_STACK_STORE = r"v?(?:mask)?mov\w* \w+ ptr \[(?!r[sb]p)|(?:@\S+ )?st\.global|st[rp1] .*\[x"
_JUMP = re.compile(r"(?:j\w+|b|b\.\w+|[ct]bn?z|(?:@\S+ )?bra(?:\.uni)?) (?:.*, )?#?([$\w]+);?")


class Instruction(NamedTuple):
    """An instruction or a label. `flops` counts every lane, and a fused multiply-add as two."""

    text: str
    flops: int = 0
    in_loop: bool = False

    @property
    def is_label(self) -> bool:
        return self.text.endswith(":")


class Loop(NamedTuple):
    """An innermost loop. `flops` is divided by its counter's step, which undoes unrolling."""

    flops: float
    has_calls: bool
    has_stores: bool


def find_loops(instructions: Sequence[Instruction], uses_float2: bool = False) -> Iterator[Loop]:
    """Yield the innermost loops. With `uses_float2`, half of each xmm register is unused."""
    label_indices: dict[str, int] = {}
    previous_end = -1
    for index, instruction in enumerate(instructions):
        jump = _JUMP.fullmatch(instruction.text)
        if instruction.is_label:
            label_indices[instruction.text[:-1]] = index
        elif jump and label_indices.get(jump[1], -1) > previous_end:
            body = instructions[label_indices[jump[1]] : index]
            previous_end = index
            texts = [line.text for line in body]
            flops = sum(
                line.flops / 2 if uses_float2 and "ps xmm" in line.text else line.flops
                for line in body
            )
            yield Loop(
                flops / _find_counter_step(texts),
                any(re.match(_CALL, text) for text in texts),
                any(re.match(_NON_STACK_STORE, text) for text in texts),
            )


def _find_counter_step(body: list[str]) -> int:
    """Return the constant that is added to the register which the last comparison reads."""
    compared = None
    for text in reversed(body):
        increment = re.fullmatch(_INCREMENT, text)
        if compared is None and re.match(r"cmp |test |setp\.", text):
            compared = re.findall(r"%?\w+", text)[1:]
        elif increment and (compared is None or increment[1] in compared):
            return abs(int(increment[2] or "1", 0)) or 1
    return 1


def disassemble(
    binary: bytes, kernel: str | None, group_size: str = "0-0-0"
) -> tuple[str, list[Instruction]]:
    """Return the name of `binary`'s format, and `kernel`'s instructions if they are readable.

    PoCL stores a generic library, "0-0-0", and one for each work-group size that it has ever
    launched. `group_size` selects one; only the generic one is the same from run to run.
    """
    if re.search(rb"(?m)^\.target sm_", binary[:4096]):
        return "PTX", _parse_ptx(binary.rstrip(b"\0").decode(errors="replace"), kernel)
    instructions: list[Instruction] = []
    try:
        for image in _extract_elf_images(binary, kernel, group_size):
            architecture, image_instructions = _disassemble_elf(image, kernel)
            instructions += image_instructions
    except Exception:  # pyelftools has no single exception type for a corrupt file.
        instructions = []
    if instructions:
        return f"{architecture} machine code", instructions
    names = (name for magic, name in _UNREADABLE_FORMATS.items() if magic in binary[:64])
    return next(names, "an unknown format"), []


def _extract_elf_images(binary: bytes, kernel: str | None, group_size: str) -> list[bytes]:
    if binary.startswith(b"poclbin"):
        name = re.escape(kernel) if kernel else r"\w+"
        pattern = rf"(?s)/{group_size}(?:-[\w-]+)?/({name})\.so.{{4,8}}?(?=\x7fELF)"
        offsets = {path[1]: path.end() for path in re.finditer(pattern.encode(), binary)}
        return [binary[offset:] for offset in offsets.values()]
    return [binary] if binary.startswith(_ELF_MAGIC) else []


def _disassemble_elf(image: bytes, kernel: str | None) -> tuple[str, list[Instruction]]:
    import capstone
    from elftools.elf.elffile import ELFFile
    from elftools.elf.sections import SymbolTableSection

    elf = ELFFile(io.BytesIO(image))
    if nested_object := elf.get_section_by_name(".ocl.obj"):  # Intel's CPU driver.
        elf = ELFFile(io.BytesIO(nested_object.data()))
    architecture, *capstone_target = {
        "EM_X86_64": ("x86-64", capstone.CS_ARCH_X86, capstone.CS_MODE_64),
        "EM_AARCH64": ("Arm64", capstone.CS_ARCH_ARM64, capstone.CS_MODE_ARM),
    }[elf["e_machine"]]
    disassembler = capstone.Cs(*capstone_target)
    disassembler.skipdata = True
    symbols = elf.get_section_by_name(".symtab") or elf.get_section_by_name(".dynsym")
    assert isinstance(symbols, SymbolTableSection)
    functions = {
        symbol.name: symbol
        for symbol in symbols.iter_symbols()
        if symbol["st_info"]["type"] == "STT_FUNC" and symbol["st_size"]
    }
    names_by_address = {hex(symbol["st_value"]): name for name, symbol in functions.items()}
    sizes = {name: symbol["st_size"] for name, symbol in functions.items()}
    instructions = []
    for name in _select_kernel_functions(sizes, kernel):
        start = functions[name]["st_value"]
        section = elf.get_section(functions[name]["st_shndx"])
        code = section.data()[start - section["sh_addr"] :][: sizes[name]]
        lines = [("", f"{name}:")]
        for address, _, mnemonic, operands in disassembler.disasm_lite(code, start):
            if mnemonic == "call":
                operands = names_by_address.get(operands, operands)
            label = hex(address) if address > 9 else str(address)  # As capstone prints a target.
            lines.append((label, f"{mnemonic} {operands}".strip()))
        instructions += _annotate_lines(lines)
    return architecture, instructions


def _select_kernel_functions(sizes: dict[str, int], kernel: str | None) -> list[str]:
    """Return the kernel's function and its helpers, without other kernels and unused copies."""
    for wrapper in sizes:
        # PoCL calls this wrapper, into which the kernel is inlined unless optimisation is off.
        if match := re.fullmatch(r"(_pocl_kernel_\w+)_workgroup", wrapper):
            helpers = [name for name in sizes if not name.startswith("_pocl_kernel_")]
            if sizes[wrapper] < sizes.get(match[1], 0) / 2:
                helpers.insert(0, match[1])
            return [wrapper, *helpers]
    if kernel not in sizes:
        return [*sizes]
    # Intel inlines every helper unless optimisation is off. Then each kernel has an inner function.
    inner = {name.partition("_kern_imp_")[2]: name for name in sizes if "_kern_imp_" in name}
    excluded = {name for pair in inner.items() if pair[0] != kernel for name in pair} | {kernel}
    return [kernel, *(name for name in sizes if inner and name not in excluded)]


def _parse_ptx(text: str, kernel: str | None) -> list[Instruction]:
    lines = []
    for function in re.split(r"(?m)^(?=(?:\.(?:visible|weak|extern) +)*\.(?:entry|func)\b)", text)[
        1:
    ]:
        entry = re.match(r"[.\w ]*?\.entry +(\w+)", function)
        if entry and kernel and entry[1] != kernel:
            continue
        for raw_line in function.splitlines():
            if line := " ".join(raw_line.partition("//")[0].split()):
                lines.append((line[:-1] if line.endswith(":") else "", line))
    return _annotate_lines(lines)


def _annotate_lines(lines: list[tuple[str, str]]) -> list[Instruction]:
    """Mark the loops in (label, text) `lines`, and give each jump target a short label."""
    label_indices = {label: index for index, (label, _) in enumerate(lines) if label}
    jump_targets = {}
    depth_changes = [0] * (len(lines) + 1)
    for index, (_, text) in enumerate(lines):
        jump = _JUMP.fullmatch(text)
        if jump and jump[1] in label_indices:
            target = jump_targets[index] = label_indices[jump[1]]
            if target <= index:
                depth_changes[target] += 1
                depth_changes[index + 1] -= 1
    unlabelled = {target for target in jump_targets.values() if not lines[target][1].endswith(":")}
    new_labels = {target: f"L{number}" for number, target in enumerate(sorted(unlabelled), 1)}
    instructions = []
    loop_depth = 0
    for index, (_, text) in enumerate(lines):
        loop_depth += depth_changes[index]
        if index in new_labels:
            instructions.append(Instruction(f"{new_labels[index]}:", 0, loop_depth > 0))
        if jump_targets.get(index) in new_labels:
            text = f"{text.rpartition(' ')[0]} {new_labels[jump_targets[index]]}"
        instructions.append(Instruction(text, count_flops(text), loop_depth > 0))
    return instructions


def count_flops(text: str) -> int:
    """Return the number of floating-point operations in one x86, Arm or PTX instruction."""
    if match := re.match(_X86_FLOP, text):
        register_size = 64 if "zmm" in text else 32 if "ymm" in text else 16
        lane_count = register_size // {"h": 2, "s": 4, "d": 8}[match[3]] if match[2] == "p" else 1
        return lane_count * (2 if match[1].startswith("f") else 1)
    if match := re.match(_ARM_FLOP, text):
        vector = re.search(r"\.(\d+)[hsd]", text)
        return (int(vector[1]) if vector else 1) * (2 if re.match("n?m[asl]", match[1]) else 1)
    if match := re.match(_PTX_FLOP, text):
        return 2 if match[1] in ("fma", "mad") else 1
    return 0
