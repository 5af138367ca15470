"""A server that is never idle moves the prefixes that it evicts to --cache-dir."""

from generating_routes import ENDLESS, next_event

GREEDY = {"n_predict": 4, "temperature": 0, "ignore_eos": True, "return_tokens": True}


def test_a_busy_server_finds_evicted_prefixes_in_the_folder(serve, tiny, tmp_path):
    server = serve("-m", tiny, "-t", 1, "--cache-ram", 1, "--cache-dir", tmp_path / "cache")
    connection = server.begin("/completion", {"prompt": "Hi", "stream": True} | ENDLESS)
    response = connection.getresponse()
    next_event(response)

    def ask(number):
        return server.post("/completion", prompt=[20 + number] + [30, 31, 32] * 100, **GREEDY)

    first = ask(0)
    asked = 1
    while server.metrics()["lockstep:cache_evictions_total"] == 0:
        ask(asked)
        asked += 1
    again = ask(0)
    assert again["tokens"] == first["tokens"]
    assert (first["timings"]["cache_n"], again["timings"]["cache_n"]) == (0, 300)
    assert server.metrics()["lockstep:cache_disk_loads_total"] == 1
    server.wait_until(running=1)
    connection.close()
