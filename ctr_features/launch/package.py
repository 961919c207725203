"""The zip that goes to a cluster."""

import hashlib
import zipfile
from importlib import metadata
from pathlib import Path

# Pure Python, so they can travel in a zip. With them, a saved model needs nothing but Spark.
_BUNDLED = ["jinja2", "markupsafe", "leather", "tqdm"]


def build_zip(folder: Path) -> Path:
    """Writes the zip. It is named by its content, so that a job never picks up another version's."""
    package = Path(__file__).resolve().parents[1]
    files = {str(path.relative_to(package.parent)): path for path in package.rglob("*") if path.is_file()}
    for name in _BUNDLED:  # with their metadata, which holds their licences
        files |= {str(file): Path(str(file.locate())) for file in metadata.files(name) or ()}
    contents = {
        name: path.read_bytes()
        for name, path in sorted(files.items())
        if not name.startswith("..") and path.suffix not in (".pyc", ".so", ".pyd") and path.name != "direct_url.json"
    }
    digest = hashlib.sha256(repr(contents).encode()).hexdigest()[:12]
    folder.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(target := folder / f"ctr_features-{digest}.zip", "w") as archive:
        for name, content in contents.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)  # undated, so the bytes repeat
    return target
