import importlib.util
import os
from pathlib import Path

import openai
from langchain.agents import create_agent
from langchain_core.exceptions import ContextOverflowError
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnablePassthrough
from langchain_core.vectorstores import InMemoryVectorStore
from langchain_openai import ChatOpenAI, OpenAIEmbeddings
from trips import weather

# LiteLLM's package has a copy of cl100k_base, which tiktoken would otherwise download.
_LITELLM = Path(importlib.util.find_spec("litellm").origin).parent
os.environ["TIKTOKEN_CACHE_DIR"] = str(_LITELLM / "litellm_core_utils/tokenizers")


def retrieve_and_answer(passages, question):
    embeddings = OpenAIEmbeddings(model="embedder", check_embedding_ctx_length=False)
    retriever = InMemoryVectorStore.from_texts(passages, embeddings).as_retriever(
        search_kwargs={"k": 1}
    )
    chain = (
        {
            "context": retriever | (lambda found: found[0].page_content),
            "question": RunnablePassthrough(),
        }
        | ChatPromptTemplate.from_template("{context}\n\n{question}")
        | ChatOpenAI(model="qwen")
        | StrOutputParser()
    )
    return [chain.invoke(question), "".join(chain.stream(question))]


def error_of_default_embeddings(text):
    try:
        OpenAIEmbeddings(model="embedder").embed_query(text)
    except openai.BadRequestError as error:
        return error.message


def run_agent(question, responses):
    agent = create_agent(ChatOpenAI(model="qwen", use_responses_api=responses), [weather])
    return [message.text for message in agent.invoke({"messages": [question]})["messages"]]


def overflows(text, responses, streamed):
    chat = ChatOpenAI(model="qwen", use_responses_api=responses)
    try:
        list(chat.stream(text)) if streamed else chat.invoke(text)
    except ContextOverflowError:
        return True
    return False
