// The list of conversations: which one is open, saving it, and keeping up with other tabs.

const TITLE_LENGTH = 80;

// crypto.randomUUID() is missing over plain HTTP.
const randomId = () => crypto.getRandomValues(new BigUint64Array(2)).join("-");

/** `keys` are those of the stored records that its next save replaces. */
function newConversation(turns = []) {
  return { id: randomId(), model: "", turns, keys: [], summary: null, problem: "" };
}

function titleOf({ turns: [{ question, attachments = [] }] }) {
  const text = question.trim() || attachments.map(({ name }) => name).join(", ");
  return [...text.slice(0, 4 * TITLE_LENGTH).replace(/\s+/g, " ")].slice(0, TITLE_LENGTH).join("");
}

function storageProblem(error) {
  if (error?.name === "QuotaExceededError") return "its storage is full";
  if (error?.name === "VersionError") return "a later release of this page wrote its storage";
  return "its storage is turned off or broken";
}

class Conversations {
  store = new ConversationStore();
  otherTabs = new BroadcastChannel("lockstep.conversations");
  lastOpen = new Stored("sessionStorage", "open");
  panel = byId("conversations");
  toggle = byId("toggle-conversations");
  sideBySide = matchMedia("(min-width: 64rem)");
  current = newConversation();
  summaries = []; // of the stored records
  readProblem = ""; // why they could not be read
  unsaved = new Set(); // conversations that only this tab's memory has as they are now
  rows = []; // of the list as it is shown

  /** `chat` has `running`, `stop()`, and `show()`, which draws the current conversation. */
  constructor(chat) {
    this.chat = chat;
    this.toggle.onclick = () => this.showPanel(this.panel.hidden);
    this.sideBySide.onchange = () => this.showPanel(this.sideBySide.matches);
    this.showPanel(this.sideBySide.matches);
    document.querySelector("main").onclick = () => this.uncover();
    byId("new-chat").onclick = () => this.choose(async () => newConversation());
    this.otherTabs.onmessage = () => this.refresh();
    addEventListener("beforeunload", (event) => {
      if ([...this.unsaved].some(({ problem }) => problem)) event.preventDefault();
    });
  }

  /** Opens what this tab had open before it was reloaded. */
  async start() {
    await this.store.open();
    if (this.current.turns.length > 0) return this.save();
    // The first release kept one conversation here. It stays until the database has it.
    const older = new Stored("sessionStorage", "turns");
    const turns = older.read([]);
    if (turns.length > 0) {
      this.open(newConversation(turns));
      if (await this.save()) older.write(null);
      return;
    }
    await this.refresh(this.lastOpen.read(this.current));
  }

  showPanel(shown) {
    this.panel.hidden = !shown;
    this.toggle.setAttribute("aria-expanded", shown);
  }

  /** Closes the list if it lies over the conversation. */
  uncover() {
    if (!this.sideBySide.matches) this.showPanel(false);
  }

  /** Switches to the conversation that `find` gives, at the user's wish. */
  async choose(find) {
    this.uncover();
    const conversation = await find().catch(() => null);
    if (!conversation) return notify("That conversation has just changed, or cannot be read.");
    this.chat.stop();
    notify("");
    this.open(conversation);
    byId("prompt").focus();
  }

  open(conversation) {
    this.current = conversation;
    this.rememberOpen();
    this.chat.show();
    this.draw();
  }

  rememberOpen() {
    const { id, keys } = this.current;
    this.lastOpen.write({ id, keys });
  }

  async read(summary) {
    const turns = await this.store.turns(summary.key);
    if (!turns) return null;
    for (const { answer } of turns) answer.ending ??= "unfinished";
    const { id, model, key } = summary;
    return { ...newConversation(turns), id, model, keys: [key], summary };
  }

  /** Says whether it was stored. A conversation without turns is deleted. */
  async save(conversation = this.current) {
    const { id, model, turns, keys: replaced } = conversation;
    const summary = turns.length === 0 ? null
      : { key: randomId(), id, title: titleOf(conversation), model, updated: Date.now() };
    conversation.summary = summary;
    conversation.keys = summary ? [...replaced, summary.key] : replaced;
    this.unsaved.add(conversation);
    this.rememberOpen();
    try {
      await this.store.replace(replaced, summary, turns);
      conversation.keys = conversation.keys.filter((key) => !replaced.includes(key));
      conversation.problem = "";
      if (conversation.summary === summary) this.unsaved.delete(conversation);
      this.otherTabs.postMessage("changed");
    } catch (error) {
      conversation.problem = storageProblem(error);
      if (!summary) this.unsaved.delete(conversation);
      if (!summary && this.store.database) notify("The browser could not delete the conversation.");
    }
    await this.refresh();
    return !conversation.problem;
  }

