from infercheck.probe.registry import CHECKS
from infercheck.reports.causes import FAMILY_ORDER, SHARED_CAUSES
from infercheck.results.probe import FAMILIES


def test_shared_causes_name_only_checks_that_exist():
    assert {name for cause in SHARED_CAUSES for name in cause.checks} <= {check.id for check in CHECKS}


def test_every_family_has_its_place_in_the_order():
    assert set(FAMILIES) == set(FAMILY_ORDER)
