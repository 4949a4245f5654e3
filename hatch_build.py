"""Compiles the recorder when a wheel or an editable install is made."""

import os
import platform
import runpy
import shutil
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# Inlining across files takes a tenth off a recorded call. A site's own compiler may lack it, but this one has it.
OPTIMISE_WHOLE = ["-flto"]


class RecorderHook(BuildHookInterface):
    """Uses the compiler from PyPI, so the machine needs none and the wheel runs on older systems than this one."""

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        # Importing the package would need its dependencies.
        recorder = runpy.run_path(f"{self.root}/gpumpi_lab/native/build.py")
        self.scratch = Path(tempfile.mkdtemp())
        # Zig would keep its cache in the home folder, which may be small or read-only.
        os.environ.update(dict.fromkeys(("ZIG_GLOBAL_CACHE_DIR", "ZIG_LOCAL_CACHE_DIR"), str(self.scratch / "cache")))
        if version == "editable":
            if not recorder["is_current"](recorder["BUILT"]):
                recorder["build"](recorder["BUILT"], recorder["zig_compiler"](), OPTIMISE_WHOLE)
            return
        recorder["build"](self.scratch, recorder["zig_compiler"](), OPTIMISE_WHOLE)
        for name in recorder["built_names"]():
            build_data["force_include"][str(self.scratch / name)] = f"gpumpi_lab/native/built/{name}"
        build_data["pure_python"] = False
        build_data["tag"] = f"py3-none-manylinux_{recorder['OLDEST_GLIBC'].replace('.', '_')}_{platform.machine()}"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        shutil.rmtree(self.scratch)
