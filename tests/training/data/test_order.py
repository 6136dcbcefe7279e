from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from dalsegno.training.data.datasets import Dataset
from dalsegno.training.data.order import TrainingOrder, interleave, validation_picks


class Numbers(Dataset):
    def __init__(self, size, name="a", weight=None):
        super().__init__(name, weight, 4)
        self.size = size

    def __len__(self):
        return self.size

    def load(self, items, slot):
        return items


class Budgeted(Numbers):
    """An item costs its number, so epochs differ in how many micro-batches they have."""

    def plan(self, order):
        batches = [[]]
        for item in order:
            if sum(batches[-1]) + item > self.size:
                batches.append([])
            batches[-1].append(item)
        return batches


@given(st.lists(st.floats(0.01, 100), min_size=1, max_size=6))
def test_each_dataset_takes_its_turns_in_order_and_in_proportion(weights):
    shares, turns = [weight / sum(weights) for weight in weights], Counter()
    for slot in range(200):
        dataset, turn = interleave(shares, slot)
        assert turn == turns[dataset]
        turns[dataset] += 1
    assert all(abs(turns[d] - 200 * share) <= len(shares) / 2 for d, share in enumerate(shares))


def test_an_epoch_holds_every_item_and_the_next_has_another_order():
    order = TrainingOrder([Numbers(10)], seed=0, shuffle=True)
    first, second = ([item for slot in slots for item in order[slot][1]] for slots in (range(3), range(3, 6)))
    assert sorted(first[:10]) == sorted(second[:10]) == list(range(10))
    assert (len(first), first != second) == (12, True)
    assert TrainingOrder([Numbers(10)], seed=1, shuffle=True)[0] != order[0]
    assert TrainingOrder([Numbers(10)], seed=1, shuffle=False)[0] == (0, [0, 1, 2, 3])


def test_any_slot_of_uneven_epochs_is_found_without_the_ones_before():
    def order():
        return TrainingOrder([Budgeted(20), Numbers(7, "b")], seed=0, shuffle=True)

    straight = order()
    assert [straight[slot] for slot in range(120)] == [order()[slot] for slot in range(120)]


def test_validation_repeats_no_item_and_leaves_out_no_dataset():
    picks = validation_picks([Numbers(10), Numbers(2, "b")], most=50)
    assert sorted((d, item) for d, items in picks for item in items) == [*((0, n) for n in range(10)), (1, 0), (1, 1)]
    assert [d for d, _ in validation_picks([Numbers(10), Numbers(2, "b")], most=1)] == [0, 1]
