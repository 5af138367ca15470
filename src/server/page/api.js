// The server's routes. Paths are relative, so the page also works behind a proxy's prefix.

class ApiError extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

async function callServer(path, key, options = {}) {
  const headers = new Headers({ "Content-Type": "application/json" });
  if (key) headers.set("Authorization", `Bearer ${key}`);
  const response = await fetch(path, { ...options, headers }).catch(() => {
    throw new ApiError("The server cannot be reached.");
  });
  if (response.ok) return response;
  const body = await response.json().catch(() => null);
  throw new ApiError(
    body?.error?.message ?? `The server answered with status ${response.status}.`,
    response.status,
  );
}

async function fetchModels(key) {
  return (await (await callServer("v1/models", key)).json()).data;
}

async function fetchProperties(model, key) {
  return (await callServer(`props?model=${encodeURIComponent(model)}`, key)).json();
}

/** Calls `onChunk` with each chunk of a streamed chat completion. `body` is JSON text. */
async function streamChat(body, key, signal, onChunk) {
  const response = await callServer("v1/chat/completions", key, { method: "POST", body, signal });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (;;) {
    const { value, done } = await reader.read().catch(() => ({ done: true }));
    if (done) throw new ApiError("The connection ended before the answer did.");
    const lines = (unfinished + value).split("\n");
    unfinished = lines.pop();
    for (const line of lines.filter((text) => text.startsWith("data:"))) {
      const data = line.slice("data:".length).trim();
      if (data === "[DONE]") return;
      const chunk = JSON.parse(data);
      if (chunk.error) throw new ApiError(chunk.error.message);
      onChunk(chunk);
    }
  }
}

