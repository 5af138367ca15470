"""Has agent frameworks and coding agents finish a task through a running server.

    python -m venv agents && agents/bin/pip install -r scripts/agent-requirements.txt
    lockstep serve -m ibm-granite/granite-4.0-350m -c 32768 --temp 0 &
    agents/bin/python scripts/check_agents.py http://127.0.0.1:8080 [NAME...]

The packages `claude-agent-sdk` and `openai-codex-cli-bin` hold the two coding agents' programs.

A NAME picks the checks that start with it. A framework must answer two questions in one
conversation, each with a tool, and the second as a stream. Claude Code must read a file, and Codex
must call a tool of an MCP server. Each runs in an empty home, and has no tool that writes.

No answer can be guessed, so the model must be one that was trained for tools. That takes minutes,
which is why this is not among the tests.
"""

import asyncio
import functools
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

# The user's own settings could send a client to a provider, or give the server a key.
for variable in list(os.environ):
    if variable.upper().startswith(("ANTHROPIC_", "CLAUDE", "OPENAI_", "LANGCHAIN_", "LANGSMITH_")):
        del os.environ[variable]

# The frameworks read these when they are imported, so each check imports its own.
os.environ |= {
    "LANGSMITH_TRACING": "false",
    "NO_PROXY": "*",
    "no_proxy": "*",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "OTEL_SDK_DISABLED": "true",
}

MODEL = "local"  # The server answers with its own model, whatever this is.
KEY = "none"
QUESTIONS = ["Which locker does Ann have?", "What is the code of that locker?"]
LOCKER, CODE = 417, "90352"
PATIENCE = 1800  # seconds


def find_locker(person: str) -> str:
    """Finds the number of a person's locker."""
    return f"Locker {LOCKER}" if person == "Ann" else "There is no such person."


def get_code(locker: int) -> str:
    """Gets the code that opens a locker."""
    return f"The code is {CODE}" if locker == LOCKER else "There is no such locker."


# Each check returns the last answer.


async def with_pydantic_ai(route: str, url: str) -> str:
    from pydantic_ai import Agent
    from pydantic_ai.models.anthropic import AnthropicModel
    from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
    from pydantic_ai.providers.anthropic import AnthropicProvider
    from pydantic_ai.providers.openai import OpenAIProvider

    if route == "anthropic":
        model = AnthropicModel(MODEL, provider=AnthropicProvider(base_url=url, api_key=KEY))
    else:
        kind = OpenAIChatModel if route == "chat" else OpenAIResponsesModel
        model = kind(MODEL, provider=OpenAIProvider(base_url=f"{url}/v1", api_key=KEY))
    agent = Agent(model, tools=[find_locker, get_code])
    first = await agent.run(QUESTIONS[0])
    async with agent.run_stream(QUESTIONS[1], message_history=first.all_messages()) as second:
        return await second.get_output()


async def with_openai_agents(route: str, url: str) -> str:
    import agents
    import openai

    kind = agents.OpenAIChatCompletionsModel if route == "chat" else agents.OpenAIResponsesModel
    agent = agents.Agent(
        name="Porter",
        model=kind(MODEL, openai.AsyncOpenAI(base_url=f"{url}/v1", api_key=KEY)),
        tools=[agents.function_tool(find_locker), agents.function_tool(get_code)],
    )
    first = await agents.Runner.run(agent, QUESTIONS[0])
    history = [*first.to_input_list(), {"role": "user", "content": QUESTIONS[1]}]
    second = agents.Runner.run_streamed(agent, history)
    async for _ in second.stream_events():
        pass
    return second.final_output


async def with_langchain(route: str, url: str) -> str:
    from langchain.agents import create_agent
    from langchain_anthropic import ChatAnthropic
    from langchain_openai import ChatOpenAI

    if route == "anthropic":
        model = ChatAnthropic(model=MODEL, base_url=url, api_key=KEY)
    else:
        model = ChatOpenAI(
            model=MODEL, base_url=f"{url}/v1", api_key=KEY, use_responses_api=route == "responses"
        )
    agent = create_agent(model, tools=[find_locker, get_code])
    first = await agent.ainvoke({"messages": [("user", QUESTIONS[0])]})
    history = {"messages": [*first["messages"], ("user", QUESTIONS[1])]}
    events = agent.astream(history, stream_mode=["messages", "values"])
    states = [state async for mode, state in events if mode == "values"]
    return states[-1]["messages"][-1].text


