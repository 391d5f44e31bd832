def test_a_server_that_is_no_ollama_is_asked_so_only_once(talk, site):
    class Pages(dict):
        def get(self, path):
            asked.append(path)
            return super().get(path)

    asked = []
    answer = {"choices": [{"message": {"content": "Done."}, "finish_reason": "stop"}], "usage": {"prompt_tokens": 1}}
    chat = talk(base_url=site(Pages({"/v1/chat/completions": answer})) + "/v1")
    assert [chat.step().text for _ in range(3)] == ["Done."] * 3
    assert asked.count("/api/ps") == 1
