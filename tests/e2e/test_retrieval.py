"""/v1/embeddings, /v1/rerank and /v1/score, against `transformers` on small random encoders."""

import base64
import json
import os
import signal

import encoder_checkpoints
import encoder_tokenizers
import numpy as np
import openai
import pytest
import tokenizers
import torch
import transformers
from servers import Worker
from waiting import wait_until

EMBEDDINGS, RERANK, SCORE = "/v1/embeddings", "/v1/rerank", "/v1/score"
CONTEXT = 48
WIDTH = 32
TEXTS = ["the stream", "Hello World, naïve café", "", "привет 世界 😀", 'which "token"\n\u2028']
QUERY = "about their model"
LONG = " ".join(["the", "and", "that", "with", "there", "would", "when"] * 10)
PROMPTS = {"query": "which about: ", "passage": "there: "}


def close(expected):
    return pytest.approx(np.asarray(expected), abs=2e-4)


class Checkpoint:
    """A folder, and what sentence-transformers would compute from it."""

    def __init__(self, folder, family, labels=0):
        self.folder = folder
        encoder_tokenizers.build(family).save(str(folder / "tokenizer.json"))
        config = transformers.AutoConfig.for_model(
            family,
            vocab_size=1600,
            hidden_size=WIDTH,
            intermediate_size=64,
            num_hidden_layers=2,
            num_attention_heads=2,
            max_position_embeddings=CONTEXT + 2 * (family != "bert"),
            initializer_range=0.2,
            num_labels=labels or 1,
        )
        torch.manual_seed(0)
        kind = transformers.AutoModelForSequenceClassification if labels else transformers.AutoModel
        self.model = kind.from_config(config).eval()
        self.model.save_pretrained(folder)
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(folder)

    def write(self, name, content):
        (self.folder / name).parent.mkdir(exist_ok=True)
        (self.folder / name).write_text(json.dumps(content))

    def add_modules(self, *names, default=None, **pooling):
        modules = [
            {"idx": i, "name": str(i), "type": f"sentence_transformers.models.{name}"}
            | {"path": f"{i}_{name}" if i else ""}
            for i, name in enumerate(["Transformer", *names])
        ]
        self.write("modules.json", modules)
        mean = {"word_embedding_dimension": WIDTH, "pooling_mode_mean_tokens": True}
        self.write("1_Pooling/config.json", mean | pooling)
        prompts = {"prompts": PROMPTS, "default_prompt_name": default}
        self.write("config_sentence_transformers.json", prompts)
        return self

    def ids(self, text, most=None, side="right"):
        self.tokenizer.truncation_side = side
        return self.tokenizer(text, truncation=bool(most), max_length=most).input_ids

    @torch.no_grad()
    def mean(self, ids, skipped=0):
        return self.model(torch.tensor([ids])).last_hidden_state[0, skipped:].mean(0).numpy()

    def embed(self, text, dimensions=WIDTH, **truncation):
        vector = self.mean(self.ids(text, **truncation))[:dimensions]
        return vector / np.linalg.norm(vector)

    @torch.no_grad()
    def logit(self, query, document, side="right", **truncation):
        self.tokenizer.truncation_side = side
        pair = self.tokenizer([query], [document], return_tensors="pt", **truncation)
        return self.model(**pair).logits.item()

    def score(self, query, document, **truncation):
        return 1 / (1 + np.exp(-self.logit(query, document, **truncation)))


@pytest.fixture(scope="module")
def embedder(tmp_path_factory):
    return Checkpoint(tmp_path_factory.mktemp("embedder"), "bert").add_modules(
        "Pooling", "Normalize"
    )


@pytest.fixture(scope="module")
def reranker(tmp_path_factory):
    return Checkpoint(tmp_path_factory.mktemp("reranker"), "bert", labels=1)


@pytest.fixture(scope="module")
def embeds(module_fleet, embedder):
    return module_fleet.worker(model=embedder.folder)


@pytest.fixture(scope="module")
def scores(module_fleet, reranker):
    return module_fleet.worker(model=reranker.folder)


def post(server, path, **body):
    call = server.call(path, body)
    assert call.status == 200, call.body()
    return call.json()


def refusal(server, path, **body):
    call = server.call(path, body)
    assert call.status == 400, call.body()[:300]
    return call.error()


