"""Build and launch programs in a driver's process, with the options passed through unchanged.

`pyopencl.Program.build` re-splits quotes, appends options and may return a stale binary, so this
module bypasses it. It is public as `clspec.opencl`, for `Device.call` and for rules.
"""

import ctypes
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import pyopencl as cl

from clspec.numeric.arrays import Array
from clspec.worker import serve

_CTYPES = {
    "i": ctypes.c_int32,
    "u": ctypes.c_uint32,
    "q": ctypes.c_uint64,  # bit fields
    "z": ctypes.c_size_t,
    "p": ctypes.c_void_p,  # handles and pointers
    "s": ctypes.c_char_p,
    "v": None,
}

# The letters of "result:parameters", and then the functions with that signature.
_SIGNATURES = """
i: UnloadCompiler
i:p RetainDevice ReleaseDevice RetainContext ReleaseContext RetainCommandQueue ReleaseCommandQueue
    RetainMemObject ReleaseMemObject RetainSampler ReleaseSampler RetainProgram ReleaseProgram
    RetainKernel ReleaseKernel RetainEvent ReleaseEvent UnloadPlatformCompiler Flush Finish
    EnqueueBarrier
i:pi SetUserEventStatus  i:pipp SetEventCallback  i:pp GetHostTimer EnqueueMarker
i:ppp SetDefaultDeviceCommandQueue GetDeviceAndHostTimer SetContextDestructorCallback
    SetMemObjectDestructorCallback SetProgramReleaseCallback
i:ppppppupp EnqueueCopyImage  i:ppppppzzzzupp EnqueueCopyBufferRect  i:pppppupp EnqueueFillImage
i:pppppzupp EnqueueCopyImageToBuffer  i:pppupp EnqueueUnmapMemObject
i:pppzppupp EnqueueCopyBufferToImage  i:pppzuppupp EnqueueNativeKernel
i:pppzzupp EnqueueSVMMemFill  i:pppzzzupp EnqueueFillBuffer EnqueueCopyBuffer
i:ppupp CreateSubDevices EnqueueSVMUnmap EnqueueTask  i:ppuppp GetKernelSuggestedLocalWorkSize
i:ppupppupp EnqueueNDRangeKernel  i:ppupppzzzzpupp EnqueueReadBufferRect EnqueueWriteBufferRect
i:ppuppzzpupp EnqueueReadImage EnqueueWriteImage  i:ppuzpzpp GetKernelSubGroupInfo
i:ppuzpp GetProgramBuildInfo GetKernelWorkGroupInfo  i:pqup SetCommandQueueProperty
i:ppuzzpupp EnqueueReadBuffer EnqueueWriteBuffer  i:pqupp GetDeviceIDs
i:pquupp GetSupportedImageFormats  i:pup SetKernelArgSVMPointer EnqueueWaitForEvents
i:pupp CreateKernelsInProgram EnqueueMarkerWithWaitList EnqueueBarrierWithWaitList
i:pupppupp EnqueueSVMFree  i:puppqupp EnqueueSVMMigrateMem  i:puppzupp EnqueueSVMMemcpy
i:pupqupp EnqueueMigrateMemObjects  i:pupspp BuildProgram  i:pupsupppp CompileProgram
i:puqpzupp EnqueueSVMMap  i:puuzpp GetKernelArgInfo  i:up WaitForEvents  i:upp GetPlatformIDs
i:puzp SetProgramSpecializationConstant SetKernelArg SetKernelExecInfo
i:puzpp GetPlatformInfo GetDeviceInfo GetContextInfo GetCommandQueueInfo GetMemObjectInfo
    GetImageInfo GetPipeInfo GetSamplerInfo GetProgramInfo GetKernelInfo GetEventInfo
    GetEventProfilingInfo
p:pp CloneKernel CreateUserEvent  p:ppp CreateSamplerWithProperties  p:ppqp CreateCommandQueue
p:pppp CreateCommandQueueWithProperties  p:ppqpppp CreateImageWithProperties
p:ppqzpp CreateBufferWithProperties  p:ppuqppppuppp EnqueueMapImage  p:ppzp CreateProgramWithIL
p:ppuqzzuppp EnqueueMapBuffer  p:pqppp CreateContextFromType  p:pqpppp CreateImage
p:pqpzzzpp CreateImage2D  p:pqpzzzzzpp CreateImage3D  p:pqupp CreateSubBuffer  p:pquupp CreatePipe
p:pqzpp CreateBuffer  p:pqzu SVMAlloc  p:ps GetExtensionFunctionAddressForPlatform
p:psp CreateKernel  p:puppp CreateProgramWithSource  p:pupppp CreateContext
p:puppppp CreateProgramWithBinary  p:pupsp CreateProgramWithBuiltInKernels
p:pupsupppp LinkProgram  p:puuup CreateSampler  p:s GetExtensionFunctionAddress  v:pp SVMFree
"""