  remove(conversation) {
    if (conversation === this.current) {
      this.chat.stop();
      this.open(newConversation());
    }
    conversation.turns = [];
    this.save(conversation);
  }

  /**
   * Reads the list again, and opens the latest version of `wanted`, unless the user has done
   * something meanwhile. So a tab follows what another does to its conversation.
   */
  async refresh(wanted = this.current) {
    const { current } = this;
    const { id, keys } = wanted;
    const keysBefore = current.keys;
    const isUntouched = () =>
      this.current === current && current.keys === keysBefore && !this.unsaved.has(current) &&
      !this.chat.running;
    try {
      this.summaries = (await this.store.summaries()).sort((a, b) => b.updated - a.updated);
      this.readProblem = "";
      const own = this.summaries.find(({ key }) => keys.includes(key));
      if (keys.length > 0 && (wanted !== current || !own) && isUntouched()) {
        const latest = own ?? this.summaries.find((summary) => summary.id === id);
        const conversation = latest ? await this.read(latest) : newConversation();
        if (conversation && isUntouched()) this.open(conversation);
      }
    } catch (error) {
      // The list would look as if the conversations were gone.
      this.readProblem = storageProblem(error);
    }
    this.draw();
  }

  draw() {
    const inMemory = [...new Set([this.current, ...this.unsaved])];
    const entries = this.summaries
      .filter(({ key }) => !inMemory.some(({ keys }) => keys.includes(key)))
      .map((summary) => ({ summary }));
    for (const conversation of inMemory) {
      if (conversation.summary) entries.push({ summary: conversation.summary, conversation });
    }
    entries.sort((a, b) => b.summary.updated - a.summary.updated);
    this.drawList(entries);
    byId("export").hidden = this.current.turns.length === 0;

    const problem = [...this.unsaved].find((each) => each.problem)?.problem;
    setText(
      byId("storage-notice"),
      problem ? `The browser cannot save, since ${problem}. Export what you want to keep: ` +
          "closing or reloading the page loses the conversations that are marked as not saved."
        : this.readProblem ? `The browser keeps no conversations, since ${this.readProblem}.` : "",
    );
  }

  /**
   * Each entry has a `summary`, and its `conversation` if this tab has that in memory. A save ends
   * at any moment, so rows are kept: new ones would lose the focus, and a click that has begun.
   */
  drawList(entries) {
    const keyOf = ({ entry }) => (entry.conversation?.summary ?? entry.summary).key;
    const kept = new Map(this.rows.map((row) => [keyOf(row), row]));
    this.rows = entries.map((entry) =>
      this.fillRow(kept.get(entry.summary.key) ?? this.newRow(), entry));
    const list = byId("conversation-list");
    const nodes = this.rows.map(({ node }) => node);
    const shown = list.children;
    const isAsShown = nodes.length === shown.length && nodes.every((one, at) => one === shown[at]);
    if (!isAsShown) list.replaceChildren(...nodes);
  }

  newRow() {
    const title = element("span", { dir: "auto" });
    const warning = element("small", {}, "not saved");
    const opener = element("button", { className: "open" }, title);
    opener.onclick = () => {
      const { summary, conversation } = row.entry;
      if (conversation === this.current) this.uncover();
      else this.choose(async () => conversation ?? this.read(summary));
    };
    // There is no undoing it, so it takes a second click, and a double click counts as one.
    const remover = quietButton("\u00d7", "delete", ({ detail: clicks }) => {
      if (clicks === 2) return;
      if (remover.classList.toggle("armed")) return setText(remover, "Delete");
      disarm();
      const { summary, conversation } = row.entry;
      this.remove(conversation ?? { ...newConversation(), keys: [summary.key] });
    });
    const disarm = () => {
      remover.classList.remove("armed");
      setText(remover, "\u00d7");
    };
    remover.onblur = disarm;
    const row = { node: element("li", {}, opener, remover), title, warning, opener, remover };
    return row;
  }

  fillRow(row, entry) {
    const { summary, conversation } = entry;
    row.entry = entry;
    setText(row.title, summary.title);
    row.opener.title = summary.title;
    row.opener.ariaCurrent = `${conversation === this.current}`;
    row.remover.ariaLabel = `Delete ${summary.title}`;
    if (!conversation?.problem) row.warning.remove();
    else if (!row.warning.parentNode) row.opener.append(row.warning);
    return row;
  }
}
