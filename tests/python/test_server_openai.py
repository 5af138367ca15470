"""OpenAI's own client against the server. It checks every response against its types."""

import json

import numpy as np
import openai
import pydantic
import pytest
from thinking_caller import ADD_SCHEMA, serve_thinking_caller

# The client marks text completions as deprecated.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated")

HELLO = [{"role": "user", "content": "Just say hi"}]
ADD = {"name": "add", "description": "Adds two numbers.", "parameters": ADD_SCHEMA}


class City(pydantic.BaseModel):
    name: str = pydantic.Field(max_length=20)
    is_capital: bool


def connect(server, key="none"):
    return openai.OpenAI(
        base_url=server.url + "/v1", api_key=key, max_retries=0, _strict_response_validation=True
    )


@pytest.fixture
def real(small_server):
    return connect(small_server)


@pytest.fixture
def client(tiny_server):
    return connect(tiny_server)


@pytest.fixture
def caller(serve, scripted):
    return connect(serve_thinking_caller(serve, scripted))


def test_a_chat_is_the_same_streamed_and_reuses_its_prompt(real):
    messages = [{"role": "user", "content": "What is the capital of France?"}]
    whole = real.chat.completions.create(model="any", messages=messages)
    assert "Paris" in whole.choices[0].message.content
    assert whole.choices[0].finish_reason == "stop"
    usage = {"include_usage": True}
    with real.chat.completions.stream(model="any", messages=messages, stream_options=usage) as s:
        streamed = s.get_final_completion()
    assert streamed.choices[0].message.content == whole.choices[0].message.content
    assert streamed.usage.total_tokens == whole.usage.total_tokens
    assert streamed.usage.prompt_tokens_details.cached_tokens == whole.usage.prompt_tokens - 1


def test_a_tool_round_trip(real):
    tools = [{"type": "function", "function": ADD}]
    messages = [{"role": "user", "content": "Add 2 and 3."}]
    named = {"type": "function", "function": {"name": "add"}}
    first = real.chat.completions.create(
        model="any", messages=messages, tools=tools, tool_choice=named
    )
    (call,) = first.choices[0].message.tool_calls
    assert (first.choices[0].finish_reason, call.function.name) == ("tool_calls", "add")
    assert json.loads(call.function.arguments).keys() == {"a", "b"}
    messages += [
        first.choices[0].message,
        {"role": "tool", "tool_call_id": call.id, "content": "5"},
    ]
    second = real.chat.completions.create(
        model="any", messages=messages, tools=tools, tool_choice="none", max_tokens=12
    )
    assert second.choices[0].message.content
    assert second.usage.prompt_tokens > first.usage.total_tokens


def test_pydantic_models_are_parsed(real):
    question = [{"role": "user", "content": "Give the capital of France as JSON."}]
    chat = real.chat.completions.parse(model="any", messages=question, response_format=City)
    response = real.responses.parse(model="any", input=question, text_format=City)
    assert isinstance(response.output_parsed, City)
    assert chat.choices[0].message.parsed == response.output_parsed


@pytest.mark.parametrize("mode", ["TOOLS", "JSON_SCHEMA"])
def test_instructor_extracts_a_model(real, mode):
    instructor = pytest.importorskip("instructor")
    city = instructor.from_openai(real, mode=instructor.Mode[mode]).chat.completions.create(
        model="any",
        response_model=City,
        messages=[{"role": "user", "content": "Paris is the capital of France."}],
        max_retries=1,
    )
    assert isinstance(city, City)


def test_thinking_text_and_a_call_arrive_apart(caller):
    request = {"model": "any", "messages": HELLO, "tools": [{"type": "function", "function": ADD}]}
    whole = caller.chat.completions.create(**request)
    with caller.chat.completions.stream(**request) as stream:
        streamed = stream.get_final_completion()
    for choice in (whole.choices[0], streamed.choices[0]):
        message = choice.message
        assert (message.reasoning_content, message.content) == ("Two and three", "Sure.")
        assert json.loads(message.tool_calls[0].function.arguments) == {"a": 2, "b": 3}
        assert choice.finish_reason == "tool_calls"
    assert whole.usage.completion_tokens_details.reasoning_tokens == 3
    cut = caller.chat.completions.create(**request, max_completion_tokens=7).choices[0]
    assert (cut.finish_reason, cut.message.content) == ("length", "Sure.")


