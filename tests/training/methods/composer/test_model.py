"""The network and its loss."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dalsegno.training.methods.composer import windows
from dalsegno.training.methods.composer.batches import Passage, collate, pack, tighten
from dalsegno.training.methods.composer.midi import read_midi
from dalsegno.training.methods.composer.objective import token_losses
from dalsegno.training.methods.composer.positions import TICK
from dalsegno.training.methods.composer.sampling import Decoder
from dalsegno.training.methods.composer.vocabulary import MASK, PAD, SEP
from support.midi import composer_spec, tune, untrained_network, vocabulary, write_midi

USUAL = vocabulary()

VARIANTS = {
    "musical": {},
    "plain": {"positions": "plain"},
    "cross-attention": {"text_width": 8},
    "prefix": {"text_width": 8, "cross_attention": False},
}


@pytest.fixture(params=VARIANTS)
def network(request):
    return untrained_network(**VARIANTS[request.param])


@pytest.fixture
def passages(network, tmp_path):
    """Of unequal lengths, with captions of unequal lengths if the network reads them. The last has a gap."""
    rng, made = np.random.default_rng(0), []
    for bars, words, metre in ((2, 5, 4), (1, 1, 6), (3, 3, 3)):
        piece = read_midi(write_midi(tmp_path / "a.mid", tune(bars, bars), metres=[(0, metre, 4)]), USUAL)
        caption = None if network.text is None else rng.normal(size=(words, 8)).astype(np.float16)
        made.append(Passage(windows.excerpt(piece, 0, len(piece), USUAL), caption))
    return [*made[:2], made[2]._replace(tokens=windows.cut_out(made[2].tokens, 2, rng))]


def loss_and_gradient(network, rows):
    network.zero_grad()
    inputs, targets = collate(rows, USUAL)
    losses = token_losses(network(inputs), targets, 0.1).divergence
    losses.sum().backward()
    return losses[targets != PAD].detach(), torch.cat([p.grad.flatten() for p in network.parameters()])


def test_packed_and_unpacked_losses_and_gradients_agree(network, passages):
    first, second, third = passages
    alone = [loss_and_gradient(network, [[passage]]) for passage in passages]
    expected = torch.cat([losses for losses, _ in alone]), sum(gradient for _, gradient in alone)
    for rows in ([[first], [second], [third]], [[first, second, third]], [[first], [second, third]]):
        torch.testing.assert_close(loss_and_gradient(network, rows), expected, rtol=1e-4, atol=1e-4)


def test_cached_and_full_decoding_agree(network, passages):
    tokens, caption = passages[2]
    full = network(collate([[passages[2]]], USUAL).inputs)[0].detach().log_softmax(-1)
    decoder, stepped = Decoder(network, [caption], tokens[:7].tolist()), []
    for token in tokens[7:].tolist():
        stepped.append(decoder.log_probabilities()[0])
        decoder.append(token)
    np.testing.assert_allclose(stepped, full[6:], atol=1e-5)


def test_changing_a_later_token_changes_no_earlier_output_or_position(network, passages):
    tokens, caption = passages[2]
    before = collate([[passages[0], passages[2]]], USUAL).inputs
    logits, rng = network(before), np.random.default_rng(0)
    for place in range(1, len(tokens) - 1):
        changed = tokens.copy()
        changed[place] = rng.choice([token for token in range(1, len(USUAL.names)) if token != tokens[place]])
        after = collate([[passages[0], Passage(changed, caption)]], USUAL).inputs
        outputs, column = network(after), len(passages[0].tokens) - 1 + place
        assert torch.equal(after.positions[:, :column], before.positions[:, :column])
        assert torch.equal(outputs[:, :column], logits[:, :column])
        assert not torch.equal(outputs[:, column], logits[:, column])


def test_only_a_musical_network_heeds_the_beat(network, passages):
    inputs = collate([[passages[0]]], USUAL).inputs
    stretched = inputs.positions.clone()
    stretched[..., TICK] *= 2
    is_deaf = torch.equal(network(inputs), network(inputs._replace(positions=stretched)))
    assert is_deaf == (network.options.positions == "plain")


@pytest.mark.parametrize(
    ("model", "is_heard"), [({}, True), ({"cross_attention": False}, True), ({"initial_gate": 0.0}, False)]
)
def test_the_caption_gets_through_unless_the_gate_is_shut(model, is_heard):
    network, rng = untrained_network(8, **model), np.random.default_rng(0)
    one, other = (
        network(collate([[Passage(np.arange(1, 9), rng.normal(size=(3, 8)))]], USUAL).inputs) for _ in range(2)
    )
    assert torch.equal(one, other) != is_heard


def test_there_is_no_loss_across_a_join_or_on_the_marks_of_a_gap():
    batch = collate([[Passage(np.array([1, 10, 11])), Passage(np.array([1, 12, MASK, SEP, 13, 2]))]], USUAL)
    assert batch.inputs.tokens.tolist() == [[1, 10, 1, 12, MASK, SEP, 13]]
    assert batch.targets.tolist() == [[10, 11, 12, PAD, PAD, 13, 2]]


def test_label_smoothing_matches_a_case_worked_by_hand():
    # Four tokens, of which 0 is padding and 2 is true. With ε = 0.2 the target is (0, 0.1, 0.8, 0.1).
    logits = torch.tensor([[0.1, 0.2, 0.4, 0.3], [0.25, 0.25, 0.25, 0.25]]).log() + 5
    losses = token_losses(logits, torch.tensor([2, PAD]), smoothing=0.2)
    # 0.1 ln(0.1/0.2) + 0.8 ln(0.8/0.4) + 0.1 ln(0.1/0.3) = -0.069315 + 0.554518 - 0.109861
    assert losses.divergence.tolist() == pytest.approx([0.375342, 0], abs=1e-6)
    assert losses.nll.tolist() == pytest.approx([-math.log(0.4), 0], abs=1e-6)


def test_without_smoothing_the_loss_is_the_cross_entropy():
    logits, targets = torch.randn(5, 9, generator=torch.Generator().manual_seed(0)), torch.tensor([3, 0, 8, 1, 0])
    expected = torch.nn.functional.cross_entropy(logits, targets, ignore_index=PAD, reduction="none")
    torch.testing.assert_close(token_losses(logits, targets).divergence, expected)


@given(sizes=st.lists(st.integers(1, 20), max_size=40), rows=st.integers(1, 4))
def test_packing_places_each_example_once_and_a_batch_packs_alike_on_its_own(sizes, rows):
    batches = list(pack(sizes, rows, 20))
    assert sorted(index for batch in batches for row in batch for index in row) == list(range(len(sizes)))
    for batch in batches:
        assert len(batch) <= rows
        assert all(sum(sizes[index] for index in row) <= 20 for row in batch)
        first, count = batch[0][0], sum(map(len, batch))
        assert list(pack(sizes[first : first + count], rows, 20)) == [[[n - first for n in row] for row in batch]]


@pytest.mark.parametrize("positions", ["musical", "plain"])
def test_the_stated_parameter_count_is_the_networks(positions):
    count = sum(parameter.numel() for parameter in untrained_network(positions=positions).parameters())
    assert composer_spec(model={"positions": positions}).parameter_count() == count


def test_short_passages_move_to_shorter_rows_and_a_long_one_keeps_its_row():
    def laid_out(*rows):
        passages = [[Passage(np.ones(1 + size, np.int64)) for size in row] for row in rows]
        return [[len(passage.tokens) - 1 for passage in row] for row in tighten(passages, width=64)]

    assert laid_out([60, 40, 100, 50, 50, 100]) == [[100], [100], [60, 40], [50, 50]]
    assert laid_out([400], [100, 100, 100, 100]) == [[400], [100, 100, 100, 100]]
