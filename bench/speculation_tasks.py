"""The prompts that speculation is measured on, and the others that it is tuned on."""

import json
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

MT_BENCH = {
    "writing",
    "roleplay",
    "reasoning",
    "math",
    "coding",
    "extraction",
    "stem",
    "humanities",
}


@dataclass(frozen=True)
class Task:
    category: str
    prompt: str
    max_tokens: int
    original: str = ""  # the file that the prompt asks to edit


def spread(tasks: list[Task], count: int) -> list[Task]:
    """Evenly spaced, so that the sample is fixed before any result is seen."""
    count = min(count, len(tasks))
    return [tasks[i * len(tasks) // count] for i in range(count)]


def spec_bench(path: Path, per_category: int, max_tokens: int, *, tuning: bool) -> list[Task]:
    """First turns, from each of the six categories in turn. Every other one is for tuning alone."""
    groups: dict[str, list[Task]] = defaultdict(list)
    for line in path.read_text(encoding="utf-8-sig").splitlines():
        if line.strip():
            row = json.loads(line)
            category = "conversation" if row["category"] in MT_BENCH else row["category"]
            groups[category].append(Task(category, row["turns"][0], max_tokens))
    columns = (spread(tasks[int(tuning) :: 2], per_category) for tasks in groups.values())
    return [task for row in zip(*columns, strict=False) for task in row]


def edit_task(text: str, language: str, change: str) -> Task:
    prompt = (
        f"Here is a file:\n\n```{language}\n{text}```\n\n"
        f"{change} Keep everything else as it is, and reply with the whole file."
    )
    return Task("file edit", prompt, 320, text)


INVENTORY = '''\
import csv
from dataclasses import dataclass


@dataclass
class Item:
    name: str
    price: float
    quantity: int


def load_items(path):
    """Read the stock from a CSV file with a header row."""
    with open(path, newline="") as handle:
        return [
            Item(row["name"], float(row["price"]), int(row["quantity"]))
            for row in csv.DictReader(handle)
        ]


def total_value(items):
    return sum(item.price * item.quantity for item in items)


def low_stock(items, threshold=5):
    """Return the names of the items that should be ordered again."""
    return sorted(item.name for item in items if item.quantity < threshold)


if __name__ == "__main__":
    stock = load_items("stock.csv")
    print(f"Total value: {total_value(stock):.2f}")
    print("Order soon:", ", ".join(low_stock(stock)))
'''

DEBOUNCE = """\
const DELAY_MS = 250;

function debounce(callback, delay) {
  let timer = null;
  return (...args) => {
    clearTimeout(timer);
    timer = setTimeout(() => callback(...args), delay);
  };
}

async function search(query) {
  const response = await fetch(`/api/search?q=${encodeURIComponent(query)}`);
  if (!response.ok) {
    throw new Error(`Search failed with status ${response.status}`);
  }
  return response.json();
}

const box = document.querySelector("#search");
const list = document.querySelector("#results");
box.addEventListener("input", debounce(async () => {
  const results = await search(box.value);
  list.textContent = results.map((result) => result.title).join("\\n");
}, DELAY_MS));
"""

SERVICES = """\
services:
  web:
    image: shop/web:1.4.2
    ports:
      - "8080:80"
    environment:
      DATABASE_HOST: db
      LOG_LEVEL: info
    depends_on:
      - db
      - cache
  db:
    image: postgres:16
    volumes:
      - orders:/var/lib/postgresql/data
    restart: unless-stopped
  cache:
    image: redis:7
    command: redis-server --maxmemory 256mb
    restart: unless-stopped
volumes:
  orders:
"""

EDITS = [
    edit_task(INVENTORY, "python", "Change the default threshold from 5 to 10."),
    edit_task(DEBOUNCE, "javascript", "Rename the constant DELAY_MS to WAIT_MS."),
    edit_task(SERVICES, "yaml", "Change LOG_LEVEL from info to debug."),
]


def agent_task(prompt: str) -> Task:
    return Task("agent", prompt, 160)


AGENT_STEPS = [
    agent_task(
        "You fix bugs by calling tools. The calls so far:\n"
        '{"tool": "list_files", "arguments": {"path": "shop"}}\n'
        "-> shop/cart.py shop/orders.py shop/prices.py shop/users.py\n"
        '{"tool": "read_file", "arguments": {"path": "shop/cart.py", "max_lines": 200}}\n'
        "-> from shop.prices import discount\n\n"
        "Write the calls that read the other three files, one JSON object on each line."
    ),
    agent_task(
        "A tool returned these tickets:\n"
        "4812 | open | high | Checkout page times out | payments\n"
        "4813 | closed | low | Typo in the welcome email | growth\n"
        "4815 | open | medium | Export drops the last row | reports\n\n"
        "Give them as a JSON array of objects with id, status, priority, title and team."
    ),
    agent_task(
        "You ran this query:\n"
        "SELECT customer_id, SUM(total) AS spent FROM orders WHERE created > '2025-01-01' "
        "GROUP BY customer_id ORDER BY spent DESC LIMIT 10;\n"
        'It failed: column "created" does not exist. Perhaps you meant "created_at".\n\n'
        "Say what went wrong and give the corrected query."
    ),
]
