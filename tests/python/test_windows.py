"""The Windows program under Wine, beside the Linux one.

LOCKSTEP_WINDOWS_BIN names lockstep.exe, and WINEPREFIX may name a prefix for it.
"""

import json
import os
import re
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import openai
import pytest
from http_server import PATIENCE, Server, parse_events, wait_for
from mock_hub import Hub
from terminal import CTRL_C, Terminal
from thinking_caller import ADD_SCHEMA, SCRIPT, TEMPLATE

pytestmark = pytest.mark.skipif(
    not os.environ.get("LOCKSTEP_WINDOWS_BIN"),
    reason="set LOCKSTEP_WINDOWS_BIN to the lockstep.exe that `scripts/cross.sh windows` builds",
)

# No single code page has all of these.
UNICODE = "ñ моделі 模型 🦙"
ENDLESS = ["--ignore-eos", "-c", 128, "--context-shift", "--logit-bias", "z=50", "-t", 1]
HELLO = [{"role": "user", "content": UNICODE}]


def on_drive(path):
    """Wine has the root folder as a drive."""
    return "Z:" + str(path).replace("/", "\\")


def for_windows(arguments):
    return [on_drive(item) if isinstance(item, Path) else str(item) for item in arguments]


class WindowsServer(Server):
    def __init__(self, windows, *flags):
        self.start(windows.command("serve", "--port", 0, "-t", 1, *flags), None)

    def stop(self):
        """Wine makes Ctrl-C of a SIGINT."""
        self.process.send_signal(signal.SIGINT)
        try:
            assert self.process.wait(PATIENCE) == 0, self.log()
        finally:
            self.process.kill()
            self.folder.cleanup()


@pytest.fixture(scope="module")
def windows(lockstep):
    """Runs lockstep.exe as the `lockstep` fixture runs its program, with paths on a drive."""
    program = Path(os.environ["LOCKSTEP_WINDOWS_BIN"]).resolve()
    assert program.is_file(), f"{program} is not built"

    class WindowsProgram(type(lockstep)):
        def __call__(self, *args, env=None, **options):
            variables = dict(zip(env or {}, for_windows((env or {}).values()), strict=True))
            command = self.command(*args)[1:]
            return super().__call__(*command, env=variables, **options)

        def command(self, *args):
            return ["wine", str(program), *for_windows(args)]

        def script(self, folder, *lines):
            """Runs a batch file, in which %L% is the program."""
            (folder / "script.bat").write_text("\r\n".join(["@echo off", *lines, ""]))
            command = ["cmd", "/c", on_drive(folder / "script.bat")]
            return super().__call__(*command, env={"L": on_drive(program)})

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WINEDEBUG", "-all")
        patch.setenv("LC_ALL", "C.UTF-8")  # in which Wine reads arguments and file names
        # While this shell lasts, Wine's services do not start again for each program.
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(["wine", "cmd"], **pipes) as shell:
            assert shell.stdout.read(1), "Wine does not start"
            yield WindowsProgram("wine")
            shell.stdin.write(b"exit\r\n")


@pytest.fixture(params=["linux to windows", "windows to linux"])
def systems(request, lockstep, windows):
    """The program that saves something, and the one that takes it up."""
    return (lockstep, windows) if request.param.startswith("linux") else (windows, lockstep)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / UNICODE).mkdir()
    return tmp_path / UNICODE


def test_selftest_passes_on_the_instruction_sets_that_linux_finds(lockstep, windows):
    assert windows.json("selftest") == lockstep.json("selftest")


def test_a_real_model_gives_the_same_log_probabilities(lockstep, windows, small_gguf):
    flags = ["run", "-m", small_gguf, "-c", 256, "-t", 1, "-n", 24, "--seed", 7, "--n-probs", 5]
    ours, theirs = (program.json(*flags, "Why is the sky blue?") for program in (lockstep, windows))
    assert len(ours["completion_probabilities"]) == 24
    # Each number is printed with the digits that tell it from every other.
    for field in ("tokens", "content", "completion_probabilities"):
        assert theirs[field] == ours[field]


