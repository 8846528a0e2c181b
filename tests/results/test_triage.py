from infercheck.probe.registry import CHECKS
from infercheck.results import triage
from infercheck.results.probe import FAMILIES


def test_the_tables_name_only_checks_and_families_that_exist():
    named = {*triage._BY_HARM, *triage._FIXER_OF, *(name for cause in triage.SHARED_CAUSES for name in cause.checks)}
    assert named <= {*FAMILIES, *(check.id for check in CHECKS)}


def test_every_family_has_its_place_in_the_order_of_harm():
    assert set(FAMILIES) <= set(triage._BY_HARM)
