// The settings form. An empty field is left out of the request, so the server's default applies.

const ALTERNATIVES = 5;

/** Why `text` is neither empty nor a JSON object, or an empty text. */
function jsonProblem(text) {
  try {
    return text === "" || (JSON.parse(text), text.startsWith("{")) ? "" : "Expected a JSON object.";
  } catch (error) {
    return `This is not JSON: ${error.message}`;
  }
}

function withSystem(system, messages) {
  return system ? [{ role: "system", content: system }, ...messages] : messages;
}

class Settings {
  form = byId("settings");
  toggle = byId("toggle-settings");
  keyField = this.form.elements.key;
  fields = [...this.form.elements].filter((field) => field.name && field !== this.keyField);
  saved = new Stored("localStorage", "settings");
  savedKey = new Stored("sessionStorage", "key");

  constructor() {
    this.fill(this.saved.read({}));
    this.keyField.value = this.savedKey.read("");
    this.check();
    this.form.oninput = () => this.save();
    this.form.onsubmit = (event) => event.preventDefault();
    this.toggle.onclick = () => this.show(this.form.hidden);
    byId("reset-settings").onclick = () => {
      this.fill({});
      this.save();
    };
  }

  get key() {
    return this.text("key");
  }

  text(name) {
    return this.form.elements[name].value.trim();
  }

  show(shown) {
    this.form.hidden = !shown;
    this.toggle.setAttribute("aria-expanded", shown);
  }

  fill(values) {
    for (const field of this.fields) field.value = values[field.name] ?? "";
  }

  save() {
    this.check();
    const values = Object.fromEntries(this.fields.map((field) => [field.name, field.value]));
    if (!this.saved.write(values)) notify("The browser cannot store these settings.");
    this.savedKey.write(this.key);
  }

  check() {
    for (const name of ["json_schema", "more"]) {
      this.form.elements[name].setCustomValidity(jsonProblem(this.text(name)));
    }
  }

  /** Says whether every field is valid, and otherwise points at the first that is not. */
  validate() {
    if (!this.form.checkValidity()) this.show(true);
    return this.form.reportValidity();
  }

  askForKey() {
    this.show(true);
    this.keyField.focus();
  }

  showDefaults(params) {
    for (const field of this.fields.filter(({ type }) => type === "number")) {
      const value = params[field.name];
      // The server's numbers are single precision, where 0.8 is 0.800000012.
      const shown = value >= 0 && (Number.isInteger(value) ? value : +value.toPrecision(6));
      field.dataset.unset ??= field.placeholder;
      field.placeholder = shown === false ? field.dataset.unset : shown;
    }
  }

  /** The JSON text of a streamed request. `choice` selects the noise under a fixed seed. */
  requestBody(model, messages, choice) {
    const body = { model, top_logprobs: ALTERNATIVES };
    for (const { name, type, dataset } of this.fields) {
      const text = this.text(name);
      if (text === "" || "own" in dataset) continue;
      if (type === "number") body[name] = Number(text);
      else body[name] = name === "enable_thinking" ? text === "true" : text;
    }
    if (choice > 0) body.choice_index = choice;
    const fixed = {
      messages: withSystem(this.text("system"), messages),
      stream: true,
      logprobs: true,
      timings_per_token: true,
      return_progress: true,
      return_drafted: true,
    };
    // The user's JSON goes as text, like the schema: parsing it here would round large integers and
    // reorder numeric keys. Of two equal keys, the server takes the last.
    const objects = [JSON.stringify(body), this.text("more"), JSON.stringify(fixed)];
    return `{${objects.map((text) => text.slice(1, -1).trim()).filter(Boolean).join(",")}}`;
  }
}

