"""Write a comparison as a directory that can be reproduced without clspec."""

import io
import json
import os
import pprint
import re
import sys
import textwrap
import zipfile
from itertools import count
from pathlib import Path

import numpy as np

from clspec.analysis.checks import find_problems
from clspec.analysis.grid import Problem, ResultGrid
from clspec.arguments.base import Argument, Local, Same, Value
from clspec.arguments.buffer import Buffer, MemoryObject
from clspec.arguments.image import BoundImage, Sampler
from clspec.arguments.launch import Launch
from clspec.core.build import make_portable_directory
from clspec.core.options import INCLUDE_FLAGS, get_flag_values, split_flags
from clspec.display.table import Table
from clspec.drivers.device import Device
from clspec.numeric.arrays import Array, split_fields
from clspec.runtime.result import Result

FORMAT_VERSION = 1
_README = """\
# OpenCL results

{summary}
{options}
{drivers}
## Reproducing it

With the driver installed, and `pip install pyopencl`:

    python reproduce.py

The script prints the elements that differ, and exits with 1 if a problem shows. It saves no files.
The code is in `source/`, and the inputs are in `inputs/`.

## Details

{details}"""


def write_bug_report(directory: Path, grid: ResultGrid, table: Table) -> Path:
    if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
        raise FileExistsError(f"{directory} is in use. Pass a new or empty directory.")
    for name, content in _BugReport(grid, table).files.items():
        path = directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("xb") as file:
            file.write(content)
    return directory


class _Identifier(str):
    """A string that `pprint` writes without quotes."""

    __repr__ = str.__str__


