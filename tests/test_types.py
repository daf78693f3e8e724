"""A user's script, as a type checker sees it."""

import re
import subprocess
import sys

import bigloco
from tests.support import ROOT

PAGE = (ROOT / "docs" / "python.md").read_text()
#: Under --strict an ignore that hides nothing is an error, so each of these must be caught.
MISTAKES = """
bigloco.fit("data.zarr", rnak=3)  # type: ignore[call-overload]
bigloco.evaluate("data.zarr", memory=[1])  # type: ignore[arg-type]
bigloco.evaluate("data.zarr")["methods"]["loco"]["lfit"]  # type: ignore[typeddict-item]
bigloco.recommend("data.model.zarr")["users"] + "1"  # type: ignore[operator]
bigloco.load_model("data.model.zarr").recommend(["a"])[0].itme  # type: ignore[attr-defined]
bigloco.LoCo(rank=2).fit("data.zarr").score("data.zarr") + "1"  # type: ignore[operator]
bigloco.recomend  # type: ignore[attr-defined]
"""


def test_the_examples_pass_strict_mypy_and_mistakes_do_not(tmp_path):
    script = tmp_path / "script.py"
    script.write_text("\n".join(re.findall(r"```python\n(.*?)```", PAGE, re.S)) + MISTAKES)
    command = [sys.executable, "-m", "mypy", "--strict", script]
    shown = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    assert "1 source file" in shown and "script.py" not in shown, shown


def test_the_page_names_every_public_function_and_error():
    for name in bigloco.__all__:
        public = getattr(bigloco, name)
        if not (isinstance(public, type) and issubclass(public, dict)):
            assert re.search(rf"`{name}\b", PAGE), name
