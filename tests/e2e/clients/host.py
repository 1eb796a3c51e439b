"""host.py NAME: calls the functions of NAME.py for clients_rig.Client. It allows only loopback."""

import asyncio
import importlib
import inspect
import json
import os
import sys
import traceback

other_hosts = []


def refuse_other_hosts(event, arguments):
    if event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    elif event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    else:
        return
    if host not in ("127.0.0.1", b"127.0.0.1"):
        other_hosts.append(repr(host))
        raise PermissionError(f"a client tried to reach {host!r}")


def main():
    answers, sys.stdout = sys.stdout, sys.stderr
    sys.addaudithook(refuse_other_hosts)
    loop = asyncio.new_event_loop()
    for line in sys.stdin:
        url, name, arguments = json.loads(line)
        os.environ.update(OPENAI_BASE_URL=f"{url}/v1", OPENAI_API_KEY="none")
        os.environ.update(ANTHROPIC_BASE_URL=url, ANTHROPIC_API_KEY="none")
        # Without it, LiteLLM's hosted_vllm provider has no address of ours.
        os.environ.update(HOSTED_VLLM_API_BASE=f"{url}/v1")
        try:
            result = getattr(importlib.import_module(sys.argv[1]), name)(*arguments)
            answer = {
                "result": loop.run_until_complete(result) if inspect.isawaitable(result) else result
            }
        except Exception:
            answer = {"failure": traceback.format_exc(limit=-6)}
        print(json.dumps(answer | {"other_hosts": other_hosts}), file=answers, flush=True)


main()
