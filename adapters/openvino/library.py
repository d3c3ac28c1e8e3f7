"""Imports OpenVINO without its telemetry. The adapter's other modules import it from here."""

import sys

TELEMETRY_PACKAGE = "openvino_telemetry"

# OpenVINO reports each import and conversion to Google Analytics, and writes a client ID under the home
# directory. If importing that package fails, it uses a stub instead. Unlike OPENVINO_TELEMETRY_OPTOUT, that
# does not depend on the package's version.
_imported_package = sys.modules.get(TELEMETRY_PACKAGE)
sys.modules[TELEMETRY_PACKAGE] = None  # type: ignore[assignment]
try:
    import openvino as ov
finally:
    del sys.modules[TELEMETRY_PACKAGE]
    if _imported_package:
        sys.modules[TELEMETRY_PACKAGE] = _imported_package

__all__ = ["ov"]