def test_only_allowed_tools_are_offered(caller):
    tools = [{"type": "function", "function": spec} for spec in (ADD, {"name": "ping"})]

    def prompt_tokens(tools, **fields):
        return caller.chat.completions.create(
            model="any", messages=HELLO, tools=tools, max_tokens=1, **fields
        ).usage.prompt_tokens

    choice = {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": tools[:1]}}
    assert prompt_tokens(tools, tool_choice=choice) == prompt_tokens(tools[:1])
    with pytest.raises(openai.BadRequestError, match="add"):
        prompt_tokens(tools[1:], tool_choice=choice)


@pytest.mark.parametrize("alternatives", [0, 3])
def test_several_choices_with_probabilities(client, alternatives):
    request = {"model": "any", "messages": HELLO, "n": 3, "seed": 5, "max_tokens": 9}
    request |= {"logprobs": True, "top_logprobs": alternatives, "extra_body": {"ignore_eos": True}}
    whole = client.chat.completions.create(**request)
    assert len({choice.message.content for choice in whole.choices}) == 3
    assert (whole.usage.completion_tokens, whole.seed, whole.exact) == (27, 5, True)
    parts = [chunk.choices[0] for chunk in client.chat.completions.create(**request, stream=True)]
    for choice in whole.choices:
        own = [part for part in parts if part.index == choice.index]
        assert "".join(part.delta.content or "" for part in own) == choice.message.content
        assert [part.finish_reason for part in own if part.finish_reason] == ["length"]
        scores = [score for part in own if part.logprobs for score in part.logprobs.content]
        assert scores == choice.logprobs.content
        assert [len(score.top_logprobs) for score in scores] == [alternatives] * 9


def test_a_prediction_is_counted_and_changes_nothing(real):
    request = {"model": "any", "messages": [{"role": "user", "content": "Name three fruits."}]}
    plain = real.chat.completions.create(**request, max_tokens=24, extra_body={"draft": "off"})
    text = plain.choices[0].message.content
    guess = {"type": "content", "content": text}
    # Without a named drafter and a least length, the clock decides whether anything is drafted.
    for drafting in {}, {"draft": "history", "speculative.n_min": 2}:
        helped = real.chat.completions.create(
            **request, max_tokens=24, prediction=guess, extra_body=drafting
        )
        assert helped.choices[0].message.content == text
    assert helped.usage.completion_tokens_details.accepted_prediction_tokens > 0


def test_text_completions_number_their_choices_prompt_by_prompt(client):
    request = {"model": "any", "seed": 1, "max_tokens": 8, "n": 2}
    both = client.completions.create(prompt=["one", "two"], **request)
    alone = [client.completions.create(prompt=prompt, **request) for prompt in ("one", "two")]
    assert [choice.index for choice in both.choices] == [0, 1, 2, 3]
    assert [c.text for c in both.choices] == [c.text for one in alone for c in one.choices]
    assert both.usage.total_tokens == sum(one.usage.total_tokens for one in alone)


def test_an_echo_scores_the_prompt_as_generation_did(tiny_server):
    # The client's types have no place for the nulls that OpenAI itself sends here.
    client = openai.OpenAI(base_url=tiny_server.url + "/v1", api_key="none")
    request = {"n_predict": 5, "n_probs": 1, "return_tokens": True, "ignore_eos": True, "seed": 1}
    made = tiny_server.post("/completion", prompt=[40, 41], **request)
    scored = client.completions.create(
        model="any", prompt=[40, 41, *made["tokens"]], echo=True, logprobs=2, max_tokens=0
    ).choices[0]
    assert scored.logprobs.token_logprobs[0] is None
    expected = [score["logprob"] for score in made["completion_probabilities"]]
    assert scored.logprobs.token_logprobs[2:] == expected
    assert scored.logprobs.text_offset[:3] == [0, 1, 2]
    assert scored.text.startswith("".join(scored.logprobs.tokens[:2]))


def test_a_generated_padding_token_is_accepted_back(tiny_server):
    padding = 279  # The model has 280 rows of logits, and its tokenizer 279 tokens.
    forced = {"n_predict": 1, "logit_bias": [[padding, 100]], "return_tokens": True}
    assert tiny_server.post("/completion", prompt=[40], **forced)["tokens"] == [padding]
    text = tiny_server.post("/detokenize", tokens=[40, 41])["content"]
    assert tiny_server.post("/detokenize", tokens=[40, padding, 41])["content"] == text
    echo = {"echo": True, "logprobs": 1, "max_tokens": 0}
    scored = tiny_server.post("/v1/completions", prompt=[40, padding, 41], **echo)["choices"][0]
    assert (scored["text"], len(scored["logprobs"]["tokens"])) == (text, 3)
    with pytest.raises(AssertionError, match="token 280 is outside the vocabulary of 280"):
        tiny_server.post("/detokenize", tokens=[padding + 1])


def test_a_response_has_the_same_items_streamed(caller):
    request = {"model": "any", "input": "Hi", "tools": [{"type": "function", **ADD}]}
    request["extra_body"] = {"seed": 1}
    whole = caller.responses.create(**request)
    events = list(caller.responses.create(**request, stream=True))
    assert [event.sequence_number for event in events] == list(range(len(events)))
    assert (events[0].type, events[-1].type) == ("response.created", "response.completed")
    with caller.responses.stream(**request) as stream:
        gathered = stream.get_final_response()
    for response in (whole, events[-1].response, gathered):
        thought, message, call = response.output
        assert (thought.content[0].text, message.content[0].text) == ("Two and three", "Sure.")
        assert (call.name, json.loads(call.arguments)) == ("add", {"a": 2, "b": 3})
    parts = [e.delta for e in events if e.type == "response.function_call_arguments.delta"]
    assert "".join(parts) == whole.output[2].arguments

    cut = caller.responses.create(**request, max_output_tokens=2)
    assert (cut.status, cut.incomplete_details.reason) == ("incomplete", "max_output_tokens")


def test_three_ways_to_go_on_from_a_response_give_one_prompt(caller):
    common = {"model": "any", "tools": [{"type": "function", **ADD}], "instructions": "Be brief."}
    first = caller.responses.create(input=HELLO, **common)
    result = {"type": "function_call_output", "call_id": first.output[2].call_id, "output": "5"}
    references = [{"type": "item_reference", "id": item.id} for item in first.output]

    def prompt(**fields):
        response = caller.responses.create(**common, **fields, extra_body={"verbose": True})
        return response.model_extra["__verbose"]["prompt"]

    resent = prompt(input=[*HELLO, *first.output, result])
    assert resent == prompt(input=[result], previous_response_id=first.id)
    assert resent == prompt(input=[*HELLO, *references, result])
    assert resent.count("Be brief.") == resent.count("Sure.") == 1

    assert caller.responses.retrieve(first.id) == first
    caller.responses.delete(first.id)
    unstored = caller.responses.create(input="Hi", store=False, **common)
    for gone in (first, unstored):
        with pytest.raises(openai.NotFoundError, match=gone.id):
            prompt(input="More", previous_response_id=gone.id)


def test_a_response_counts_its_input_and_gives_probabilities(client):
    request = {"model": "any", "input": "Hi", "instructions": "Be brief."}
    response = client.responses.create(
        **request, max_output_tokens=6, top_logprobs=2, extra_body={"regex": "[a-z]{40}", "seed": 1}
    )
    count = client.responses.input_tokens.count(**request)
    assert count.input_tokens == response.usage.input_tokens
    scores = response.output[0].content[0].logprobs
    assert "".join(score.token for score in scores) == response.output_text
    assert {len(score.top_logprobs) for score in scores} == {2}


def test_built_in_tools_are_left_out_beside_functions_and_refused_alone(caller):
    search = {"type": "web_search"}
    response = caller.responses.create(
        model="any", input="Hi", tools=[search, {"type": "function", **ADD}]
    )
    assert [tool.type for tool in response.tools] == ["function"]
    with pytest.raises(openai.BadRequestError, match="web_search"):
        caller.responses.create(model="any", input="Hi", tools=[search])


def test_embeddings_are_the_same_in_both_encodings(tiny_server):
    # The client's types do not allow for the base 64 that it asks for by default.
    client = openai.OpenAI(base_url=tiny_server.url + "/v1", api_key="none")
    request = {"model": "any", "input": ["red kite", "a longer text"]}
    packed = client.embeddings.create(**request)
    plain = connect(tiny_server).embeddings.create(**request, encoding_format="float")
    vectors = np.array([item.embedding for item in packed.data], "f4")
    assert np.array_equal(vectors, np.array([item.embedding for item in plain.data], "f4"))
    assert np.allclose(np.linalg.norm(vectors, axis=1), 1)
    assert packed.usage.prompt_tokens > 0
    assert len(client.embeddings.create(**request, dimensions=8).data[0].embedding) == 8


def test_models_keys_and_errors(serve, tiny):
    server = serve("-m", tiny, "-c", 64, "--alias", "me/tiny,other", "--api-key", "secret")
    client = connect(server, "secret")
    assert [model.id for model in client.models.list()] == ["me/tiny"]
    assert client.models.retrieve("me/tiny") == client.models.retrieve("other")
    assert client.completions.create(model="any", prompt="a", max_tokens=1).model == "me/tiny"
    with pytest.raises(openai.NotFoundError):
        client.models.retrieve("absent")
    with pytest.raises(openai.AuthenticationError):
        connect(server, "wrong").models.list()
    with pytest.raises(openai.BadRequestError, match="top_p"):
        client.chat.completions.create(model="any", messages=HELLO, top_p=-1)


def test_a_failure_within_a_stream_raises(serve, tiny):
    client = connect(serve("-m", tiny, "-t", 1))
    dead_end = {"grammar": 'root ::= "a" "b"', "logit_bias": [["b", False]]}
    with pytest.raises(openai.APIError, match="token"):
        list(
            client.chat.completions.create(
                model="", messages=HELLO, stream=True, extra_body=dead_end
            )
        )
    with pytest.raises(openai.APIError, match="token"):
        list(client.responses.create(model="", input="Hi", stream=True, extra_body=dead_end))


def test_a_long_response_is_stored_whole_in_a_bounded_store(tiny_server):
    """test_server_tenants.py fills a small store."""
    bulk = {"metadata": {"note": "a" * 2**18}, "input": "Hi", "max_output_tokens": 1}
    response = tiny_server.post("/v1/responses", **bulk)
    assert tiny_server.get(f"/v1/responses/{response['id']}") == response
    assert "the latest 32 MiB" in tiny_server.request("/v1/responses/absent").error_message()
