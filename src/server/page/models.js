// The picker of the model that answers.

class ModelPicker {
  select = byId("model");
  lastChosen = new Stored("localStorage", "model");
  names = null; // of the models that generate, the server's default first; null until it has said

  /** `onChange` is called when the user picks another. */
  constructor(onChange) {
    this.select.onchange = () => {
      this.lastChosen.write(this.name);
      onChange();
    };
  }

  /** Empty if the server has not listed its models. */
  get name() {
    return this.select.value;
  }

  async load(key) {
    const models = (await fetchModels(key)).filter(({ task }) => task === "generate");
    this.names = models.map(({ id }) => id);
    // A phone has room for little more than the owner's name, so that is left out where it can be.
    const short = this.names.map((name) => name.replace(/^[\w.-]+\//, ""));
    const labels = new Set(short).size === short.length ? short : this.names;
    const option = (value, at) => element("option", { value, label: labels[at] }, value);
    this.select.replaceChildren(...this.names.map(option));
    this.select.disabled = this.names.length < 2;
  }

  /** Shows a conversation's model, or else the last one that was picked, or else the default. */
  pick(wanted) {
    if (!this.names) return;
    const choices = [wanted, this.lastChosen.read(""), this.names[0]];
    this.select.value = choices.find((name) => this.names.includes(name)) ?? "";
    if (this.names.length === 0) {
      notify("This server has no model that generates text. `lockstep pull` installs one.");
    } else if (wanted && wanted !== this.name) {
      notify(`The server no longer offers ${wanted}, so ${this.name} will answer.`);
    }
  }
}