@cache
def entry_point(name: str) -> Any:
    """Return a core OpenCL function, for use inside `Device.call`. Pass handles as `int_ptr`."""
    if serve.stage_pipe is None:
        raise RuntimeError("entry_point works inside a function that you pass to Device.call.")
    signature = ""
    for word in _SIGNATURES.split():
        if ":" in word:
            signature = word
        elif name == f"cl{word}":
            result, *parameters = (_CTYPES[letter] for letter in signature.replace(":", ""))
            # A symbol lookup in pyopencl's extension module also searches the loader it links.
            prototype = ctypes.CFUNCTYPE(result, *filter(None, parameters))
            return prototype((name, ctypes.CDLL(cl._cl.__file__)))
    raise ValueError(
        f"{name!r} is not a core OpenCL function. Check the spelling; for an extension's, use "
        "clGetExtensionFunctionAddressForPlatform."
    )


@dataclass(frozen=True)
class BuiltProgram:
    """A `program`, which a failed link may lack, and the error `code` of its last step."""

    queue: cl.CommandQueue
    program: Any
    code: int

    @property
    def ok(self) -> bool:
        return self.code == 0

    @property
    def log(self) -> str:
        return str(self.info("LOG")).strip() if self.program else ""

    def info(self, name: str) -> Any:
        """Return the answer to a clGetProgramBuildInfo query, such as "OPTIONS"."""
        query = getattr(cl.program_build_info, name)
        if name not in ("LOG", "OPTIONS"):
            return self.program.get_build_info(self.queue.device, query)
        # A log may quote bytes that are not UTF-8, which pyopencl cannot return.
        get_info = entry_point("clGetProgramBuildInfo")
        handles = self.program.int_ptr, self.queue.device.int_ptr, query
        size = ctypes.c_size_t()
        get_info(*handles, 0, None, ctypes.byref(size))
        text = ctypes.create_string_buffer(size.value + 1)
        get_info(*handles, len(text), text, None)
        return text.value.decode(errors="replace")

    def kernel(self, name: str | None = None) -> cl.Kernel:
        """Create the kernel `name`, or the only one."""
        if not self.ok:
            raise RuntimeError(f"Fix the program first: {error_name(self.code)}\n{self.log}")
        return cl.Kernel(self.program, name) if name else self.program.all_kernels()[0]

    def binary(self) -> bytes:
        return bytes(self.program.get_info(cl.program_info.BINARIES)[0])

    def run(
        self,
        *args: object,
        kernel: str | None = None,
        global_size: Sequence[int] = (1,),
        local_size: Sequence[int] | None = None,
    ) -> list[Array]:
        """Launch with unvalidated numpy `args`, and return each array's final contents."""
        kernel_object = self.kernel(kernel)
        outputs = []
        for index, value in enumerate(args):
            if isinstance(value, np.ndarray):
                array = value.copy()
                value = buffer(self.queue, array)
                outputs.append((array, value))
            kernel_object.set_arg(index, value)
        sizes = tuple(global_size), tuple(local_size) if local_size else None
        cl.enqueue_nd_range_kernel(self.queue, kernel_object, *sizes).wait()
        for output in outputs:
            cl.enqueue_copy(self.queue, *output)
        return [array for array, _ in outputs]


def buffer(queue: cl.CommandQueue, array: Array) -> cl.Buffer:
    """Create a buffer that holds a copy of `array`."""
    return cl.Buffer(queue.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=array)


def build(queue: cl.CommandQueue, source: str | bytes, options: str | None = "") -> BuiltProgram:
    """Call clBuildProgram on source text or on a binary. None passes NULL as the `options`."""
    program = _create_program(queue, source)
    arguments = program.int_ptr, 0, None, _encode_options(options), None, None
    return BuiltProgram(queue, program, entry_point("clBuildProgram")(*arguments))


def compile(queue: cl.CommandQueue, source: str, options: str | None = "") -> BuiltProgram:
    """Call clCompileProgram."""
    program = _create_program(queue, source)
    arguments = program.int_ptr, 0, None, _encode_options(options), 0, *[None] * 4
    return BuiltProgram(queue, program, entry_point("clCompileProgram")(*arguments))


def link(
    queue: cl.CommandQueue, parts: Sequence[BuiltProgram], options: str | None = ""
) -> BuiltProgram:
    """Call clLinkProgram."""
    handles = (ctypes.c_void_p * len(parts))(*(part.program.int_ptr for part in parts))
    code = ctypes.c_int32()
    arguments = queue.context.int_ptr, 0, None, _encode_options(options), len(parts), handles
    handle = entry_point("clLinkProgram")(*arguments, None, None, ctypes.byref(code))
    # Some drivers free the program of a failed link and still return it, so never release that.
    program = handle and cl._cl._Program.from_int_ptr(handle, retain=code.value != 0)
    return BuiltProgram(queue, program, code.value)


def error_name(code: int) -> str:
    """Return a text such as "CL_INVALID_OPERATION (-59)"."""
    return f"CL_{cl.status_code.to_string(code, 'UNKNOWN_ERROR_%d')} ({code})"


def _create_program(queue: cl.CommandQueue, source: str | bytes) -> Any:
    if isinstance(source, bytes):
        return cl._cl._Program(queue.context, [queue.device], [source])
    return cl._cl._Program(queue.context, source or "\n")  # A length of 0 means "unknown".


def _encode_options(options: str | None) -> bytes | None:
    if options is None:
        return None
    if set(options.split()).intersection(serve.get_driver_quirks().persistent_options):
        serve.retire_worker()
    return options.encode(errors="surrogateescape")
