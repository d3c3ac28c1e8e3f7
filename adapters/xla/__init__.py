"""torch_xla."""

import ctypes
import sysconfig
from pathlib import Path

# torch_xla links to libpython. conda-forge's Python has that library, but not on the loader's path.
_LIBPYTHON_NAME = f"libpython{sysconfig.get_python_version()}.so.1.0"
for library in Path(sysconfig.get_config_var("LIBDIR")).glob(_LIBPYTHON_NAME):
    ctypes.CDLL(str(library))
