// What the page keeps in the browser. Any storage may be full or turned off.

/** One small JSON value in the browser's "localStorage" or "sessionStorage". */
class Stored {
  constructor(area, name) {
    this.area = area;
    this.key = `lockstep.v1.${name}`;
  }

  read(fallback) {
    try {
      return JSON.parse(window[this.area].getItem(this.key)) ?? fallback;
    } catch {
      return fallback;
    }
  }

  /** Says whether it was stored. If not, the older value stays. Null removes the value. */
  write(value) {
    try {
      if (value === null) window[this.area].removeItem(this.key);
      else window[this.area].setItem(this.key, JSON.stringify(value));
      return true;
    } catch {
      return false;
    }
  }
}

// The version of the database's format. A browser refuses to open one of a later version.
const DATABASE_VERSION = 1;

function resultOf(request) {
  return new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });
}

/**
 * The conversations, in IndexedDB. "summaries" has {key, id, title, model, updated} for each, and
 * "turns" has its turns under the same key.
 *
 * A record never changes. Saving adds one under a new key, and in the same transaction deletes the
 * one that it grew from. So if two tabs go on from the same record, both of their versions stay.
 * It also takes no read, which a page that is closing could not wait for.
 */
class ConversationStore {
  database = null;
  failure = new Error("its storage is not open yet");

  async open() {
    try {
      const request = indexedDB.open("lockstep", DATABASE_VERSION);
      request.onupgradeneeded = () => {
        request.result.createObjectStore("summaries", { keyPath: "key" });
        request.result.createObjectStore("turns");
      };
      this.database = await resultOf(request);
      this.database.onversionchange = () => this.database.close();
    } catch (error) {
      this.failure = error;
    }
  }

  transaction(mode) {
    if (!this.database) throw this.failure;
    return this.database.transaction(["summaries", "turns"], mode);
  }

  async summaries() {
    return resultOf(this.transaction("readonly").objectStore("summaries").getAll());
  }

  /** Undefined if another tab has replaced the record. */
  async turns(key) {
    return resultOf(this.transaction("readonly").objectStore("turns").get(key));
  }

  /** It does all or nothing. With a null `summary` it only deletes. */
  async replace(oldKeys, summary, turns) {
    const transaction = this.transaction("readwrite");
    if (summary) {
      transaction.objectStore("turns").add(turns, summary.key);
      transaction.objectStore("summaries").add(summary);
    }
    for (const name of transaction.objectStoreNames) {
      for (const key of oldKeys) transaction.objectStore(name).delete(key);
    }
    transaction.commit();
    await new Promise((resolve, reject) => {
      transaction.oncomplete = resolve;
      transaction.onabort = () => reject(transaction.error);
    });
  }
}

