import pytest
from fleet import FAULTS, Ordeal
from services import ON_SERVICES

pytestmark = ON_SERVICES


@pytest.mark.parametrize("fleet", [{"s3": True}], indirect=True)
def test_a_goal_on_three_workers_loses_nothing_and_lands_nothing_twice_through_every_fault(fleet):
    ordeal = Ordeal(fleet, list(FAULTS))
    ordeal.run(lost_after="5s")
    told = ordeal.asked["kill"][-1].text
    assert "result is unknown" in told and "You now work on another machine" in told
    assert "So is whatever `shell`" in told and "half.txt" in told.rpartition("So is whatever")[2]
