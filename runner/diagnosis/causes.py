"""Which cause a line of output points to, and how to say it."""

import re
from dataclasses import dataclass

from runner.diagnosis.known_causes import known_causes
from runner.model.failure import Cause

# For each cause: plain words, and what to do next.
DESCRIPTIONS: dict[Cause, tuple[str, str]] = {
    "arch_unsupported": (
        "not built for this GPU",
        "This build has no code for this GPU's architecture. Use a build with another CUDA.",
    ),
    "driver_too_old": (
        "driver too old",
        "Upgrade the NVIDIA driver, or use a build with an older CUDA.",
    ),
    "library_mismatch": (
        "mismatched libraries",
        "A CUDA or cuDNN library is missing, or is not the one that this build expects.",
    ),
    "out_of_memory": (
        "out of GPU memory",
        "Use a smaller batch, or stop what else holds the GPU's memory.",
    ),
    "device_assert": (
        "assertion in a kernel",
        "This is usually the code's fault: an index or a label is out of range.",
    ),
    "illegal_access": (
        "illegal memory access",
        "A kernel used a bad address. Replay with CUDA_LAUNCH_BLOCKING=1 to see which.",
    ),
    "launch_failure": (
        "kernel launch failure",
        "A kernel died, which often happens at random. Compare stacks over many trials.",
    ),
    "no_gpu_runtime": (
        "found no GPU",
        "The workload needs a GPU and could not reach one. Run the `doctor` command.",
    ),
    "shm": (
        "shared memory too small",
        "Raise `shm_size`, or use fewer DataLoader workers.",
    ),
    "hardware": (
        "hardware fault",
        "The card reported a fault, which no stack cures. See `dmesg` and `nvidia-smi -q`.",
    ),
    "wrong_result": (
        "wrong result",
        "It computed NaN, or something other than the CPU does, without any error.",
    ),
    "costs_more": (
        "more time or memory",
        "It ends without an error, and takes more than its reference does.",
    ),
    "timeout": (
        "still running at the deadline",
        "The log's end shows where it was. If it was only slow, raise `timeout`, or --probe; "
        "if it is meant to go on, set `survive`.",
    ),
    "crash": (
        "crashed",
        "The process died with no Python exception. The log shows where it was.",
    ),
    "python_error": (
        "Python error",
        "This is an error in Python code, not a fault of the GPU.",
    ),
    "unknown": (
        "cause not stated",
        "The error alone does not name a cause. The stacks that pass are the best clue.",
    ),
}