class _BugReport:
    """`files` maps each relative path to its content."""

    def __init__(self, grid: ResultGrid, table: Table) -> None:
        self.grid = grid
        self.results = grid.cells | grid.samples
        self.files: dict[str, bytes] = {}
        #: The name of each distinct launch function, by its body.
        self.launch_names: dict[str, str] = {}
        self.input_paths: dict[str, dict[object, str]] = {}
        source_path = self._add_sources()
        variants = [*map(self._describe_variant, grid.variants)]
        record = {"format": FORMAT_VERSION, "source": source_path, "cases": variants}
        self.files["experiment.json"] = json.dumps(record, indent=1).encode()

        # With no problem, the script checks that the variants still agree.
        problems = find_problems(grid) or [
            Problem("changed", *key, "nothing wrong", grid.get_first_key(key))
            for key, result in grid.cells.items()
            if key[1] in (grid.variants[1:] or grid.variants)
            and result.ok
            and grid.results[grid.get_first_key(key)].ok
        ]
        devices = {name: result.device for (name, _), result in self.results.items()}
        constants = {
            "SOURCE": source_path,
            "DRIVERS": {
                problem.device: _describe_driver(devices[problem.device]) for problem in problems
            },
            "CASES": [*map(self._describe_case, count(1), problems)],
        }
        code = ""
        for body, name in self.launch_names.items():
            code += f"\ndef {name}(context, queue, program):\n{textwrap.indent(body, '    ')}\n\n"
        for name, value in constants.items():
            code += f"\n{name} = {pprint.pformat(value, width=92, sort_dicts=False)}"
        template = Path(__file__).with_name("reproduce.py").read_text(encoding="utf-8")
        script = re.sub(r"(?s)# BEGIN.*# END", lambda _: code, template)
        self.files["reproduce.py"] = script.encode(errors="backslashreplace")

        drivers = [(device, *device.info.identity) for device in devices.values()]
        options = [(variant["variant"], variant["options"]) for variant in variants]
        self.files["README.md"] = _README.format(
            summary=table.markdown(),
            options=Table(("variant", "exact options"), options).markdown(),
            drivers=Table(("name", "device", "platform", "driver version"), drivers).markdown(),
            details=table.markdown(details=True).removeprefix(table.markdown()).lstrip(),
        ).encode()

    def _add_sources(self) -> str:
        """Add the source and its headers, nested so that no "../" leaves the report."""
        experiments = [result.experiment for result in self.results.values()]
        if experiments[0].host_code:
            raise ValueError(
                "Host code is its own reproducer. Send it with this table; the variable "
                "PYOPENCL_BUILD_OPTIONS adds a variant's options to it."
            )
        source = experiments[0].sources[0]
        headers = [
            header for experiment in experiments for header in reversed(experiment.build.headers)
        ]
        depth = max((Path(header.name).parts.count("..") for header in headers), default=0)
        parents = source.directory.parts[1:]
        directory = Path("source", *(("parent",) * depth + parents)[len(parents) :])
        for header in headers:
            self.files[os.path.normpath(directory / header.name)] = header.content
        path = str(directory / source.name)
        self.files[path] = source.text.encode()
        return path

    def _describe_variant(self, variant: str) -> dict[str, object]:
        """If one driver could not build the variant, the launch is taken from another."""
        results = [self.results[device, variant] for device in self.grid.devices]
        launches = [result.launch for result in results if result.launch]
        return {
            "variant": variant,
            "options": results[0].options,
            "added_options": " ".join(_relocate_include_flags(results[0].options).values()),
            "launch": self._export_launch(launches[0])[1] if launches else None,
        }

    def _describe_case(self, number: int, problem: Problem) -> dict[str, object]:
        result = self.results[problem.key]
        reference = self.results[problem.reference or problem.key]
        baseline: object = self._describe_run(reference)
        expected = self.grid.expected if problem.kind == "wrong" else reference.arrays
        tolerance = self.grid.variant_tolerance
        if problem.kind in ("wrong", "disagrees"):
            tolerance = self.grid.driver_tolerance
            content = io.BytesIO()
            with zipfile.ZipFile(content, "w") as archive:  # np.savez reserves some names.
                for name, array in expected.items():
                    archive.writestr(f"{name}.npy", _encode_array(array))
            baseline = path = f"expected/{number}.npz"
            self.files[path] = content.getvalue()
        outputs = split_fields(result.arrays)
        bounds = {}
        for name, array in split_fields(expected).items():
            if tolerance and name in outputs:
                dtype = outputs[name].dtype
                rtol, atol = tolerance.compute_bounds(
                    array, dtype, name in result.quantised_outputs
                )
                if tolerance.max_ulps and dtype.kind == "f":
                    rtol += tolerance.max_ulps * float(np.finfo(dtype).eps)
                if rtol or atol:
                    bounds[name] = rtol, atol
        # The script has no guards and no fill pattern, and does not compare printed text.
        needs_clspec = (
            problem.kind == "unwritten"
            or result.get_diagnostics("overrun")
            or result.argument_error
            or result.printed != reference.printed
        )
        return {
            "problem": problem.message,
            "driver": problem.device,
            "run": self._describe_run(result),
            "baseline": baseline,
            "bounds": bounds,
            "needs_clspec": bool(needs_clspec),
        }

    def _describe_run(self, result: Result) -> tuple[str | None, str]:
        """Return the launch function's name, and options that find the saved headers."""
        options = result.options
        if relocated := _relocate_include_flags(options):
            options = " ".join(relocated.get(flag, flag) for flag in split_flags(options))
        return self._export_launch(result.launch)[0] if result.launch else None, options

    def _export_launch(self, launch: Launch) -> tuple[str, dict[str, object]]:
        """Return the name of the function that makes `launch`, and its JSON record."""
        records = {}
        lines: list[str] = []
        readers: dict[str, str] = {}
        for name, argument in launch.sort_by_dependency():
            record, expression = self._export_argument(name, argument, lines, readers)
            records[name] = {"name": name, **record}
            lines.append(f"{name}_arg = {expression}")
        sizes = {
            key: getattr(launch, key) for key in ("global_size", "local_size", "global_offset")
        }
        lines += [
            f"kernel = cl.Kernel(program, {launch.kernel!r})",
            f"kernel.set_args({', '.join(map('{}_arg'.format, launch.arguments))})",
            "cl.enqueue_nd_range_kernel(queue, kernel, {}, {}, {}).wait()".format(*sizes.values()),
            *readers.values(),
            f"return {{{', '.join(map('{0!r}: {0}_host'.format, readers))}}}",
        ]
        name = self.launch_names.setdefault(
            "\n".join(lines), f"launch{len(self.launch_names) or ''}"
        )
        arguments = [*map(records.get, launch.arguments)]
        return _Identifier(name), {"kernel": launch.kernel, **sizes, "arguments": arguments}

    def _export_argument(
        self, name: str, argument: Argument, lines: list[str], readers: dict[str, str]
    ) -> tuple[dict[str, object], str]:
        """Return the argument's JSON record, and a Python expression that creates it.

        The code that prepares NAME_host is added to `lines`, and that which reads it to `readers`.
        """
        match argument:
            case Value(array):
                path = self._add_input(name, array)
                comment = "" if array.dtype.names else f"  # {array.ravel().tolist()}"
                return {"kind": "value", "file": path}, f"np.load({path!r}){comment}"
            case Local(size):
                return {"kind": "local", "bytes": size}, f"cl.LocalMemory({size})"
            case Same(target):
                return {"kind": "same", "as": target}, f"{target}_arg"
            case Sampler(is_normalised, addressing, filtering):
                modes = (
                    f"cl.addressing_mode.{addressing.upper()}, cl.filter_mode.{filtering.upper()}"
                )
                expression = f"cl.Sampler(context, {bool(is_normalised)}, {modes})"
                return {"kind": "sampler", **vars(argument)}, expression
            case MemoryObject(parameter, shape, dtype, None):
                path = self._add_input(name, np.empty(0, dtype))  # An empty array stores the type.
                record: dict[str, object] = {"kind": "out", "file": path, "shape": shape}
                dtype_code = f"np.load({path!r}).dtype" if dtype.names else f"np.{dtype}"
                lines.append(f"{name}_host = np.zeros({shape}, {dtype_code})")
            case MemoryObject(parameter, initial=np.ndarray() as initial):
                path = self._add_input(name, initial)
                record = {"kind": "in-out" if parameter.writable else "in", "file": path}
                lines.append(f"{name}_host = np.load({path!r})")
            case _:
                return {"kind": "null"}, "None"
        expression = f"cl.Buffer(context, COPY, hostbuf={name}_host)"
        read_code = f"cl.enqueue_copy(queue, {name}_host, {name}_arg)"
        match argument:
            case Buffer(is_padded=True):
                read_code += f"\n{name}_host = {name}_host[..., :3]"
            case BoundImage(_, _, _, _, extent, image_type, order, channel_type):
                record["image"] = image_type, order, channel_type
                flags = f"cl.mem_flags.{parameter.space.upper()}"
                image_format = (
                    f"cl.ImageFormat(cl.channel_order.{order}, cl.channel_type.{channel_type})"
                )
                data = f"buffer=({name}_memory := {expression})"
                if image_type != "IMAGE1D_BUFFER":
                    flags += " | COPY"
                    data = f"hostbuf={name}_host, is_array={'ARRAY' in image_type}"
                expression = f"cl.create_image(context, {flags}, {image_format}, {extent}, {data})"
                read_code = f"cl._cl._enqueue_read_image(queue, {name}_arg, (0, 0, 0), {extent}, "
                read_code += f"{name}_host)"
        if parameter.writable:
            readers[name] = read_code
        return record, expression

    def _add_input(self, name: str, array: Array) -> str:
        """A parameter gets a second file only if some variant gives it another type."""
        paths = self.input_paths.setdefault(name, {})
        suffix = f"-{len(paths)}" if paths else ""
        path = paths.setdefault((array.dtype, array.shape), f"inputs/{name}{suffix}.npy")
        if path not in self.files:
            self.files[path] = _encode_array(array)
        return path


def _relocate_include_flags(options: str) -> dict[str, str]:
    """Map each flag that names an absolute include directory to a flag for the saved copy."""
    return {
        flag: f"-I {make_portable_directory(directory)}"
        for flag in split_flags(options)
        for directory in get_flag_values(flag, *INCLUDE_FLAGS)
        if Path(directory).is_absolute()
    }


def _describe_driver(device: Device) -> dict[str, str]:
    """The library's path is relative to Python's prefix or to "~", so that it names no user."""
    library = Path(device.library)
    for root, replacement in (Path(sys.prefix).resolve(), ""), (Path.home(), "~"):
        if library.is_relative_to(root):
            library = replacement / library.relative_to(root)
    return {
        "platform": device.info.platform_name,
        "device": device.info.name,
        "version": device.info.driver_version,
        "library": str(library),
    }


def _encode_array(array: Array) -> bytes:
    content = io.BytesIO()
    np.save(content, np.asarray(array))
    return content.getvalue()