def test_a_jpeg_gives_the_same_log_probabilities(lockstep, windows, fixtures):
    flags = ["run", "-m", fixtures / "vision/qwen3-vl", "-c", 256, "-t", 1, "-n", 4, "--ignore-eos"]
    flags += ["--seed", 7, "--n-probs", 5, "--image", fixtures / "codecs/progressive.jpg"]
    ours, theirs = (program.json(*flags, "What?") for program in (lockstep, windows))
    assert len(ours["completion_probabilities"]) == 4
    for field in ("tokens", "content", "completion_probabilities"):
        assert theirs[field] == ours[field]


def test_a_result_verifies_on_the_other_system(systems, tiny, folder):
    first, second = systems
    result = first.json("run", "-m", tiny, "-t", 1, "-n", 20, "--seed", 1, "--n-probs", 3, UNICODE)
    (folder / "result.json").write_text(json.dumps(result))
    assert second.json("verify", folder / "result.json", "-m", tiny, "-t", 1)["match"]


def test_a_state_file_loads_on_the_other_system(systems, fixtures, folder):
    first, second = systems
    flags = ["run", "-m", fixtures / "models/qwen35", "-t", 1, "-n", 8, "--seed", 1, "--raw"]
    flags += ["--session", folder / "state", "the cat sat on the mat. " * 8]
    cold, warm = first.json(*flags), second.json(*flags)
    assert cold["timings"]["cache_n"] == 0
    assert warm["timings"]["cache_n"] > cold["timings"]["prompt_n"] // 2
    assert warm["tokens"] == cold["tokens"]


def test_a_half_done_batch_resumes_on_the_other_system(systems, tiny, folder, monkeypatch):
    first, second = systems
    monkeypatch.chdir(tiny.parent)  # Results name the model as it was given.
    requests, results = folder / "in.jsonl", folder / "out.jsonl"
    bodies = [{"prompt": f"{UNICODE} {i}", "max_tokens": 8, "logprobs": 2} for i in range(6)]
    requests.write_text("".join(json.dumps(body) + "\r\n" for body in bodies))
    flags = ["batch", "-m", tiny.name, "-t", 1, "-i", requests, "-o", results]
    clock = {"SOURCE_DATE_EPOCH": 1_700_000_000}
    first(*flags, env=clock)
    whole = results.read_bytes()
    # The last line is torn, and the first is a failure, which a copy of the file must replace.
    stored = b"".join(whole.splitlines(keepends=True)[:4])[:-30]
    results.write_bytes(stored.replace(b'"status_code":200', b'"status_code":500', 1))
    assert "4 in this run" in second(*flags, env=clock).stderr
    assert results.read_bytes() == whole


def test_a_batch_locks_its_output_and_stops_on_ctrl_c(windows, tiny, folder):
    endless = {"prompt": "a", "max_tokens": -1, "ignore_eos": True, "ctx_shift": True}
    requests, results = folder / "in.jsonl", folder / "out.jsonl"
    requests.write_text(f'{{"prompt": "a", "max_tokens": 1}}\n{json.dumps(endless)}\n')
    flags = ["batch", "-m", tiny, "-c", 128, "-t", 1, "-i", requests, "-o", results]
    with subprocess.Popen(windows.command(*flags), stderr=subprocess.DEVNULL) as running:
        try:
            wait_for(lambda: results.exists() and b"\n" in results.read_bytes())
            assert "another batch is writing" in windows(*flags, status=1).stderr
            running.send_signal(signal.SIGINT)
            assert running.wait(PATIENCE) == 1
        finally:
            running.kill()
    assert results.read_bytes().count(b"\n") == 1


@pytest.mark.parametrize("quant", ["Q8_0", "Q4_0"])
def test_convert_writes_the_same_bytes(lockstep, windows, tiny, folder, quant):
    lockstep("convert", tiny, folder / "linux.gguf", "--quant", quant)
    windows("convert", tiny, folder / "windows.gguf", "--quant", quant)
    assert (folder / "windows.gguf").read_bytes() == (folder / "linux.gguf").read_bytes()
    assert len(list(folder.iterdir())) == 2


def test_arguments_and_streams_keep_their_bytes(lockstep, windows, tiny_copy, scripted):
    flags = ["tokenize", "-m", tiny_copy]
    for text in ["*", f'/a "{UNICODE}" \\', "~/a"]:
        assert windows(*flags, text).stdout == lockstep(*flags, text).stdout
    piped = f"{UNICODE}\x1a\r\nafter Ctrl-Z"
    assert windows(*flags, stdin=piped).stdout == lockstep(*flags, stdin=piped).stdout
    answer = f"{UNICODE}\n\r\n\x1a."
    assert windows("run", scripted(answer), "-t", 1, "/what?").stdout == answer