def vectors(server, inputs, **fields):
    data = post(server, EMBEDDINGS, input=inputs, **fields)["data"]
    assert [each["index"] for each in data] == list(range(len(data)))
    return np.array([each["embedding"] for each in data])


def scored(server, queries, documents, **fields):
    data = post(server, SCORE, queries=queries, documents=documents, **fields)["data"]
    return np.array([each["score"] for each in data])


def test_the_openai_client_at_its_defaults(embeds, embedder):
    client = openai.OpenAI(base_url=f"{embeds.url}/v1", api_key="unused", max_retries=0)
    answer = client.embeddings.create(model="tiny", input=TEXTS)
    assert np.array([each.embedding for each in answer.data]) == close(
        [embedder.embed(text) for text in TEXTS]
    )
    count = sum(len(embedder.ids(text)) for text in TEXTS)
    assert (answer.usage.prompt_tokens, answer.usage.total_tokens) == (count, count)
    assert (answer.object, answer.model, answer.data[0].object) == ("list", "tiny", "embedding")


@pytest.mark.parametrize("dimensions", [1, 2, 3, WIDTH])
def test_dimensions_and_both_formats(embeds, embedder, dimensions):
    (floats,) = vectors(embeds, QUERY, dimensions=dimensions)
    assert floats == close(embedder.embed(QUERY, dimensions))
    assert floats.dtype == float
    (text,) = vectors(embeds, QUERY, dimensions=dimensions, encoding_format="base64")
    assert base64.b64decode(text, validate=True) == floats.astype("<f4").tobytes()


@pytest.mark.parametrize("name", ["normalize", "use_activation"])
def test_a_vector_as_it_was_pooled(embeds, embedder, name):
    assert vectors(embeds, QUERY, **{name: False})[0] == close(embedder.mean(embedder.ids(QUERY)))


def test_the_most_inputs_and_each_as_if_alone(embeds):
    alone = np.concatenate([vectors(embeds, text) for text in TEXTS[:4]])
    assert (vectors(embeds, TEXTS[:4] * 512) == np.tile(alone, (512, 1))).all()
    assert "the limit is 2048" in refusal(embeds, EMBEDDINGS, input=["a"] * 2049)["message"]


def test_too_long_an_input_is_named(embeds, embedder):
    assert len(vectors(embeds, "the " * (CONTEXT - 2))) == 1
    error = refusal(embeds, EMBEDDINGS, input=["a", "the " * (CONTEXT - 1)])
    assert (error["param"], error["code"]) == ("input[1]", "context_length_exceeded")
    assert f"{CONTEXT + 1} tokens" in error["message"]
    assert '"truncate_prompt_tokens": -1' in error["message"]
    assert "more than" in refusal(embeds, EMBEDDINGS, input="the " * 70_000)["message"]


@pytest.mark.parametrize(
    ("fields", "most", "side"),
    [
        ({"truncate_prompt_tokens": -1}, CONTEXT, "right"),
        ({"truncate_prompt_tokens": 9999}, CONTEXT, "right"),
        ({"truncate_prompt_tokens": 7, "truncation_side": "left"}, 7, "left"),
        ({"truncate": True, "truncation_direction": "Left"}, CONTEXT, "left"),
        ({"truncate": "START"}, CONTEXT, "left"),
        ({"truncation": True}, CONTEXT, "right"),
    ],
)
def test_truncation(embeds, embedder, fields, most, side):
    expected = embedder.embed(LONG, most=most, side=side)
    assert vectors(embeds, [LONG, embedder.ids(LONG)], **fields) == close([expected] * 2)


@pytest.mark.parametrize(
    ("fields", "prompt"),
    [
        ({"prompt_name": "query"}, "query"),
        ({"input_type": "search_query"}, "query"),
        ({"input_type": "document"}, "passage"),
    ],
)
def test_named_prompts(embeds, embedder, fields, prompt):
    assert vectors(embeds, QUERY, **fields)[0] == close(embedder.embed(PROMPTS[prompt] + QUERY))


