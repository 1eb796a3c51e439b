import contextlib
import io

from agents import Agent, Runner, function_tool
from trips import Trip, weather


async def run(question, streamed, typed=False, handed_off=False):
    tools = [function_tool(weather)]
    agent = Agent("Forecaster", model="qwen", tools=tools, output_type=Trip if typed else None)
    if handed_off:
        agent = Agent("Desk", model="qwen", instructions="Pass it on.", handoffs=[agent])
    deltas = {}
    if streamed:
        result = Runner.run_streamed(agent, question)
        async for event in result.stream_events():
            if event.type == "raw_response_event" and event.data.type.endswith(".delta"):
                kind = event.data.type.split(".")[1]
                deltas[kind] = deltas.get(kind, "") + event.data.delta
    else:
        result = await Runner.run(agent, question)
    return {
        "output": result.final_output.model_dump() if typed else result.final_output,
        "agent": result.last_agent.name,
        "items": [item.type for item in result.new_items],
        "requests": result.context_wrapper.usage.requests,
        "deltas": deltas,
    }


async def failure(question):
    try:
        return await run(question, streamed=True)
    except Exception as error:
        return str(error)


def execute(code):
    """What a program prints."""
    with contextlib.redirect_stdout(io.StringIO()) as output:
        exec(code, {})
    return output.getvalue()
