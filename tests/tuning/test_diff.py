import shutil
import subprocess
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from streams.tuning.diff import unified_diff

pytestmark = pytest.mark.own_kernels

TEXTS = st.lists(
    st.sampled_from(["}\n", "}\n", "a\n", "b\r\n", "c\n", "\n", "\f", "é"]), min_size=1
)


@pytest.mark.skipif(not shutil.which("patch"), reason="needs patch")
@settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(TEXTS.map("".join), TEXTS.map("".join))
def test_patch_turns_the_old_text_into_the_new(old, new):
    Path("config").write_bytes(old.encode())
    diff = "".join(unified_diff(old, new, "config", "tuned"))
    subprocess.run(["patch", "-s", "config"], input=diff.encode(), check=True)
    assert Path("config").read_bytes() == new.encode()


def test_only_changed_lines_show_however_much_the_others_repeat():
    feature = "features {{\n name: {0}\n dim: {1}\n type: Id\n size: {1}\n}}\n".format
    old = "".join(feature(number, 16) for number in range(3_000))
    new = "".join(feature(number, 8 if number % 2 else 16) for number in range(3_000))
    changed = [line for line in unified_diff(old, new, "a", "b") if line[0] in "+-"][2:]
    assert changed == ["- dim: 16\n", "+ dim: 8\n", "- size: 16\n", "+ size: 8\n"] * 1_500


def test_equal_texts_have_no_diff():
    assert not list(unified_diff("a\n", "a\n", "old", "new"))