def test_a_default_prompt_that_is_not_pooled_and_lower_case(fleet, tmp_path):
    model = Checkpoint(tmp_path, "xlm-roberta")
    model.add_modules("Pooling", default="query", include_prompt=False)
    model.write("sentence_bert_config.json", {"max_seq_length": 30, "do_lower_case": True})
    worker = fleet.worker(model=model.folder)
    skipped = len(model.ids(PROMPTS["query"])) - 1
    whole = model.mean(model.ids(PROMPTS["query"] + "hello λόγοσ"), skipped)
    assert vectors(worker, "HELLO ΛΌΓΟΣ")[0] == close(whole)
    assert vectors(worker, "HELLO ΛΌΓΟΣ", dimensions=4)[0] == close(whole[:4])
    assert vectors(worker, "hello", prompt_name="")[0] == close(model.mean(model.ids("hello")))
    assert "is 30 tokens" in refusal(worker, EMBEDDINGS, input=LONG)["message"]

    # To tiktoken, this model's frame is "!" and "#".
    ids = model.ids("hello \u2e80 world")
    assert vectors(worker, ids)[0] == close(model.mean(ids))
    foreign = [0, model.tokenizer.convert_tokens_to_ids("e"), 2]
    assert "check_embedding_ctx" in refusal(worker, EMBEDDINGS, input=foreign)["message"]


def test_token_ids(embeds, embedder):
    ids = embedder.ids(QUERY)
    expected = vectors(embeds, QUERY)
    assert (vectors(embeds, ids) == expected).all()
    assert (vectors(embeds, [ids, ids[1:-1]], add_special_tokens=True) == expected).all()
    bare = vectors(embeds, [QUERY, ids[1:-1]], add_special_tokens=False, normalize=False)
    assert bare == close([embedder.mean(ids[1:-1])] * 2)


@pytest.mark.parametrize("ids", [[[15339, 1917]], [[279, 323]], [[2, 279]], [[279, 3]], [2]])
def test_another_tokenizers_ids_are_refused(embeds, ids):
    assert "check_embedding_ctx_length=False" in refusal(embeds, EMBEDDINGS, input=ids)["message"]


@pytest.mark.release
def test_langchain(embeds, embedder, monkeypatch):
    import langchain_openai
    import tiktoken

    # tiktoken would download its vocabulary. This one has only the single bytes.
    ranks = {bytes([byte]): (byte - ord("!")) % 256 for byte in range(256)}
    encoding = tiktoken.Encoding("bytes", pat_str=".", mergeable_ranks=ranks, special_tokens={})
    monkeypatch.setattr(tiktoken, "get_encoding", lambda name: encoding)
    settings = {"model": "tiny", "base_url": f"{embeds.url}/v1", "api_key": "unused"}
    with pytest.raises(openai.BadRequestError, match="check_embedding_ctx_length=False"):
        langchain_openai.OpenAIEmbeddings(**settings).embed_query(QUERY)
    client = langchain_openai.OpenAIEmbeddings(**settings, check_embedding_ctx_length=False)
    assert np.array(client.embed_query(QUERY)) == close(embedder.embed(QUERY))


def test_a_decoder_without_a_frame_takes_ids_only_when_told(fleet, tmp_path):
    folder = encoder_checkpoints.write(tmp_path / "decoder", "qwen3")
    worker = fleet.worker(model=encoder_checkpoints.add_modules(folder, "lasttoken"))
    ids = post(worker, "/tokenize", prompt=QUERY)["tokens"]
    assert "add_special_tokens" in refusal(worker, EMBEDDINGS, input=ids)["message"]
    assert (vectors(worker, ids, add_special_tokens=False) == vectors(worker, QUERY)).all()


@pytest.mark.release
@pytest.mark.parametrize(
    ("kind", "template", "special", "shows_its_own"),
    [
        ("qwen3", "$A <end>", {"<end>": 151643}, True),  # as Qwen3-Embedding
        ("mistral", "<s> $A </s>", {"<s>": 1, "</s>": 2}, True),  # as e5-mistral
        ("mistral", "<s> $A", {"<s>": 1}, False),  # to tiktoken, any text that starts with a quote
    ],
)
def test_a_decoders_ids_from_tokenize(fleet, tmp_path, kind, template, special, shows_its_own):
    size = max(4000, *special.values()) + 1
    folder = encoder_checkpoints.write(tmp_path, kind, vocab_size=size, hidden_size=12)
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        single=template, special_tokens=list(special.items())
    )
    document = json.loads(tokenizer.to_str())
    document["model"]["vocab"] |= {each["content"]: each["id"] for each in document["added_tokens"]}
    document["model"]["vocab"] |= special
    encoder_checkpoints.write_json(folder / "tokenizer.json", document)
    worker = fleet.worker(model=encoder_checkpoints.add_modules(folder, "lasttoken"))

    texts = [*TEXTS, " the", "  the", "    return a\n", "\nthe  ", " "]
    ids = [post(worker, "/tokenize", prompt=text)["tokens"] for text in texts]
    expected = vectors(worker, texts)
    assert (vectors(worker, ids, add_special_tokens=False) == expected).all()
    assert (vectors(worker, ids, add_special_tokens=True) == expected).all()
    if shows_its_own:
        assert (vectors(worker, ids) == expected).all()
    else:
        assert "add_special_tokens" in refusal(worker, EMBEDDINGS, input=ids)["message"]
    assert "LangChain" in refusal(worker, EMBEDDINGS, input=[[1, 279, 323]])["message"]


