"""docs/conformance.md tells the truth about http-cache-tests."""

import re

import pytest

from tests.conformance.suite import SCORED, run_suite, score
from tests.deploy.processes import ROOT


def listed(page, kind):
    """The ids in the first column of the table of that kind's failures."""
    section = page.partition(f"### Failing {kind} tests\n")[2].partition("\n#")[0]
    return {
        id for cell in re.findall(r"^\|(.*?)\|", section, re.MULTILINE) for id in re.findall("`(.+?)`", cell)
    }


@pytest.mark.slow
@pytest.mark.timeout(600)
async def test_the_page_has_the_scores_and_exactly_the_failures():
    results, page = await run_suite(), (ROOT / "docs/conformance.md").read_text()
    for kind in SCORED:
        failures = {result.id for result in results if result.kind == kind and result.failure}
        assert failures == listed(page, kind)
        assert "| {} | {} of {} |".format(kind, *score(results, kind)) in page
