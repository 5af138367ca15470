// The open conversation, and the controls that drive it.

class Chat {
  settings = new Settings();
  tokenCard = new TokenCard();
  attachments = new Attachments();
  conversations = new Conversations(this);
  models = new ModelPicker(() => this.onModelPicked());
  prompt = byId("prompt");
  scroller = byId("scroller");
  views = [];
  running = null; // the AbortController of the answer that is streaming
  drawIsDue = false;
  following = true; // the end of the conversation, until the reader scrolls away from it
  lastScrollTop = 0;
  describedModel = ""; // whose properties are shown, or on their way
  serverHasSeed = false;

  constructor() {
    byId("composer").onsubmit = (event) => {
      event.preventDefault();
      this.send();
    };
    byId("stop").onclick = () => this.stop();
    for (const button of byId("export").querySelectorAll("button")) {
      button.onclick = () =>
        downloadConversation(this.conversation, this.settings.text("system"), button.value);
    }
    byId("views").onchange = () => this.drawAll();
    this.prompt.oninput = () => this.fitPrompt();
    this.prompt.onkeydown = (event) => this.onPromptKey(event);
    this.settings.keyField.onchange = () => this.loadModels();
    this.scroller.onscroll = () => this.onScroll();
    new ResizeObserver(() => this.follow()).observe(this.scroller);
    addEventListener("keydown", (event) => {
      if (event.key === "Escape" && !event.isComposing) this.stop();
    });
    addEventListener("pagehide", () => this.stop());

    this.drawAll();
    this.conversations.start().then(() => this.loadModels());
  }

  get conversation() {
    return this.conversations.current;
  }

  /** Draws the conversation that has just been opened. */
  show() {
    this.views = [];
    byId("turns").replaceChildren();
    for (const turn of this.conversation.turns) this.addView(turn);
    this.following = true;
    this.pickModel();
  }

  pickModel() {
    this.models.pick(this.conversation.model);
    this.drawAll();
    this.loadProperties();
  }

  onModelPicked() {
    this.conversation.model = this.models.name;
    notify("");
    this.pickModel();
  }

  async loadModels() {
    try {
      await this.models.load(this.settings.key);
      notify("");
      this.pickModel();
    } catch (error) {
      notify(error.status === 401 ? "Enter this server's API key in the settings." : error.message);
      if (error.status === 401) this.settings.askForKey();
    }
  }

  /** The picked model's defaults, and whether it reads images and sounds. */
  async loadProperties() {
    const { name } = this.models;
    if (name === "" || name === this.describedModel) return;
    this.describedModel = name;
    try {
      const properties = await fetchProperties(name, this.settings.key);
      if (name !== this.describedModel) return;
      const params = properties.default_generation_settings?.params ?? {};
      this.settings.showDefaults(params);
      this.attachments.allow(properties.modalities);
      this.serverHasSeed = params.seed >= 0;
    } catch (error) {
      if (name !== this.describedModel) return;
      this.describedModel = "";
      notify(error.message);
    }
  }

  onPromptKey(event) {
    // On a touch screen, Enter is the only way to start a new line. Safari marks the Enter that
    // ends an input method's word only with key code 229.
    const isComposing = event.isComposing || event.keyCode === 229;
    const isTouch = matchMedia("(pointer: coarse)").matches;
    if (event.key !== "Enter" || event.shiftKey || isComposing || isTouch) return;
    event.preventDefault();
    this.send();
  }

  fitPrompt() {
    this.prompt.style.height = "auto";
    this.prompt.style.height = `${this.prompt.scrollHeight}px`;
  }

  setPrompt(text) {
    this.prompt.value = text;
    this.fitPrompt();
  }

  send() {
    const question = this.prompt.value;
    const { items, reading } = this.attachments;
    const isEmpty = !question.trim() && items.length === 0;
    if (this.running || reading > 0 || isEmpty || !this.settings.validate()) return;
    this.setPrompt("");
    this.attachments.set([]);
    this.ask(question, items, 0);
  }

  /** A fixed seed would repeat the answer, so the next choice is asked for. */
  regenerate() {
    if (!this.settings.validate()) return;
    const { question, attachments, answer } = this.removeLastTurn();
    const seed = this.settings.text("seed");
    const repeats = seed === "" ? this.serverHasSeed : Number(seed) === answer.seed;
    this.ask(question, attachments, repeats && answer.ending !== "failed" ? answer.choice + 1 : 0);
  }

  edit() {
    const { question, attachments = [] } = this.removeLastTurn();
    this.attachments.set([...attachments, ...this.attachments.items]);
    this.setPrompt([question, this.prompt.value].filter(Boolean).join("\n"));
    this.prompt.focus();
    this.conversations.save();
  }

  stop() {
    this.running?.abort();
  }

  addView(turn) {
    const actions = { onRegenerate: () => this.regenerate(), onEdit: () => this.edit() };
    this.views.push(new TurnView(turn, actions));
    byId("turns").append(this.views.at(-1).node);
  }

  removeLastTurn() {
    this.views.pop().node.remove();
    this.tokenCard.show(null);
    return this.conversation.turns.pop();
  }

  async ask(question, attachments, choice) {
    const { conversation } = this;
    const content = contentOf(question, attachments);
    const messages = [...messagesOf(conversation.turns), { role: "user", content }];
    const answer = newAnswer(choice, this.settings.text("json_schema") !== "");
    const builder = new AnswerBuilder(answer);
    const controller = new AbortController();
    const end = (ending) => {
      if (this.running !== controller) return;
      if (!answer.ending) builder.finish(ending);
      this.setRunning(null);
      this.conversations.save(conversation);
    };
    // At once, since a page that is closing runs nothing later.
    controller.signal.onabort = () => end("stopped");

    notify("");
    conversation.model = this.models.name;
    conversation.turns.push({ question, attachments, answer });
    this.addView(conversation.turns.at(-1));
    this.following = true;
    this.setRunning(controller);
    this.conversations.save(conversation);
    try {
      const body = this.settings.requestBody(conversation.model, messages, choice);
      await streamChat(body, this.settings.key, controller.signal, (chunk) => {
        if (controller.signal.aborted) return;
        builder.add(chunk);
        if (chunk.warnings) notify(chunk.warnings.join("\n"));
        this.drawSoon();
      });
    } catch (error) {
      if (!controller.signal.aborted) answer.error = error.message;
      if (error.status === 401) this.settings.askForKey();
    }
    end("failed");
    controller.abort();
  }

  setRunning(controller) {
    this.running = controller;
    byId("send").hidden = controller !== null;
    byId("stop").hidden = controller === null;
    this.draw(this.views.slice(-1));
  }

  drawSoon() {
    if (this.drawIsDue) return;
    this.drawIsDue = true;
    requestAnimationFrame(() => {
      this.drawIsDue = false;
      this.draw(this.views.slice(-1));
    });
  }

  drawAll() {
    document.body.dataset.view = byId("views").querySelector(":checked").value;
    this.tokenCard.show(null);
    this.draw(this.views);
  }

  draw(views) {
    for (const view of views) view.draw(document.body.dataset.view !== "text", this.models.name);
    this.follow();
  }

  follow() {
    if (this.following) this.scroller.scrollTop = this.scroller.scrollHeight;
  }

  onScroll() {
    const { scrollHeight, scrollTop, clientHeight } = this.scroller;
    const atEnd = scrollHeight - scrollTop - clientHeight < 16;
    // The end may have moved on since follow(), so only a move upwards is the reader's.
    this.following = atEnd || (this.following && scrollTop >= this.lastScrollTop);
    this.lastScrollTop = scrollTop;
  }
}

new Chat();
