"""Print the UUID of each device that CUDA sees, in its order. With `use`, also open a context on each."""

import ctypes
import sys
import uuid


def call(cuda: ctypes.CDLL, function: str, *args: object) -> None:
    code = getattr(cuda, function)(*args)
    if code:
        name = ctypes.c_char_p()
        cuda.cuGetErrorName(code, ctypes.byref(name))
        sys.exit(f"{function} failed with {(name.value or b'an unknown error').decode()} ({code})")


def main() -> None:
    cuda = ctypes.CDLL("libcuda.so.1")
    call(cuda, "cuInit", 0)
    count = ctypes.c_int()
    call(cuda, "cuDeviceGetCount", ctypes.byref(count))
    for ordinal in range(count.value):
        device = ctypes.c_int()
        call(cuda, "cuDeviceGet", ctypes.byref(device), ordinal)
        identity = ctypes.create_string_buffer(16)
        call(cuda, "cuDeviceGetUuid", identity, device)
        if "use" in sys.argv:
            call(cuda, "cuDevicePrimaryCtxRetain", ctypes.byref(ctypes.c_void_p()), device)
        sys.stdout.write(f"GPU-{uuid.UUID(bytes=identity.raw)}\n")


if __name__ == "__main__":
    main()
