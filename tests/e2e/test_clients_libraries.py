"""Agent and retrieval libraries at their defaults, through a router. Their code is in clients/."""

import contextlib

import encoder_checkpoints
import pytest
from clients_rig import (
    PLAN,
    QUESTION,
    REPORT,
    SCRIPTS,
    TOO_LONG,
    TRIP,
    Client,
    run_with_kills,
    start_workers,
    token_inside,
)
from scripted import cue
from tool_scripts import KYOTO

pytestmark = pytest.mark.release
either_way = pytest.mark.parametrize("streamed", [False, True], ids=["whole", "streamed"])
TEXTS = ["the stream went on", "a rank froze", "green tea"]


@pytest.fixture(scope="module")
def router(module_fleet, agent_models):
    return module_fleet.router(start_workers(module_fleet, agent_models.items()))


@pytest.fixture(scope="class")
def client(request, router, tmp_path_factory):
    folder = tmp_path_factory.mktemp("client")
    with contextlib.closing(Client(request.cls.program, folder, router)) as client:
        yield client


class TestAgentsSdk:
    program = "with_agents"
    LOOP = ("reasoning_item", "tool_call_item", "tool_call_output_item", "message_output_item")
    DELTAS = (
        ("reasoning_text", "Let me see… <b>"),
        ("function_call_arguments", KYOTO),
        ("output_text", REPORT),
    )

    @either_way
    def test_a_tool_loop(self, client, streamed):
        assert client("run", QUESTION, streamed) == {
            "output": REPORT,
            "agent": "Forecaster",
            "items": list(self.LOOP),
            "requests": 2,
            "deltas": dict(self.DELTAS) if streamed else {},
        }

    @either_way
    def test_a_handoff(self, client, streamed):
        run = client("run", QUESTION, streamed, False, True)
        assert (run["output"], run["agent"]) == (REPORT, "Forecaster")
        assert run["items"] == ["handoff_call_item", "handoff_output_item", *self.LOOP]

    @either_way
    def test_an_output_type_after_a_call(self, client, streamed):
        run = client("run", PLAN, streamed, True)
        assert (run["output"], run["items"]) == (TRIP, list(self.LOOP))

    def test_a_run_survives_killed_ranks(self, client, fleet, agent_models):
        run = run_with_kills(fleet, agent_models["qwen"], client, "run", QUESTION, True)
        assert run == client("run", QUESTION, True)

    def test_an_answer_that_fails_midway_fails_the_run(self, client, fleet, agent_models):
        [worker] = start_workers(fleet, [("qwen", agent_models["qwen"])], faulty=True)
        fleet.inject("nan", nan_token=token_inside(worker.ready(), "report"))
        assert "no token could be chosen" in client("failure", QUESTION, server=worker)


@pytest.mark.parametrize(
    ("model", "api"),
    [("openai:qwen", "OpenAIResponsesModel"), ("anthropic:qwen", "AnthropicModel")],
)
class TestPydanticAi:
    program = "with_pydantic_ai"
    PARTS = ("user-prompt", "thinking", "tool-call", "tool-return", "text")

    @either_way
    def test_a_tool_loop(self, client, model, api, streamed):
        run = client("run", model, QUESTION, streamed)
        assert run == {"output": REPORT, "parts": list(self.PARTS), "api": api}

    @either_way
    def test_an_output_type_after_a_call(self, client, model, api, streamed):
        run = client("run", model, PLAN, streamed, "tool")
        assert (run["output"], run["parts"].count("tool-return")) == (TRIP, 2)

    def test_a_run_survives_killed_ranks(self, client, fleet, agent_models, model, api):
        run = run_with_kills(fleet, agent_models["qwen"], client, "run", model, QUESTION, True)
        assert run == {"output": REPORT, "parts": list(self.PARTS), "api": api}


class TestLiteLlm:
    program = "with_litellm"

    @either_way
    @pytest.mark.parametrize("provider", ["openai", "hosted_vllm", "anthropic"])
    def test_a_tool_loop(self, client, provider, streamed):
        assert client("completion_loop", f"{provider}/qwen", QUESTION, streamed) == REPORT

    @either_way
    def test_a_tool_loop_in_responses(self, client, streamed):
        assert client("responses_loop", QUESTION, streamed) == REPORT

    def test_embeddings(self, client, agent_models):
        for text, vector in zip(TEXTS, client("embed", TEXTS), strict=True):
            expected = encoder_checkpoints.reference_vector(agent_models["embedder"], text)
            assert vector == pytest.approx(expected.tolist(), abs=2e-4)

    @pytest.mark.parametrize("provider", ["hosted_vllm", "cohere"])
    def test_reranking(self, client, agent_models, provider):
        folder = agent_models["reranker"]
        scores = [
            encoder_checkpoints.reference_logits(folder, "tea", t).sigmoid().item() for t in TEXTS
        ]
        order = sorted(range(len(TEXTS)), key=lambda index: -scores[index])
        expected = [[index, pytest.approx(scores[index], abs=2e-4)] for index in order]
        assert client("rerank", provider, "tea", TEXTS) == expected

    @either_way
    @pytest.mark.parametrize("api", ["openai", "anthropic", "responses", "embeddings"])
    def test_an_overflow_is_known(self, client, api, streamed):
        assert client("error_of", api, TOO_LONG, streamed) == "ContextWindowExceededError"

    def test_an_overflow_of_the_kv_cache_is_known(self, client, fleet):
        worker = fleet.worker(fleet.kv_cache_size(tokens=64), name="qwen")
        error = client("error_of", "openai", "1 " * 100, False, server=fleet.router([worker]))
        assert error == "ContextWindowExceededError"


class TestLangChain:
    program = "with_langchain"
    apis = pytest.mark.parametrize("responses", [False, True], ids=["chat", "responses"])

    def test_a_retrieval_chain_answers_from_the_nearest_passage(self, client, agent_models):
        def vector(text):
            return encoder_checkpoints.reference_vector(agent_models["embedder"], text)

        names = ["stream", "rank", "tea"]
        passages = [f"{text} {cue(name)}" for text, name in zip(TEXTS, names, strict=True)]
        chosen = set()
        for question in TEXTS:
            nearest = max(range(3), key=lambda i: vector(passages[i]) @ vector(question))
            assert (
                client("retrieve_and_answer", passages, question) == [SCRIPTS[names[nearest]]] * 2
            )
            chosen.add(nearest)
        assert len(chosen) > 1

    @pytest.mark.parametrize("text", ["A sentence of ordinary words.", "a"])
    def test_its_default_token_ids_are_refused_with_the_cure(self, client, text):
        """The id of "a" is one that the model has too."""
        assert "check_embedding_ctx_length=False" in client("error_of_default_embeddings", text)

    @apis
    def test_an_agent(self, client, responses):
        """In a chat, LangChain does not keep a thought."""
        last = REPORT if responses else SCRIPTS["forgot"]
        result = "2 days of rain in Kyōto 🍵"
        assert client("run_agent", QUESTION, responses) == [QUESTION, "", result, last]

    @apis
    @either_way
    def test_an_overflow_is_known(self, client, responses, streamed):
        assert client("overflows", TOO_LONG, responses, streamed)


class TestOpenApiValidator:
    program = "with_validator"

    def test_the_document_is_valid(self, client, router):
        document = router.call("/openapi.json").json()
        assert client("errors_in", document) == []
        assert client("errors_in", document | {"info": {}}) != []