def test_spelled_special_tokens(fleet, embeds, embedder):
    text = "the [SEP] that"
    assert vectors(embeds, text)[0] == close(embedder.embed("the [ SEP ] that"))
    allowing = fleet.worker("--allow-special-tokens", model=embedder.folder)
    assert vectors(allowing, text)[0] == close(embedder.embed(text))


@pytest.mark.parametrize("path", [RERANK, "/rerank", "/v2/rerank", "/v1/reranking", "/reranking"])
def test_rerank(scores, reranker, path):
    documents = [TEXTS[0], {"text": TEXTS[1], "title": "unread"}, *TEXTS[2:], TEXTS[0]]
    texts = [*TEXTS, TEXTS[0]]
    answer = post(scores, path, model="tiny", query=QUERY, documents=documents)
    expected = [reranker.score(QUERY, text) for text in texts]
    order = sorted(range(len(texts)), key=lambda i: -expected[i])
    assert answer["results"] == [
        {
            "index": i,
            "relevance_score": pytest.approx(expected[i], abs=1e-4),
            "document": {"text": texts[i]},
        }
        for i in order
    ]
    count = sum(map(len, reranker.tokenizer([QUERY] * len(texts), texts).input_ids))
    assert answer["usage"] == {"prompt_tokens": count, "total_tokens": count}


def test_top_n_without_documents(scores):
    body = {"query": QUERY, "documents": TEXTS, "return_documents": False}
    every = post(scores, RERANK, **body, top_n=99)["results"]
    assert [set(each) for each in every] == [{"index", "relevance_score"}] * len(TEXTS)
    assert post(scores, RERANK, **body, top_n=2)["results"] == every[:2]


def test_rerank_as_tei(scores, reranker):
    body = {"query": QUERY, "texts": TEXTS[:2], "truncate": False, "truncation_direction": "Right"}
    logits = [reranker.logit(QUERY, text) for text in TEXTS[:2]]
    assert post(scores, "/rerank", **body, raw_scores=True, return_text=True) == [
        {"index": i, "score": pytest.approx(logits[i], abs=2e-4), "text": TEXTS[i]}
        for i in np.argsort(logits)[::-1]
    ]
    assert set(post(scores, "/rerank", **body)[0]) == {"index", "score"}


@pytest.mark.parametrize(
    ("first", "second"),
    [("queries", "documents"), ("queries", "items"), ("text_1", "text_2"), ("data_1", "data_2")],
)
def test_score_by_each_name(scores, reranker, first, second):
    answer = post(scores, "/score", **{first: QUERY, second: TEXTS[0]})
    score = pytest.approx(reranker.score(QUERY, TEXTS[0]), abs=1e-4)
    assert answer["data"] == [{"object": "score", "index": 0, "score": score}]


def test_score_one_to_many_and_pairwise(scores, reranker):
    assert scored(scores, [QUERY], TEXTS) == close([reranker.score(QUERY, each) for each in TEXTS])
    assert scored(scores, TEXTS[::-1], TEXTS, use_activation=False) == close(
        list(map(reranker.logit, TEXTS[::-1], TEXTS))
    )


