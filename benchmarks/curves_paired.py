"""The curves' loop against pingpong.c's, in rounds that alternate on the same buffers. Run by curves.py.

usage: curves_paired.py LIBRARY PATH,PATH SIZE ...
"""

import ctypes
import os
import statistics
import sys

import numpy as np
from numba import cuda

ROUNDS = 31

library, paths, *sizes = sys.argv[1:]
sys.argv[1:] = [""]  # so that importing the lab's program measures nothing
from gpumpi_lab.programs import speed  # noqa: E402

in_c = ctypes.CDLL(library, os.RTLD_DEEPBIND)  # or its calls would go through the recorder, unlike the curves'
in_c.one_way.restype, in_c.one_way.argtypes = ctypes.c_double, [ctypes.c_void_p] * 2 + [ctypes.c_int] * 2
ctypes.c_int.in_dll(in_c, "rank").value = speed.comm.rank
ctypes.c_void_p.in_dll(in_c, "copy").value = ctypes.cast(speed.copy, ctypes.c_void_p).value

for path in paths.split(","):
    for size in map(int, sizes):
        data = {"host": np.ones, "staged": cuda.pinned_array, "gpu-aware": cuda.device_array}[path](size, np.uint8)
        home = cuda.device_array(size, np.uint8) if path == "staged" else None
        addresses = speed.address(data), None if home is None else speed.address(home)
        trips = speed.comm.bcast(int(speed.ROUND_SECONDS / 2 / speed.one_way_seconds(data, home, size, 1)) + 1)
        ratios = [
            speed.one_way_seconds(data, home, size, trips) / in_c.one_way(*addresses, size, trips)
            for _ in range(ROUNDS)
        ]
        print(path, size, statistics.median(ratios))
