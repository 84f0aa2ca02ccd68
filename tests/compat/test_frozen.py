"""This build keeps all that the user docs have promised."""

import pytest

from tests.compat.facts import breaks
from tests.compat.interfaces import frozen_facts, present_facts

FROZEN = frozen_facts()


@pytest.fixture(scope="module")
def present():
    return present_facts()


def test_every_interface_is_frozen(present):
    assert set(present) == set(FROZEN)


@pytest.mark.parametrize("name", FROZEN)
def test_nothing_is_removed_or_changed(present, name):
    broken = list(breaks(FROZEN[name], present[name]))
    assert not broken, "\n".join([*broken, "A name is also gone once no user doc shows it."])


def test_the_call_of_every_op_succeeds(present):
    failed = [name for name, facts in present["calls"]["ops"].items() if "error" in facts]
    assert not failed, "give these arguments in OP_ARGUMENTS"