def test_a_path_in_the_form_of_windows_is_a_model(windows, scripted, tmp_path):
    model = scripted("Yes.")
    done = windows.script(
        tmp_path,
        f"cd /d {on_drive(tmp_path)}",
        f"set USERPROFILE={on_drive(tmp_path)}",
        rf"%L% run .\{model.name} hi <NUL",
        rf"%L% run ~\{model.name} hi <NUL",
        rf"%L% run -m ~\{model.name} hi <NUL",
        *(rf"%L% run {start}\absent hi <NUL" for start in ("C:", ".", "~")),
        "exit 0",
    )
    assert done.stdout == "Yes." * 3
    assert len(re.findall(r"error: .*\\absent", done.stderr)) == 3
    assert "is no model" not in done.stderr


def test_unread_input_gets_the_advice_of_cmd(windows, tiny, tmp_path):
    done = windows.script(tmp_path, f"%L% tokenize -m {on_drive(tiny)} hi <%0")
    assert "<NUL silences this" in done.stderr


def test_a_reader_that_leaves_is_no_failure(windows, tiny):
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(windows.command("run", tiny, *ENDLESS, "hi"), **pipes) as program:
        assert program.stdout.read(1) == b"z"
        program.stdout.close()
        assert (program.stderr.read(), program.wait()) == (b"", 0)


def test_completions_and_the_manual_have_every_command(lockstep, windows):
    assert windows("completions", "bash").stdout == lockstep("completions", "bash").stdout
    sections = [re.findall(r"\.S[HS] .*\n", each("manual").stdout) for each in (lockstep, windows)]
    assert sections[0] == sections[1] != []


def test_ctrl_c_stops_an_answer(windows, tiny):
    with Terminal(*windows.command("run", tiny, *ENDLESS, "hi")) as terminal:
        terminal.expect("z")
        terminal.type(CTRL_C)
        terminal.expect("interrupted")
        assert terminal.exit_status() == 1


def test_chat_on_a_console(windows, scripted, folder):
    def enter(keys, shown):
        terminal.expect(">")
        terminal.wait_for_raw_mode()
        terminal.type(keys)
        terminal.expect(shown)

    with Terminal(*windows.command("chat", scripted("Так."), "-c", 512, "-t", 1)) as terminal:
        enter("ñ моделі 模型\r", "Так")
        enter("discarded", "discarded")
        terminal.type(CTRL_C)
        enter("one\\\r", r"\.\.\.")
        terminal.type("two\r")
        terminal.expect("Так")
        enter("/bye\r\rpasted\r", r"pasted(.|\n)*\.\.\.")
        terminal.type("\r")
        terminal.expect("Так")
        enter(f"/save {on_drive(folder.parent)}\\чат\r", "Saved")
        terminal.expect(">")
        terminal.type("/bye\r")
        assert terminal.exit_status() == 0
    messages = json.loads((folder.parent / "чат").read_text())["messages"]
    sent = ["ñ моделі 模型", "one\ntwo", "/bye\n\npasted"]
    assert [message["content"] for message in messages[::2]] == sent


@pytest.fixture(scope="module")
def server(windows, tiny):
    with WindowsServer(windows, "-m", tiny, "-c", 256, "--embedding", tiny) as started:
        yield started


def client_of(server):
    return openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0)


def test_openais_client_gets_the_answers_of_the_linux_server(server, tiny_server):
    ours, theirs = client_of(tiny_server), client_of(server)
    request = {"model": "any", "messages": HELLO, "max_tokens": 12, "seed": 3, "logprobs": True}
    expected = ours.chat.completions.create(**request).choices[0]
    assert theirs.chat.completions.create(**request).choices[0] == expected
    chunks = theirs.chat.completions.create(**request, stream=True)
    assert "".join(c.choices[0].delta.content or "" for c in chunks) == expected.message.content

    form = {"type": "json_schema", "json_schema": {"name": "sum", "schema": ADD_SCHEMA}}
    request |= {"response_format": form, "max_tokens": 100}
    content = theirs.chat.completions.create(**request).choices[0].message.content
    assert json.loads(content).keys() == {"a", "b"}
    assert content == ours.chat.completions.create(**request).choices[0].message.content

    texts = {"model": "any", "input": [UNICODE, "two"]}
    assert theirs.embeddings.create(**texts).data == ours.embeddings.create(**texts).data
    with pytest.raises(openai.BadRequestError, match="tokens"):
        theirs.embeddings.create(model="any", input="long " * 3000)
    with pytest.raises(openai.NotFoundError):
        theirs.responses.retrieve("resp_absent")


