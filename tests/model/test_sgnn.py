import pytest
import torch
import torch.nn.functional as F

from dkplm.graph import signed
from dkplm.model.scorers import NAME_MATCH
from dkplm_kernels.sgnn import ops
from tests.kernels import oracle
from tests.world import inputs_of

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def test_the_sgnn_is_the_papers_equations_on_the_graphs_own_edges(world):
    """The oracle walks the whole graph, so this also checks the stored subgraphs and their collation."""
    model, batches = world.model(scorer="paper", summary="none")
    sgnn, tables, graph = model.dkplm.sgnn, model.dkplm.vectors, world.graph
    for parameter in sgnn.layers.parameters():
        parameter.data.normal_(std=0.3)
    batch = inputs_of(batches, 0, 9)["batch"]
    tokens = torch.randn(len(batch.tokens), model.config.hidden_size, requires_grad=True)
    text = tokens[batch.first_tokens]
    edges = [torch.tensor(array.tolist()) for array in (graph.offsets, graph.neighbours, graph.relations)]
    assert edges[0].diff().max() <= 20

    expected = []
    for sequence, roots in enumerate(
        batch.roots[batch.mention_root].split(batch.mention_layout.offsets.diff().tolist())
    ):
        state, of_text = None, torch.full((graph.num_entities,), sequence)
        for layer in sgnn.layers:
            state = oracle.sgnn_layer(
                *(edges[0], of_text, edges[1], edges[2], text, tables.entity, tables.relation, state, edges[1]),
                weight=layer.message.weight,
                query_weight=layer.scorer.query.weight,
                query_bias=layer.scorer.query.bias,
                key_weight=layer.scorer.key.weight.T,
                key_bias=torch.randn(model.config.entity_size),
            )
        expected.append(sgnn.norm(state[roots].float()))
    ours, expected = sgnn(tokens, batch, tables, None)[0], torch.cat(expected)
    torch.testing.assert_close(ours, expected, atol=1e-5, rtol=1e-5)
    direction, leaves = torch.randn_like(ours), [tokens, *sgnn.parameters()]
    for got, want in zip(*(torch.autograd.grad(output, leaves, direction) for output in (ours, expected)), strict=True):
        assert (got - want).norm() < 1e-5 * want.norm()


def gradients_that_differ(world, scorer):
    model, batches = world.model("bert", scorer=scorer, objectives=["paper"])
    inputs, gradients = inputs_of(batches, 0, 9), []
    for kernel in ("reference", "triton"):
        model.config.kernel = kernel
        gradients.append(torch.autograd.grad(model.to(DEVICE)(**inputs).loss, list(model.parameters())))
    assert all(gradient.any() for gradient in gradients[0])
    return [
        name
        for (name, _), want, got in zip(model.named_parameters(), *gradients, strict=True)
        if not (got - want).norm() < 1e-4 * want.norm()
    ]


@pytest.mark.parametrize("scorer", ["named", "paper"])
def test_the_whole_model_has_the_same_gradients_through_the_triton_kernels(world, scorer):
    assert gradients_that_differ(world, scorer) == []


def test_that_comparison_catches_a_sign_flipped_score_gradient(world, monkeypatch):
    real = ops.sgnn_backward

    def flipped(*arguments):
        scores, previous = real(*arguments)
        return -scores, previous

    monkeypatch.setattr(ops, "sgnn_backward", flipped)
    differing = gradients_that_differ(world, "paper")
    assert {f"dkplm.sgnn.layers.{hop}.scorer.key.weight" for hop in (0, 1)} <= set(differing)


def test_a_batch_with_other_hops_is_refused(world):
    with pytest.raises(ValueError, match="subgraphs of 1 hops"):
        world.model()[0](**inputs_of(world.model(hops=1)[1], 0))


@torch.no_grad()
def test_the_named_scorer_is_a_query_for_each_entity_against_names_vectors_and_directions(world):
    model, batches = world.model()
    encoder, graph, tokenizer = model.dkplm, world.graph, world.tokenizer()
    batch, scorer, width = inputs_of(batches, 0, 9)["batch"], encoder.sgnn.scorer, model.config.hidden_size
    tokens = torch.randn(len(batch.tokens), width)
    table, rows = encoder.sgnn(tokens, batch, encoder.vectors, encoder.relation_keys(tokens))[1][-1]
    texts = [F.layer_norm(text.sum(0), (width,)) for text in tokens.split(batch.token_layout.offsets.diff().tolist())]
    for root, sequence in enumerate(batch.blocks[-1].sequence.tolist()):
        own = F.layer_norm(tokens[batch.mention_token[batch.mention_root == root]].sum(0), (width,))
        query = scorer.query(F.gelu(scorer.dense(torch.cat([own, texts[sequence]]))))
        expected = [0.0]
        for relation in range(graph.num_relations):
            [words] = tokenizer.encode([graph.relation_label(relation)])
            name = F.normalize(encoder.embeddings.word.weight[words.ids].mean(0), dim=0)
            for row, sign in ((signed.incoming(relation), -1), (signed.outgoing(relation), 1)):
                key = torch.cat([name, sign * name, encoder.vectors.relation[row], torch.tensor([sign < 0, sign > 0])])
                expected.append(query @ key + NAME_MATCH * F.cosine_similarity(texts[sequence], name, dim=0))
        torch.testing.assert_close(table[rows[root]], torch.tensor(expected), atol=1e-4, rtol=0)
