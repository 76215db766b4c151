"""The few functions of cuBLAS's C interface that the matrix product needs."""

import ctypes
from ctypes import byref, c_char_p, c_int, c_longlong, c_void_p

# Without it, cuBLAS may split a long product and add up the parts in the result's half type.
_DISALLOW_REDUCED_PRECISION_REDUCTION = 16
# An address, a type, a leading dimension and a batch's stride.
_MATRICES = (c_void_p, c_int, c_int, c_longlong)
_PRODUCT = (
    *(c_void_p, c_int, c_int, c_int, c_int, c_int),
    *(c_void_p, *_MATRICES, *_MATRICES, c_void_p, *_MATRICES),
    *(c_int, c_int, c_int),
)


class CublasError(RuntimeError):
    def __init__(self, status: int, name: str) -> None:
        super().__init__(name)
        self.status = status


class CublasCalls:
    """One handle, made on the current GPU by the first product. Threads must take turns."""

    def __init__(self, library: ctypes.CDLL) -> None:
        self._library = library
        self._handle: c_void_p | None = None
        library.cublasGetStatusName.restype = c_char_p
        library.cublasGemmStridedBatchedEx.argtypes = _PRODUCT

    def multiply(self, stream: int, *arguments: int) -> None:
        """Queues `cublasGemmStridedBatchedEx`, which takes `arguments` after its handle."""
        library = self._library
        if self._handle is None:
            handle = c_void_p()
            self._check(library.cublasCreate_v2(byref(handle)))
            self._check(library.cublasSetMathMode(handle, _DISALLOW_REDUCED_PRECISION_REDUCTION))
            self._handle = handle
        self._check(library.cublasSetStream_v2(self._handle, c_void_p(stream)))
        self._check(library.cublasGemmStridedBatchedEx(self._handle, *arguments))

    def _check(self, status: int) -> None:
        if status:
            raise CublasError(status, self._library.cublasGetStatusName(status).decode())
