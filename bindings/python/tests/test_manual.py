import re
from pathlib import Path

import pytest

PAGES = [Path(__file__).parents[3] / "docs" / name for name in ("python.md", "transformers.md")]
SNIPPETS = [
    (page, code) for page in PAGES for code in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
]


@pytest.mark.parametrize("number", range(len(SNIPPETS)))
def test_each_snippet_of_the_manual_runs_and_prints(number, capsys):
    page, code = SNIPPETS[number]
    exec(compile(code, page, "exec"), {"__name__": "snippet"})
    assert capsys.readouterr().out
