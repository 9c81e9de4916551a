"""The planner, which needs no card."""

import pytest

import pinlane
from pinlane import CardBudget, Resident, Slot

MB = 1_000_000
PARTS = {"engine": "2.02 GB", "lane": "1.48 GB", "shared": "1.73 GB", "reserve": 910 * MB}


def layout(plan):
    return [(card.slots, card.lanes) for card in plan.cards]


def test_a_plan_has_its_figures_its_slots_and_its_reasons():
    plan = pinlane.plan(**PARTS, budgets=["12.52 GB"])
    [card] = plan.cards
    assert (card.slots, card.lanes, card.budget, card.limit) == (3, 2, 12_520 * MB, "budget")
    assert (card.next_slot_needs, card.next_lane_needs) == (1160 * MB, 620 * MB)
    assert card.bytes == pinlane.Usage(910 * MB, 1730 * MB, 6060 * MB, 2960 * MB, 860 * MB)
    assert (plan.slot_count, plan.lane_count) == (3, 2)
    assert list(plan.slots()) == [Slot(0, 0, 0, True), Slot(0, 1, 1, True), Slot(0, 2, 0, False)]
    assert "12.52 GB" in repr(plan)
    assert plan.throughput(lane_share=1, slowdown=0) == 2


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, (4, 3)),
        ({"policy": "most-slots"}, (8, 1)),
        ({"policy": "lane-each"}, (3, 3)),
        ({"lane_share": 1, "slowdown": 1}, (1, 1)),
        ({"max_slots": 2}, (2, 2)),
        ({"max_slots_per_card": 1}, (1, 1)),
        ({"granularity": 25}, (2, 2)),
        ({"budgets": [CardBudget(100, free_bytes=60)]}, (2, 2)),
        ({"budgets": [CardBudget(100, max_slots=1)]}, (1, 1)),
        ({"budgets": [CardBudget(100, resident=Resident(slots=6, lanes=1))]}, (6, 2)),
    ],
)
def test_each_option_shapes_the_plan(options, expected):
    request = {"engine": 10, "lane": 20, "budgets": [100], **options}
    assert layout(pinlane.plan(**request)) == [expected]


def test_replanning_asks_for_less_than_was_refused():
    plan = pinlane.plan(engine=10, lane=20, budgets=[100, 100])
    again = plan.replan(1, Resident(slots=2, lanes=1), failed="lane")
    assert layout(again) == [(4, 3), (3, 1)]
    assert again.cards[1].limit == "failed-allocation"


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"budgets": [29]}, pinlane.PlanError, "nothing fits"),
        ({"budgets": []}, pinlane.PlanError, "no card"),
        ({"budgets": "100"}, TypeError, "one for each card"),
        ({"engine": -1}, ValueError, "engine: .*got -1"),
        ({"max_slots": 1.5}, TypeError, "max_slots: .*got 1.5"),
        ({"policy": "best"}, pinlane.PlanError, "got 'best'"),
        ({"policy": "throughput"}, pinlane.PlanError, "needs lane_share"),
        ({"lane_share": 0.5}, pinlane.PlanError, "both"),
        ({"lane_share": 60, "slowdown": 0}, pinlane.PlanError, "write 60% as 0.6"),
    ],
)
def test_a_bad_request_says_what_to_change(options, error, words):
    with pytest.raises(error, match=words):
        pinlane.plan(**{"engine": 10, "lane": 20, "budgets": [100], **options})


@pytest.mark.simulated
def test_budgets_come_from_the_machines_cards(card):
    assert [budget.bytes for budget in pinlane.card_budgets(0.5)] == [8 << 30, 8 << 30]
    assert layout(pinlane.plan(engine="4 GiB", lane="2 GiB")) == [(2, 2), (2, 2)]