def test_long_pairs(scores, reranker):
    error = refusal(scores, RERANK, query=QUERY, documents=["a", LONG])
    assert (error["param"], error["code"]) == ("documents[1]", "context_length_exceeded")
    assert scored(
        scores, LONG + " a", LONG, truncate_prompt_tokens=20, truncation_side="left"
    ) == close([reranker.score(LONG + " a", LONG, side="left", truncation=True, max_length=20)])
    assert scored(scores, LONG, LONG, max_tokens_per_query=1, max_tokens_per_doc=2) == close(
        [reranker.score("the", "the and")]
    )
    # A client of Cohere knows nothing of this model's shorter context.
    query = "the " * 30
    assert scored(scores, query, LONG, max_tokens_per_doc=4000) == close(
        [reranker.score(query, LONG, truncation="only_second", max_length=CONTEXT)]
    )
    refusal(scores, RERANK, query=LONG, documents=["a"], max_tokens_per_doc=4000)


def test_a_query_within_its_limit_is_not_cut_for_a_long_document(scores):
    body = {"query": "the " * 20, "documents": ["a", "the " * 40], "max_tokens_per_query": 20}
    error = refusal(scores, RERANK, **body)
    assert (error["param"], error["code"]) == ("documents[1]", "context_length_exceeded")


def test_a_prompt_does_not_count_towards_the_limit_of_a_query(embeds):
    cut = scored(embeds, LONG, TEXTS, prompt_name="query", max_tokens_per_query=2)
    assert (cut == scored(embeds, "the and", TEXTS, prompt_name="query")).all()


def test_an_embedding_model_scores_by_cosine(embeds, embedder):
    documents = np.array([embedder.embed(text) for text in TEXTS])
    assert scored(embeds, TEXTS[::-1], TEXTS) == close((documents[::-1] * documents).sum(1))
    cosines = documents @ embedder.embed(PROMPTS["query"] + QUERY)
    results = post(embeds, RERANK, query=QUERY, documents=TEXTS, prompt_name="query")["results"]
    assert [each["index"] for each in results] == list(np.argsort(-cosines))
    assert np.array([each["relevance_score"] for each in results]) == close(-np.sort(-cosines))


@pytest.mark.parametrize(
    ("path", "body", "param", "words"),
    [
        (EMBEDDINGS, {}, "input", "is required"),
        (EMBEDDINGS, {"input": []}, "input", "must not be empty"),
        (EMBEDDINGS, {"input": [[]]}, "input[0]", "must not be empty"),
        (EMBEDDINGS, {"input": ["a", None]}, "input[1]", "must be a string"),
        (EMBEDDINGS, {"input": [2, "a"]}, "input", "only token ids"),
        (EMBEDDINGS, {"input": [2, -1, 3]}, "input", "from 0 to 1599"),
        (EMBEDDINGS, {"input": "", "add_special_tokens": False}, "input", "no tokens"),
        (EMBEDDINGS, {"input": "a", "dimensions": WIDTH + 1}, "dimensions", str(WIDTH)),
        (EMBEDDINGS, {"input": "a", "encoding_format": "bytes"}, "encoding_format", "base64"),
        (EMBEDDINGS, {"input": "a", "embed_dtype": "float16"}, "embed_dtype", "not supported"),
        (EMBEDDINGS, {"input": "a", "prompt_name": "x"}, "prompt_name", '"query", "passage"'),
        (EMBEDDINGS, {"input": "a", "input_type": "x"}, "input_type", '"query", "passage"'),
        (EMBEDDINGS, {"input": [2, 3], "prompt_name": "query"}, "input", "must be text"),
        (EMBEDDINGS, {"input": "a", "truncate_prompt_tokens": 2}, "truncate_prompt_tokens", "3"),
        (EMBEDDINGS, {"input": "a", "truncation_side": "top"}, "truncation_side", "left"),
        (EMBEDDINGS, {"input": LONG, "truncate": "NONE"}, "input", "maximum context length"),
        (RERANK, {"documents": ["a"]}, "query", "is required"),
        (RERANK, {"query": ["a"], "documents": ["a"]}, "query", "one text"),
        (RERANK, {"query": "a", "documents": [{"image": "b"}]}, "documents[0]", "`text`"),
        (RERANK, {"query": "a", "documents": ["a"], "texts": ["a"]}, "texts", "combined"),
        (RERANK, {"query": "a", "documents": "a", "rank_fields": ["t"]}, "rank_fields", "support"),
        (RERANK, {"query": "a", "documents": "a", "top_n": -1}, "top_n", "0"),
        (SCORE, {"text_1": ["a", "b"], "text_2": ["c"]}, "text_1", "one for each"),
    ],
)
def test_refusals(embeds, path, body, param, words):
    error = refusal(embeds, path, **body)
    assert error["param"] == param
    assert words in error["message"]


