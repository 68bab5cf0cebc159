import re
from pathlib import Path

import pytest

PAGE = Path(__file__).parents[3] / "docs" / "python.md"
SNIPPETS = re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)


@pytest.mark.parametrize("number", range(len(SNIPPETS)))
def test_each_snippet_of_the_manual_runs_and_prints(number, capsys):
    exec(compile(SNIPPETS[number], PAGE, "exec"), {"__name__": "snippet"})
    assert capsys.readouterr().out
