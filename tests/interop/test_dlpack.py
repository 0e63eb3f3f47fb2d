"""Passes arrays between NumPy and Spool, through dlpack_bridge.cpp."""

import ctypes
import unittest
import weakref
from ctypes import c_char_p, c_int64, c_void_p, py_object, pythonapi

from programs import BIN
from readers import need

need("numpy")
import numpy as np  # noqa: E402

# A PyDLL keeps Python's lock, which NumPy's deleter needs.
bridge = ctypes.PyDLL(BIN.parent / "lib/libdlpack-bridge.so")
for function, result, arguments in (
    (bridge.hold, c_char_p, [c_void_p]),
    (bridge.share, c_void_p, []),
    (bridge.share_clone, c_void_p, []),
    (bridge.bytes_in_use, c_int64, []),
    (pythonapi.PyCapsule_GetPointer, c_void_p, [py_object, c_char_p]),
    (pythonapi.PyCapsule_SetName, ctypes.c_int, [py_object, c_char_p]),
    (pythonapi.PyCapsule_New, py_object, [c_void_p, c_char_p, c_void_p]),
):
    function.restype, function.argtypes = result, arguments
FRESH, USED = b"dltensor", b"used_dltensor"


def hold(array):
    capsule = array.__dlpack__()
    if refusal := bridge.hold(pythonapi.PyCapsule_GetPointer(capsule, FRESH)):
        raise ValueError(refusal.decode())
    pythonapi.PyCapsule_SetName(capsule, USED)


class Shared:
    def __init__(self, pointer):
        self.capsule = pythonapi.PyCapsule_New(pointer, FRESH, None)

    def __dlpack__(self, **_):
        return self.capsule


class Dlpack(unittest.TestCase):
    def tearDown(self):
        bridge.let_go()

    def test_every_dtype_and_layout_goes_both_ways_without_a_copy(self):
        for dtype in ("?", "u1", "i4", "i8", "f2", "f4", "f8"):
            whole = (np.arange(24) % 5).astype(dtype).reshape(2, 3, 4)
            for x in (whole, whole.T, whole[::-1, 1:, ::-2], whole[1, 2, 3, ...], whole[:0]):
                with self.subTest(dtype=dtype, shape=x.shape):
                    hold(x)
                    copied = np.from_dlpack(Shared(bridge.share_clone()))
                    np.testing.assert_array_equal(copied, x, strict=True)
                    back = np.from_dlpack(Shared(bridge.share()))
                    bridge.double_in_place()
                    np.testing.assert_array_equal(x, copied + copied)
                    np.testing.assert_array_equal(back, x, strict=True)

    def test_an_array_lives_as_long_as_spool_or_its_borrower_needs_it(self):
        x = np.ones(3)
        alive = weakref.ref(x)
        hold(x)
        del x
        back = np.from_dlpack(Shared(bridge.share()))
        bridge.let_go()
        self.assertIsNotNone(alive())
        del back
        self.assertIsNone(alive())

    def test_a_tensor_lives_as_long_as_numpy_needs_it(self):
        hold(np.ones(1024, "f4"))
        before = bridge.bytes_in_use()
        copied = np.from_dlpack(Shared(bridge.share_clone()))
        self.assertEqual(bridge.bytes_in_use(), before + 4096)
        del copied
        self.assertEqual(bridge.bytes_in_use(), before)

    def test_other_dtypes_are_refused(self):
        for dtype in ("i1", "u4", "c8"):
            self.assertRaisesRegex(ValueError, "no dtype", hold, np.ones(2, dtype))


if __name__ == "__main__":
    unittest.main()