def test_the_wrong_kind_of_model(fleet, embeds, scores, tmp_path):
    assert "use /v1/rerank" in refusal(scores, EMBEDDINGS, input="a")["message"]
    assert "use /v1/embeddings" in refusal(embeds, "/v1/completions", prompt="a")["message"]
    assert "generates text" in refusal(fleet.worker(), RERANK, query="a", texts="b")["message"]
    classifier = fleet.worker(model=Checkpoint(tmp_path, "bert", labels=3).folder)
    assert "3 labels" in refusal(classifier, SCORE, queries="a", documents="b")["message"]


@pytest.fixture(scope="module")
def wide(module_fleet, tmp_path_factory):
    folder = encoder_checkpoints.write(
        tmp_path_factory.mktemp("wide"),
        "qwen3",
        hidden_size=8192,
        intermediate_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        max_position_embeddings=4096,
    )
    return module_fleet.worker(model=encoder_checkpoints.add_modules(folder, "lasttoken"))


@pytest.mark.release
@pytest.mark.parametrize("encoding_format", ["base64", "float"])
def test_the_most_inputs_at_4096_dimensions(fleet, wide, encoding_format):
    fields = {"dimensions": 4096, "encoding_format": encoding_format}
    every = vectors(fleet.router([wide]), ["a", "b"] * 1024, **fields)
    assert len(every) == 2048
    assert (every[-2:] == vectors(wide, ["a", "b"], **fields)).all()


@pytest.mark.release
def test_what_a_small_body_can_ask_for_is_bounded(wide):
    assert "room for 1024" in refusal(wide, EMBEDDINGS, input=["a"] * 1025)["message"]
    error = refusal(wide, RERANK, query="a", documents=["1" * 4000] * 1100)
    assert "more than 4194304 tokens" in error["message"]


def test_through_a_router(fleet, embeds, scores):
    for worker, path, body in [
        (embeds, EMBEDDINGS, {"input": TEXTS * 400}),
        (scores, "/v2/rerank", {"query": QUERY, "documents": TEXTS}),
        (scores, SCORE, {"queries": QUERY, "documents": TEXTS}),
    ]:
        router = fleet.router([worker])
        assert router.call(path, body).answer() == worker.call(path, body).answer()
    assert post(router, "/rerank", query=QUERY, texts=TEXTS) == post(
        scores, "/rerank", query=QUERY, texts=TEXTS
    )
    assert refusal(router, RERANK, query=QUERY, documents=[LONG])["param"] == "documents[0]"
    assert "/v1/embeddings" in refusal(router, EMBEDDINGS, input="a")["message"]


def test_a_large_batch_leaves_room_for_a_query(fleet, embedder):
    """LangChain sends 1,000 texts at once, which is more sequences than the queue has places."""
    worker = fleet.worker(model=embedder.folder, faulty=True)
    hold = fleet.inject("hold", worker, phase="attention", layer=1)
    batch = worker.call(EMBEDDINGS, {"input": ["a"] * 1000, "dimensions": 1})
    worker.wait_for_sequences(1000)
    query = worker.call(EMBEDDINGS, {"input": QUERY})
    worker.wait_for_sequences(1001)
    hold.unlink()
    assert (len(batch.json()["data"]), len(query.json()["data"])) == (1000, 1)


@pytest.mark.slow
@pytest.mark.parametrize("path", [EMBEDDINGS, RERANK])
def test_a_frozen_rank_does_not_change_the_answer(fleet, embedder, reranker, path):
    model = embedder if path == EMBEDDINGS else reranker
    flags = ["--stall-timeout=1s", "--restart-after=1.5s"]
    workers = [fleet.worker(*flags, model=model.folder, faulty=True) for _ in range(2)]
    router = fleet.router(workers, "--stall-timeout=1s")
    body = {"input": TEXTS * 40} if path == EMBEDDINGS else {"query": "a", "documents": TEXTS * 40}
    expected = router.call(path, body).answer()

    holds = {each: fleet.inject("hold", each, phase="attention", layer=1) for each in workers}
    call = router.call(path, body)
    victim = wait_until(lambda: next(filter(Worker.is_held, workers), None))
    os.kill(victim.rank_pids()[0], signal.SIGSTOP)
    for hold in holds.values():
        hold.unlink()
    assert call.answer() == expected
    victim.wait_for_incident()
