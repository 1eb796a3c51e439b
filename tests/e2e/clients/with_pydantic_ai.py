from pydantic_ai import Agent
from trips import Trip, weather

OUTPUTS = {"text": str, "tool": Trip}


async def run(model, question, streamed, output="text"):
    agent = Agent(model, tools=[weather], output_type=OUTPUTS[output])
    if streamed:
        async with agent.run_stream(question) as result:
            answer = await result.get_output()
    else:
        result = await agent.run(question)
        answer = result.output
    return {
        "output": answer if output == "text" else answer.model_dump(),
        "parts": [part.part_kind for message in result.all_messages() for part in message.parts],
        "api": type(agent.model).__name__,
    }
