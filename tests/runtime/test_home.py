import stat

import pytest


@pytest.mark.parametrize(("before", "after"), [(None, 0o700), (0o775, 0o700), (0o2775, 0o2770)])
def test_the_default_home_is_closed_to_other_accounts(project, before, after):
    home = project.root / ".patternops"
    if before:
        home.mkdir()
        home.chmod(before)
    project.pipeline("s: {transform: select 1 as n}")

    project.complete()

    assert stat.S_IMODE(home.stat().st_mode) == after