# The first that matches wins, so each precise text stands above the vague ones that may wrap it.
_PATTERNS: tuple[tuple[Cause, str], ...] = (
    ("wrong_result", r"\bWrongResult\b|returned nan values in its"),
    (
        "hardware",
        r"uncorrectable (ECC|NVLink|double.bit)|ECC_?uncorrectable|fallen off the bus|GPU is lost"
        r"|Unable to determine the device handle|GPU requires reset|over nvlink or a hardware error"
        r"|RmInitAdapter failed|contained ECC error|cudaErrorContained|infoROM is corrupted",
    ),
    (
        "arch_unsupported",
        r"no kernel image is\b|NoKernelImage|NO_BINARY_FOR_GPU|invalid device function"
        r"|CUDA capability sm_\w+ is not compatible|_ARCH_MISMATCH|InvalidDeviceFunction"
        r"|invalid value for --gpu-architecture|Unsupported gpu architecture|Unknown CUDA arch"
        r"|(cuda capability (supported by|that we support))|does not include kernels for this GPU"
        r"|no longer supports this GPU|requires CUDA_VERSION >=|which is too old to be supported"
        r"|is not defined for option 'gpu-name'|requires ?\.target sm_|not a recognized processor"
        r"|only supports? (\w+ ){1,4}(GPUs or newer|compute capability)|your GPU has capability"
        r"|not compatible with devices with SM|not compiled for SM|only be executed on sm_?\d"
        r"|not yet supported in this version of the container|No supported GPU\(s\) detected"
        r"|PyTorch install supports CUDA capabilities|Found GPU\d .* which is of \w+ capability"
        r"|Expected is_sm\d+|extension for compute capability"
        r"|THCGeneral\.cpp.*error=11 : invalid argument"
        r"|error \(11\) : invalid argument.*THCGeneral",
    ),
    (
        "driver_too_old",
        r"driver (on your system is )?too old|unsupported CUDA version: driver"
        r"|driver version is insufficient|Insufficient_?Driver"
        r"|unsatisfied condition: (cuda|brand|driver)|forward compatibility was attempted"
        r"|compiled with an unsupported toolchain|requires a newer (CUDA )?driver"
        r"|UNSUPPORTED_PTX_VERSION|UnsupportedPtxVersion|COMPAT_NOT_SUPPORTED"
        r"|was built for NVIDIA Driver Release|not supported in the installed CUDA driver",
    ),
    (
        "no_gpu_runtime",
        r"Found no NVIDIA driver|no CUDA-capable device is detected|No CUDA GPUs are available"
        r"|could not select device driver|nvidia-container-cli(\.real)?: [\w ]+ error"
        r"|(unknown or invalid runtime name:|Unknown runtime specified) nvidia"
        r"|unresolvable CDI devices|lib(cuda|nvidia-ml)\.so\.1: cannot open"
        r"|Failed to initialize NVML(?!: Driver/library)|busy or unavailable"
        r"|not compiled with CUDA enabled|CUDA_ERROR_NO_DEVICE|cudaErrorNoDevice"
        r"|on a CUDA device but torch\.cuda\.is_available\(\) is False"
        r"|CUDA driver initialization failed|couldn't communicate with the NVIDIA driver"
        r"|NVIDIA Driver was not detected|failed to discover GPU vendor|GPU is not enabled"
        r"|No NVIDIA (graphics adapter|GPU) (probed|found)|^No devices were found"
        r"|nvidia-smi: (command )?not found|CUDA unavailable, invalid device"
        r"|nvidia-container-(runtime-hook|runtime|toolkit)\W.*(not found|no such file)",
    ),
    (
        "library_mismatch",
        r"cuDNN (version|lib) (incompatibility|mismatch)|_STATUS_(SUBLIBRARY|VERSION_MISMATCH)"
        r"|lib(cu|nv|nccl|torch_cuda|c10_cuda)[\w.-]*: cannot open shared object"
        r"|Could not (load library|locate|load dynamic library) '?(lib)?(cu|nv|zlibwapi)"
        r"|Unable to load any of \{(lib)?cu|lib(cu|nv|torch|c10)[\w.-]*: undefined symbol"
        r"|undefined symbol: _*(cu|nv|nccl|ZNK?\d+(at|c10|torch|caffe2))|(not|nnot) load symbol cu"
        r"|compiled with different CUDA (major )?versions|CUDA version.*mismatches the version"
        r"|unsupported display driver / cuda driver combination|Driver/library version mismatch"
        r"|symbol \w+,? version lib(cu|nv)\S+ not defined|version .lib(cu|nv)\S+ not found"
        r"|Loaded runtime CuDNN library|failed to open (lib)?nvrtc-builtins"
        r"|Library (lib)?cu\S+ is not found|lib(cu|nv)\S+ not found in the system path"
        r"|does not match the version (torch was compiled|used to compile)|NVRM: API mismatch",
    ),
    (
        "shm",
        r"unable to allocate shared memory|unable to (write to file|open shared memory object) </"
        r"|bus error encountered in worker|worker.* is killed by signal: Bus error"
        r"|shared memory segment (/dev/shm|nccl)|out of shared memory|insufficient shared memory"
        r"|failed to extend /dev/shm|posix_fallocate failed : No space left",
    ),
    (
        "out_of_memory",
        r"(CUDA|GPU|cuMem|error=2 :).*out.of.memory|OutOfMemoryError|cudaErrorMemoryAllocation"
        r"|_STATUS_(INTERNAL_ERROR_DEVICE_)?ALLOC(ATION)?_FAILED|CUFFT_ALLOC_FAILED"
        r"|NOT_INITIALIZED when calling .?cublasCreate|Unable to find a valid cuDNN algorithm"
        r"|Failed to CUDA calloc|would exceed allowed memory",
    ),
    (
        "device_assert",
        r"device-side assert triggered|cudaErrorAssert|CUDA_ERROR_ASSERT"
        r"|thread: \[[\d, ]+\],? Assertion|Assertion .*index out of bounds.* failed",
    ),
    (
        "illegal_access",
        r"illegal memory access|Illegal_?Address|misaligned.address|an illegal instruction was",
    ),
    (
        "launch_failure",
        r"unspecified launch failure|cudaErrorLaunch(Failure|Timeout)"
        r"|CUDA_ERROR_LAUNCH_(FAILED|TIMEOUT)|launch timed out",
    ),
    (
        "unknown",
        r"CU(DNN|BLAS|SPARSE|SOLVER|RAND)_STATUS_(?!SUCCESS)|CUFFT_\w*(ERROR|FAILED)|CUDA_ERROR_"
        r"|(CUDA|cuDNN|cuFFT|NCCL|cuda runtime|cublas runtime|CUDA unknown|nvrtc:) error\b"
        r"|THCudaCheck FAIL|nccl\w+Error|Check failed:.*cuda|unable to find an engine to execute"
        r"|Failed to find any \w+( \w+)? convolution algorithm|Triton Error \[CUDA\]"
        r"|CUDA driver error|Cuda failure\b|Unexpected error from cudaGetDeviceCount"
        r"|unhandled (system|cuda) error|cuDNN Frontend error|cudaMalloc (retry )?failed",
    ),
)
_KNOWN = [(known.cause, "|".join(known.error)) for known in known_causes() if known.cause]
_RULES = [
    (cause, re.compile(pattern, re.IGNORECASE))
    for cause, pattern in (*_PATTERNS[:-1], *_KNOWN, _PATTERNS[-1])
]

REFUSED_LAUNCH = re.compile(r"error.*(invalid (configuration )?argument|too many resources)")
"""The kernel never ran, so the context lives on and no Xid can be its."""

# From NVIDIA's Xid catalogue. The program can cause the others too, so they settle nothing.
_HARDWARE_XIDS = frozenset({48, 62, 64, 74, 79, 94, 95, 119, 120, 136, 140, 143})
_PAGE_FAULT_XID = 31


@dataclass(frozen=True)
class ErrorLine:
    cause: Cause
    line: str


def cause_of_line(line: str) -> Cause | None:
    """None for a line that is no error of the GPU or its libraries."""
    if xid := re.search(r"\bXid \([^()]*\): (\d+)", line):
        is_bad_address = re.search(r"(?i)(misaligned|out of range) address|MMU Fault", line)
        return "illegal_access" if is_bad_address else cause_of_xid(int(xid[1]))
    return next((cause for cause, rule in _RULES if rule.search(line)), None)


def cause_of_xid(xid: int) -> Cause:
    if xid in _HARDWARE_XIDS:
        return "hardware"
    return "illegal_access" if xid == _PAGE_FAULT_XID else "unknown"
