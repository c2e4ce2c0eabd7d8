"""Prints the failures and scores of http-cache-tests: `python -m tests.conformance`."""

import asyncio

from tests.conformance.suite import SCORED, run_suite, score

results = asyncio.run(run_suite())
for kind in SCORED:
    for result in results:
        if result.kind == kind and result.failure:
            print(f"{kind} {result.id}: {result.name}\n    {result.failure}")
for kind in SCORED:
    print("{}: {} of {} passed".format(kind, *score(results, kind)))