async def with_claude_code(url: str) -> str:
    import claude_agent_sdk as sdk

    with tempfile.TemporaryDirectory() as home:
        options = sdk.ClaudeAgentOptions(
            model=MODEL,
            cwd=home,
            tools=["Read"],
            max_turns=4,
            env={
                "HOME": home,
                "CLAUDE_CONFIG_DIR": home,
                "ANTHROPIC_BASE_URL": url,
                "ANTHROPIC_API_KEY": KEY,
                "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
                "CLAUDE_CODE_MAX_OUTPUT_TOKENS": "200",
                "DISABLE_AUTOUPDATER": "1",
                "DISABLE_ERROR_REPORTING": "1",
                "DISABLE_TELEMETRY": "1",
            },
        )
        (Path(home) / "code.txt").write_text(f"The code is {CODE}.\n")
        task = f"Read the file {home}/code.txt and tell me the code in it."
        messages = [message async for message in sdk.query(prompt=task, options=options)]
    return next(one.result for one in messages if isinstance(one, sdk.ResultMessage))


CODEX_SETTINGS = """
model = "{model}"
model_provider = "lockstep"
model_instructions_file = "{home}/instructions.md"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
features.plugins = false
features.apps = false
agents.enabled = false
features.goals = false
features.shell_tool = false
skills.bundled.enabled = false

[model_providers.lockstep]
name = "Lockstep"
base_url = "{url}/v1"
wire_api = "responses"

[mcp_servers.lockers]
command = '{python}'
args = ['{script}', '--mcp']
startup_timeout_sec = 120
required = true
"""


def serve_mcp() -> None:
    from mcp.server import MCPServer
    from mcp.types import ToolAnnotations

    server = MCPServer("lockers")
    server.add_tool(get_code, annotations=ToolAnnotations(read_only_hint=True))
    server.run()


async def with_codex(url: str) -> str:
    from codex_cli_bin import bundled_codex_path

    command = [bundled_codex_path(), "exec", "--skip-git-repo-check", "--sandbox", "read-only"]
    # Codex wants a home outside the system's temporary folder.
    with tempfile.TemporaryDirectory(dir=Path.cwd()) as home:
        settings = CODEX_SETTINGS.format(
            model=MODEL, home=home, url=url, python=sys.executable, script=Path(__file__).resolve()
        )
        (Path(home) / "config.toml").write_text(settings)
        # Codex's own instructions are thousands of tokens, which a small model gets lost in.
        (Path(home) / "instructions.md").write_text("Answer with the help of your tools.")
        return subprocess.run(
            [*command, f"What is the code of locker {LOCKER}?"],
            cwd=home,
            env={"PATH": os.environ["PATH"], "HOME": home, "CODEX_HOME": home},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            text=True,
            check=True,
            timeout=PATIENCE,
        ).stdout


def all_checks() -> dict[str, Callable[[str], Awaitable[str]]]:
    checks: dict[str, Callable[[str], Awaitable[str]]] = {
        f"{name}/{route}": functools.partial(check, route)
        for name, check, routes in [
            ("pydantic-ai", with_pydantic_ai, ["chat", "responses", "anthropic"]),
            ("openai-agents", with_openai_agents, ["chat", "responses"]),
            ("langchain", with_langchain, ["chat", "responses", "anthropic"]),
        ]
        for route in routes
    }
    return checks | {"claude-code/anthropic": with_claude_code, "codex/responses": with_codex}


async def main(url: str, *names: str) -> int:
    chosen = {name: check for name, check in all_checks().items() if name.startswith(names or "")}
    if not chosen:
        sys.exit(f"no check starts with that; there are {', '.join(all_checks())}")
    failures = 0
    for name, check in chosen.items():
        start = time.monotonic()
        try:
            answer = await asyncio.wait_for(check(url.rstrip("/")), PATIENCE)
            passed = CODE in answer
        except Exception as error:
            answer, passed = f"{type(error).__name__}: {error}", False
        failures += not passed
        verdict = "passed" if passed else "FAILED"
        print(f"{verdict:8} {name} ({time.monotonic() - start:.0f} s): {answer!r}", flush=True)
    return min(failures, 1)


if __name__ == "__main__":
    if sys.argv[1:] == ["--mcp"]:
        serve_mcp()
    else:
        sys.exit(asyncio.run(main(*sys.argv[1:])) if len(sys.argv) > 1 else __doc__)