def test_openais_client_gets_a_tool_call(windows, scripted):
    tools = [{"type": "function", "function": {"name": "add", "parameters": ADD_SCHEMA}}]
    flags = ["-m", scripted(*SCRIPT), "--chat-template", TEMPLATE, "--temp", 0]
    with WindowsServer(windows, *flags) as caller:
        reply = client_of(caller).chat.completions.create(model="any", messages=HELLO, tools=tools)
    call = reply.choices[0].message.tool_calls[0].function
    assert (call.name, json.loads(call.arguments)) == ("add", {"a": 2, "b": 3})


def test_ps_lists_the_servers_model(windows, server):
    assert "llama" in windows("ps", "--port", server.port).stdout


def test_a_port_in_use_and_a_unix_socket_are_refused(windows, server, tiny, tmp_path):
    taken = windows("serve", "-m", tiny, "--port", server.port, status=1)
    assert f"cannot listen on port {server.port}" in taken.stderr
    path = tmp_path / "a.sock"
    refused = windows("serve", "-m", tiny, "--host", path, status=1)
    assert "no Unix sockets" in refused.stderr and not path.exists()


def test_ctrl_c_drains_the_server_and_a_second_ends_its_streams(windows, tiny):
    with WindowsServer(windows, "-m", tiny, *ENDLESS, "--shutdown-timeout", PATIENCE) as draining:
        response = draining.begin(
            "/v1/completions", {"prompt": "a", "stream": True, "max_tokens": -1}
        ).getresponse()
        with ThreadPoolExecutor(1) as pool:
            text = pool.submit(response.read)
            draining.process.send_signal(signal.SIGINT)
            wait_for(lambda: draining.request("/health").status == 503)
            assert not text.done()
            draining.process.send_signal(signal.SIGINT)
            assert parse_events(text.result().decode())[-1]["error"]["code"] == 503
        assert draining.process.wait(PATIENCE) == 0


@pytest.fixture
def hub(scripted, folder, monkeypatch):
    for name in list(os.environ):
        if name.upper().startswith(("HF_", "HUGGING", "TRANSFORMERS_")) or "proxy" in name.lower():
            monkeypatch.delenv(name)
    hub = Hub({path.name: path.read_bytes() for path in scripted("Yes.").iterdir()})
    monkeypatch.setenv("HF_ENDPOINT", hub.front.url)
    monkeypatch.setenv("HF_HOME", on_drive(folder))
    yield hub
    hub.close()


def test_a_download_is_interrupted_resumed_listed_run_and_removed(windows, hub, folder):
    released = threading.Event()
    weights = hub.files["model.safetensors"]

    def stall(request):
        request.reply(200, body=weights[:400_000], length=len(weights))
        return released.wait(PATIENCE)

    hub.storage.fault = stall
    with subprocess.Popen(windows.command("pull", "owner/model"), stderr=subprocess.PIPE) as pull:
        wait_for(
            lambda: any(path.stat().st_size > 100_000 for path in folder.rglob("*.incomplete"))
        )
        pull.send_signal(signal.SIGINT)
        assert b"cancelled" in pull.communicate(timeout=PATIENCE)[1]
    hub.storage.fault = None
    released.set()

    snapshot = folder / "hub/models--owner--model/snapshots" / hub.commit
    assert windows("pull", "owner/model").stdout == on_drive(snapshot) + "\n"
    assert hub.storage.requests[-1][2]["Range"] not in (None, "bytes=0-")
    assert (snapshot / "model.safetensors").read_bytes() == weights
    assert not any(path.is_symlink() for path in folder.rglob("*"))
    assert "owner/model" in windows("list").stdout
    assert windows("run", "owner/model", "-t", 1, "hi").stdout == "Yes."
    with WindowsServer(windows) as on_demand:
        reply = client_of(on_demand).chat.completions.create(model="owner/model", messages=HELLO)
        assert reply.choices[0].message.content == "Yes."
    windows("rm", "owner/model")
    assert not snapshot.parents[1].exists()
