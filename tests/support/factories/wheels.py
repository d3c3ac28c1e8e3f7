"""Wheels of one empty module, for a local package index."""

import zipfile


def write_wheel(directory, name, release, tag="py3-none-any", requires=()):
    with zipfile.ZipFile(directory / f"{name}-{release}-{tag}.whl", "w") as wheel:
        files = {"METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {release}\n", "RECORD": ""}
        files["METADATA"] += "".join(f"Requires-Dist: {requirement}\n" for requirement in requires)
        for file, text in (files | {"WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n"}).items():
            wheel.writestr(f"{name}-{release}.dist-info/{file}", text)
        wheel.writestr(f"{name}.py", "")
