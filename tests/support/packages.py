"""Tiny wheels, and folders of code that need them."""

import zipfile
from textwrap import dedent


def wheel(folder, name, version, requires=()):
    folder.mkdir(parents=True, exist_ok=True)
    about, path = f"{name}-{version}.dist-info", folder / f"{name}-{version}-py3-none-any.whl"
    files = {
        f"{name}.py": f"VERSION = '{version}'",
        f"{about}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        + "".join(f"Requires-Dist: {one}\n" for one in requires),
        f"{about}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    files[f"{about}/RECORD"] = "".join(f"{file},,\n" for file in (*files, f"{about}/RECORD"))
    with zipfile.ZipFile(path, "w") as archive:
        for file, text in files.items():
            archive.writestr(file, text)
    return path


def only_from(folder):
    """The variables under which uv finds these wheels, and no index."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "uv.toml").write_text(f"no-index = true\nfind-links = ['{folder}']\n")
    return {"UV_CONFIG_FILE": str(folder / "uv.toml"), "UV_OFFLINE": "1"}


def write(folder, files):
    for name, content in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else dedent(content).encode())
    return folder
