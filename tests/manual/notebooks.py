"""Runs the worked examples and stores their outputs: ``python -m tests.manual.notebooks``."""

import base64
import io
import os
import sys
from pathlib import Path

NOTEBOOKS = sorted((Path(__file__).parents[2] / "docs" / "examples").glob("*.ipynb"))


def refresh(path):
    import nbclient
    import nbformat

    notebook = nbformat.read(path, as_version=4)
    metadata = notebook.metadata.copy()
    nbclient.NotebookClient(notebook, record_timing=False).execute()
    notebook.metadata = metadata
    for cell in notebook.cells:
        if cell.cell_type == "code":
            # Progress bars hold times, and warnings hold paths.
            cell.outputs = [each for each in cell.outputs if each.get("name") != "stderr"]
            for output in cell.outputs:
                if "image/png" in output.get("data", {}):
                    output.data["image/png"] = small(output.data["image/png"])
    nbformat.write(notebook, path)


def small(png):
    """Return the picture in a palette, at a third of the size."""
    from PIL import Image

    picture = Image.open(io.BytesIO(base64.b64decode(png))).convert("RGB")
    picture.quantize(128, Image.Quantize.FASTOCTREE).save(
        file := io.BytesIO(), "png", optimize=True
    )
    return base64.b64encode(file.getvalue()).decode()


if __name__ == "__main__":
    os.environ.pop("MPLBACKEND", None)  # The kernel then shows figures inline.
    for path in NOTEBOOKS:
        if not sys.argv[1:] or path.stem in sys.argv[1:]:
            refresh(path)
